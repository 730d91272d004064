"""The stored records that stand behind one cell."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from paceline.config.keys import Quality
from paceline.plan.cells import Cell, PlannedHeat
from paceline.plan.jobs import Corpus, Heat, Run
from paceline.plugins.requests import Export
from paceline.store.artifacts import SAMPLES, Artifact, Project, profile_file
from paceline.store.continued import timed
from paceline.store.records import (
    ExportFacts,
    Failure,
    HeatFacts,
    LateAnswers,
    Profile,
    Samples,
    SidesFacts,
    VerifyFacts,
)


@dataclass
class CellRecords:
    cell: Cell
    project: Project
    # Cells that share this mapping read the samples of a heat only once.
    read_before: dict[Path, Samples] = field(default_factory=dict)

    @property
    def quality(self) -> Quality:
        return self.project.plan.config.quality

    @cached_property
    def verified(self) -> Artifact[Run]:
        assert self.cell.verify
        return self.project.store.artifact(self.cell.verify)

    @cached_property
    def checked(self) -> VerifyFacts:
        """This is what verification found. It is replaced if the reference turns out wrong."""
        return self.verified.facts(VerifyFacts)

    @cached_property
    def baseline(self) -> "CellRecords | None":
        return replace(self, cell=self.cell.baseline) if self.cell.baseline else None

    @cached_property
    def compiled(self) -> Artifact[Run]:
        return self.verified.need("compile", Run)

    @cached_property
    def exported(self) -> Artifact[Export]:
        return self.compiled.need("export", Export)

    @cached_property
    def export(self) -> ExportFacts:
        return self.exported.facts(ExportFacts)

    @cached_property
    def baseline_export(self) -> ExportFacts | None:
        job = self.cell.baseline_export
        exported = self.project.store.artifact(job) if job else None
        return exported.facts(ExportFacts) if exported and exported.ok else None

    @cached_property
    def items(self) -> float:
        """Return the items that a timed call handles. A callable's are its examples."""
        if self.cell.training:
            return self.checked.rows
        return self.export.examples or self.cell.batch * self.cell.issuer.items(self.cell.shape)

    @cached_property
    def losses(self) -> list[Artifact[Run | Corpus]]:
        """Return a language model's own loss artifact, then its reference's."""
        jobs = (self.cell.quality, self.cell.quality_reference)
        return [self.project.store.artifact(job) for job in jobs if job]

    @cached_property
    def evaluations(self) -> list[Artifact[Any]]:
        """Return its own answers to the labelled records, then its source model's."""
        jobs = (self.cell.evaluation, self.cell.evaluation_source)
        return [self.project.store.artifact(job) for job in jobs if job]

    @cached_property
    def _timings(self) -> dict[PlannedHeat, Artifact[Heat]]:
        return {planned: timed(self.project, planned.job) for planned in self.cell.heats}

    @cached_property
    def planned(self) -> PlannedHeat:
        """Return the first of the cell's heats that ran, or its first heat if none did."""
        return next((p for p, heat in self._timings.items() if _ran(heat)), self.cell.heats[0])

    @cached_property
    def side(self) -> int:
        return self.planned.cells.index(self.cell)

    @cached_property
    def heat(self) -> Artifact[Heat]:
        return self._timings[self.planned]

    @cached_property
    def failure(self) -> Failure | None:
        # If its own comparison is lost, another heat's figures must not let it pass the check.
        first = self._timings[self.cell.heats[0]] if self.cell.baseline else self.heat
        for artifact in (self.verified, first):
            if artifact.outcome.failure:
                return artifact.outcome.failure
        for planned, heat in self._timings.items():
            side = planned.cells.index(self.cell)
            if heat.ok and side not in (facts := heat.facts(HeatFacts)).sides:
                return heat.failure(facts.failures.get(side, "did not finish"))
        # If a loss or a score could not be computed, its gate was not passed.
        scores = (*self.losses, *self.evaluations)
        return next((each.outcome.failure for each in scores if not each.ok), None)

    @cached_property
    def late_answers(self) -> list[LateAnswers]:
        heats = ((planned, heat) for planned, heat in self._timings.items() if heat.ok)
        found = (h.facts(HeatFacts).late_answers.get(p.cells.index(self.cell)) for p, h in heats)
        return [late for late in found if late]

    @cached_property
    def samples(self) -> Samples:
        if (folder := self.heat.folder) not in self.read_before:
            self.read_before[folder] = read_samples(folder / SAMPLES)
        return self.read_before[folder]

    @cached_property
    def profiled(self) -> Artifact[Run]:
        job = self.cell.heats[0].profile
        assert job
        return self.project.store.artifact(job)

    @cached_property
    def profile_side(self) -> int:
        return self.cell.heats[0].cells.index(self.cell)

    @cached_property
    def own_profile(self) -> Profile | None:
        return self.profile(self.profile_side)

    def profile(self, side: int) -> Profile | None:
        if not self.profiled.ok or side not in self.profiled.facts(SidesFacts).sides:
            return None
        return Profile.model_validate_json((self.profiled.folder / profile_file(side)).read_bytes())


def records_of(project: Project) -> dict[Cell, CellRecords]:
    return {cell: CellRecords(cell, project) for cell in project.plan.cells if cell.verify}


def _ran(heat: Artifact[Heat]) -> bool:
    """Return True if the heat ran. A ranking is skipped if its one device is timed elsewhere."""
    return heat.ok and not (heat.spec.is_ranking and not heat.facts(HeatFacts).pairs)


def read_samples(path: Path) -> Samples:
    return Samples.model_validate_json(path.read_bytes())


def latencies_ms(samples: Samples, side: int) -> np.ndarray:
    turns = (turn for pair in samples.pairs for turn in pair[side].kept())
    return np.fromiter(chain.from_iterable(turns), float) / 1e6


def percentile(times: np.ndarray, percent: int) -> float | None:
    """Return the percentile, or None if there are too few samples to expect one above it."""
    return float(np.percentile(times, percent)) if len(times) * (100 - percent) >= 100 else None
