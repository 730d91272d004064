"""Heats that an extend job has added pairs to. Those lie in its folder, and not in the heat's."""

import contextlib
import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from paceline.plan.jobs import AnySpec, Heat, Job
from paceline.store.artifacts import DAMAGED, MANIFEST, MEASURED, Artifact, Project, looks_whole
from paceline.store.records import ExtensionFacts, HeatFacts, Outcome


class Stored(NamedTuple):
    facts: HeatFacts
    folder: Path


class Continuations:
    """What every earlier extension has stored, so that a larger budget loses no pair."""

    def __init__(self) -> None:
        self._found: list[Stored] = []
        for folder in filter(looks_whole, MEASURED.glob("extend/*/*")):
            with contextlib.suppress(*DAMAGED):
                facts = json.loads((folder / MANIFEST).read_bytes())["outcome"]["facts"]
                heats = ExtensionFacts.model_validate(facts).heats.items()
                self._found += [Stored(heat, folder / n) for n, heat in heats if heat.complete]

    def latest(self, own: Stored) -> Stored:
        later = (each for each in self._found if own.facts.id in each.facts.earlier_ids)
        return max(later, key=lambda each: each.facts.seconds, default=own)


@dataclass(frozen=True)
class _Continued(Artifact[Heat]):
    extension: Artifact[AnySpec]

    @property
    def folder(self) -> Path:
        return self.extension.folder / self.job.name

    @property
    def log(self) -> Path:
        return self.extension.log

    @functools.cached_property
    def outcome(self) -> Outcome:
        return Outcome(facts=self.extension.outcome.facts["heats"][self.job.name])


class Heats:
    """A run's heats, each with all the pairs that the run gave it."""

    def __init__(self, project: Project) -> None:
        self._project, self._artifact = project, functools.cache(project.store.artifact)

    def __getitem__(self, heat: Job[Heat]) -> Artifact[Heat]:
        store, job = self._project.store, self._project.plan.extensions.get(heat)
        if job and heat.name in (extension := self._artifact(job)).outcome.facts.get("heats", {}):
            return _Continued(store, heat, extension)
        return store.artifact(heat)
