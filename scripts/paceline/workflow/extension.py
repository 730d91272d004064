"""The extend stage, which gives undecided heats what is left of `total_budget_s`."""

import dataclasses
import os
from pathlib import Path

from paceline.plan.jobs import Extension, Heat
from paceline.store.artifacts import Artifact, write_whole
from paceline.store.records import Facts, HeatFacts
from paceline.workflow.runner import attempt


def extend(artifact: Artifact[Extension], folder: Path) -> Facts:
    """Add process pairs to undecided heats, in their own folders, where later runs find them."""
    spec, roles = artifact.spec, list(artifact.job.needs)
    while True:
        heats = [heat for role in roles if (heat := artifact.need(role, Heat)).ok]
        left_s = spec.budget_s - sum(map(_spent_s, heats))
        waiting = [heat for heat in heats if _wants_time(heat, left_s, spec)]
        # If the time left is too short for one more pair in every heat, the quickest heats get it.
        waiting.sort(key=_pair_seconds)
        while waiting and left_s / len(waiting) <= _pair_seconds(waiting[-1]):
            waiting.pop()
        spent_s = 0.0
        for index, heat in enumerate(waiting):
            share_s = (left_s - spent_s) / (len(waiting) - index)
            budget_s = (_spent_s(heat) + share_s) / heat.spec.stretch
            spent_s += _add_pairs(heat, min(budget_s, spec.most_s), artifact)
        if spent_s <= 0:
            return Facts()


def _wants_time(heat: Artifact[Heat], left_s: float, spec: Extension) -> bool:
    has_room = _pair_seconds(heat) < min(left_s, spec.most_s - _seconds(heat))
    return has_room and heat.outcome.complete and heat.facts(HeatFacts).is_undecided


def _seconds(heat: Artifact[Heat]) -> float:
    return heat.facts(HeatFacts).seconds


def _spent_s(heat: Artifact[Heat]) -> float:
    starts = heat.facts(HeatFacts).cold_starts
    return _seconds(heat) + (starts.seconds if starts and heat.spec.has_gated_starts else 0.0)


def _pair_seconds(heat: Artifact[Heat]) -> float:
    return _seconds(heat) / max(1, heat.facts(HeatFacts).pairs)


def _add_pairs(heat: Artifact[Heat], budget_s: float, extension: Artifact[Extension]) -> float:
    """Continue a heat up to a larger budget, and return the seconds that this added."""
    print(f"{heat.job.stem}: up to {budget_s:.0f} s")
    job = dataclasses.replace(heat.job, spec=dataclasses.replace(heat.spec, budget_s=budget_s))
    longer = heat.store.artifact(job)
    outcome = attempt(longer, extension.job.threads, False, heat.outcome.hardware)
    if outcome.failure:
        outcome.failure.log = str(extension.log)
    # The file keeps its mtime, or Snakemake would see the jobs after the heat as outdated.
    written = heat.outcome_path.stat()
    write_whole(heat.outcome_path, outcome.model_dump_json())
    os.utime(heat.outcome_path, ns=(written.st_atime_ns, written.st_mtime_ns))
    return _spent_s(longer) - _spent_s(heat) if longer.ok else 0.0
