"""The extend stage, which gives undecided heats what is left of `total_budget_s`."""

import dataclasses
from pathlib import Path

from paceline.measure.heat import heat as run_heat
from paceline.plan.jobs import Extension, Heat
from paceline.store.artifacts import SAMPLES, Artifact
from paceline.store.continued import Stored
from paceline.store.records import ExtensionFacts, HeatFacts


@dataclasses.dataclass
class _Heat:
    artifact: Artifact[Heat]
    stored: Stored

    @property
    def spent_s(self) -> float:
        starts = self.artifact.spec.has_gated_starts and self.stored.facts.cold_starts
        facts = self.stored.facts
        return facts.seconds + facts.stall_search_s + (starts.seconds if starts else 0.0)

    @property
    def pair_s(self) -> float:
        return self.stored.facts.seconds / max(1, self.stored.facts.pairs)

    def wants_time(self, left_s: float, most_s: float) -> bool:
        facts = self.stored.facts
        has_room = self.pair_s < min(left_s, most_s - facts.seconds)
        return has_room and facts.complete and facts.is_undecided

    def add_pairs(self, budget_s: float, folder: Path) -> float:
        """Continue up to a larger budget, and return the seconds that this added."""
        job, before_s = self.artifact.job, self.spent_s
        print(f"{job.stem}: up to {budget_s:.0f} s")
        longer = dataclasses.replace(job, spec=dataclasses.replace(job.spec, budget_s=budget_s))
        (scratch := folder / "partial").mkdir()
        facts = run_heat(self.artifact.store.artifact(longer), scratch, self.stored)
        self.stored = self.stored.continue_with(facts, scratch)
        return self.spent_s - before_s


def extend(artifact: Artifact[Extension], folder: Path) -> ExtensionFacts:
    """Each heat is stored as soon as it has its pairs, so a job that is cut short loses few."""
    needs = (artifact.need(role, Heat) for role in artifact.job.needs)
    heats = [_Heat(h, Stored(h.facts(HeatFacts), h.folder).to_go_on_from()) for h in needs if h.ok]
    while _share_out(heats, artifact.spec, folder) > 0:
        pass
    for heat in heats:
        (folder / f"{heat.artifact.job.name}.json").symlink_to(
            heat.stored.folder.absolute() / SAMPLES
        )
    has_failures = any(h.artifact.outcome.complete and not h.stored.facts.complete for h in heats)
    return ExtensionFacts(has_failures=has_failures)


def _share_out(heats: list[_Heat], spec: Extension, folder: Path) -> float:
    left_s, spent_s = spec.budget_s - sum(heat.spent_s for heat in heats), 0.0
    # If the time left is too short for one more pair in every heat, the quickest heats get it.
    waiting = [heat for heat in heats if heat.wants_time(left_s, spec.most_s)]
    waiting.sort(key=lambda heat: heat.pair_s)
    while waiting and left_s / len(waiting) <= waiting[-1].pair_s:
        waiting.pop()
    for index, heat in enumerate(waiting):
        share_s = (left_s - spent_s) / (len(waiting) - index)
        budget_s = (heat.spent_s + share_s) / heat.artifact.spec.stretch
        spent_s += heat.add_pairs(min(budget_s, spec.most_s), folder)
    return spent_s
