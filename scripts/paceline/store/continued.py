"""Heats that an extend job has added pairs to. The longer heat lies beside the heat's own."""

import contextlib
import functools
import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from paceline.plan.jobs import AnySpec, Heat, Job
from paceline.store.artifacts import DAMAGED, MANIFEST, Artifact, Project, looks_whole, seal
from paceline.store.records import HeatFacts, Outcome

CONTINUED = "-continued"


class Stored(NamedTuple):
    facts: HeatFacts
    folder: Path

    @property
    def beside(self) -> Path:
        return self.folder.with_name(self.folder.name.removesuffix(CONTINUED) + CONTINUED)

    def continued(self) -> "Stored | None":
        """Give the longer heat, unless that started from other samples than these."""
        with contextlib.suppress(*DAMAGED):
            manifest = json.loads((self.beside / MANIFEST).read_bytes())
            facts = HeatFacts.model_validate(manifest["outcome"]["facts"])
            if self.facts.id in facts.earlier_ids and looks_whole(self.beside):
                return Stored(facts, self.beside)
        return None

    def to_go_on_from(self) -> "Stored":
        """A longer heat in which a side failed has lost that side's samples, so it is dropped."""
        if (longer := self.continued()) and longer.facts.complete:
            return longer
        shutil.rmtree(self.beside, ignore_errors=True)
        return self

    def continue_with(self, facts: HeatFacts, made: Path) -> "Stored":
        seal(made, Outcome(facts=facts.model_dump(mode="json")), [])
        shutil.rmtree(self.beside, ignore_errors=True)
        return Stored(facts, made.rename(self.beside))


@dataclass(frozen=True)
class _Extended(Artifact[Heat]):
    extension: Artifact[AnySpec]
    stored: Stored

    @property
    def folder(self) -> Path:
        return self.stored.folder

    @property
    def log(self) -> Path:
        return self.extension.log if self.folder == self.stored.beside else super().log

    @functools.cached_property
    def outcome(self) -> Outcome:
        # The pairs that it was still owed might have shown a slowdown.
        failure = self.extension.outcome.failure if self.stored.facts.is_undecided else None
        return Outcome(failure=failure, facts=self.stored.facts.model_dump(mode="json"))


def timed(project: Project, job: Job[Heat]) -> Artifact[Heat]:
    """Give a heat with all the pairs that the run's extend job gave it."""
    heat, extension = project.store.artifact(job), project.plan.extensions.get(job)
    if not (extension and heat.ok):
        return heat
    own = Stored(heat.facts(HeatFacts), heat.folder)
    return _Extended(project.store, job, project.store.artifact(extension), own.continued() or own)
