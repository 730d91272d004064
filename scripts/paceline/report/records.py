"""The stored records that stand behind one cell."""

from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from paceline.plan.cells import Cell, Meeting
from paceline.records import Failure, HeatFacts, MeetingFacts, Profile, Samples
from paceline.store import SAMPLES, Artifact, Store, profile_file


@dataclass
class CellRecords:
    cell: Cell
    store: Store

    @cached_property
    def verified(self) -> Artifact[Any]:
        assert self.cell.verify
        return self.store.artifact(self.cell.verify)

    @cached_property
    def compiled(self) -> Artifact[Any]:
        return self.verified.need("compile")

    @cached_property
    def exported(self) -> Artifact[Any]:
        return self.compiled.need("export")

    @cached_property
    def losses(self) -> list[Artifact[Any]]:
        """A language model's own, and its reference's."""
        jobs = (self.cell.quality, self.cell.quality_reference)
        return [self.store.artifact(job) for job in jobs if job]

    @cached_property
    def _heats(self) -> dict[Meeting, Artifact[Any]]:
        return {meeting: self.store.artifact(meeting.time) for meeting in self.cell.meetings}

    @cached_property
    def meeting(self) -> Meeting:
        """The first of its heats that ran."""
        return next((m for m, heat in self._heats.items() if _ran(heat)), self.cell.meetings[0])

    @cached_property
    def seat(self) -> int:
        return self.meeting.cells.index(self.cell)

    @cached_property
    def heat(self) -> Artifact[Any]:
        return self._heats[self.meeting]

    @cached_property
    def failure(self) -> Failure | None:
        # If its own comparison is lost, another heat's figures must not let it pass the check.
        first = self._heats[self.cell.meetings[0]] if self.cell.baseline else self.heat
        for artifact in (self.verified, first):
            if artifact.outcome.failure:
                return artifact.outcome.failure
        for meeting, heat in self._heats.items():
            seat = meeting.cells.index(self.cell)
            if heat.ok and seat not in (facts := heat.facts(HeatFacts)).seats:
                return heat.failure(facts.failures.get(seat, "did not finish"))
        # A loss that could not be found is a gate that was not passed.
        return next((loss.outcome.failure for loss in self.losses if not loss.ok), None)

    @cached_property
    def samples(self) -> Samples:
        return read_samples(self.heat)

    @cached_property
    def profiled(self) -> Artifact[Any]:
        job = self.cell.meetings[0].profile
        assert job
        return self.store.artifact(job)

    @cached_property
    def profile_seat(self) -> int:
        return self.cell.meetings[0].cells.index(self.cell)

    @cached_property
    def own_profile(self) -> Profile | None:
        return self.profile(self.profile_seat)

    def profile(self, seat: int) -> Profile | None:
        if not self.profiled.ok or seat not in self.profiled.facts(MeetingFacts).seats:
            return None
        return Profile.model_validate_json((self.profiled.folder / profile_file(seat)).read_bytes())


def _ran(heat: Artifact[Any]) -> bool:
    """A ranking with one device left is not run, where another heat times that device."""
    return heat.ok and not (heat.spec.is_ranking and not heat.facts(HeatFacts).pairs)


def read_samples(heat: Artifact[Any]) -> Samples:
    return Samples.model_validate_json((heat.folder / SAMPLES).read_bytes())


def latencies_ms(samples: Samples, seat: int) -> np.ndarray:
    turns = (turn for pair in samples.pairs for turn in pair[seat].kept())
    return np.fromiter(chain.from_iterable(turns), float) / 1e6


def percentile(times: np.ndarray, percent: int) -> float | None:
    """None if there are too few samples to expect one above it."""
    return float(np.percentile(times, percent)) if len(times) * (100 - percent) >= 100 else None
