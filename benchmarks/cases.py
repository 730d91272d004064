"""Real models against themselves, with work of a chosen size planted in the branch."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import planted, rig
from paceline.analysis.rounds import Pair, round_log_ratios, trimmed_mean
from paceline.measure.sides import Side, sides_of
from paceline.plan.cells import Cell
from paceline.store.artifacts import Project

MODELS = {
    "bert": {"id": "bert-base-cased", "shapes": [{"batch": 1, "sequence": 128}]},
    "minilm": {"id": "minilm", "shapes": [{"batch": 1, "sequence": 64}]},
    "resnet": {"id": "resnet-50"},
    "decode": {"id": "distilgpt2"},
}
THREADS = 2
SIZING_BUDGETS_S = (5, 20)
SIZING_CHANGE = 0.12


@dataclass(frozen=True)
class Case:
    project: Project
    sides: list[Side]

    @classmethod
    def of(cls, model: str, **branch: object) -> "Case":
        """Prepare two branches, giving the second the config keys in `branch`."""
        project = rig.prepare(
            {
                "models": [MODELS[model]],
                "branches": [{"name": "a"}, {"name": "b", **branch}],
                "devices": [{"name": "cpu", "threads": THREADS}],
            }
        )
        time = project.plan.cells[-1].heats[0].job
        return cls(project, sides_of(project.store.artifact(time)))

    @property
    def cell(self) -> Cell:
        """Return the last cell, which for a decoder is its decode step."""
        return self.project.plan.cells[-1]

    def heat(self, **timing: float) -> rig.Trial:
        return rig.trial(self.project, self.sides, **timing)

    def with_steps(self, kind: str, steps: int) -> "Case":
        baseline, branch = self.sides
        graph = planted.with_side_work(Path(baseline.model), Path("planted"), kind, steps)
        return Case(self.project, [baseline, dataclasses.replace(branch, model=str(graph))])

    def slower_by(self, percent: float, kind: str = "compute") -> "Case":
        """Plant a slowdown. Two short heats size it: roughly, then far above the noise."""
        steps, wanted = planted.FIRST_STEPS[kind], percent / 100
        for budget_s in SIZING_BUDGETS_S:
            ratio = self.with_steps(kind, steps).heat(threshold=1e-6, budget_s=budget_s).row.ratio
            per_step = max(ratio - 1, 0.005) / steps
            steps = math.ceil(max(wanted, SIZING_CHANGE) / per_step)
        return self.with_steps(kind, max(1, round(wanted / per_step)))


def in_whole_calls(pairs: Sequence[Pair]) -> tuple[float, float]:
    """Return the ratio over all the pairs' whole calls, and its bootstrap standard error."""
    by_pair, rng = [round_log_ratios(pair) for pair in pairs], np.random.default_rng(0)
    drawn = [
        trimmed_mean(np.concatenate([by_pair[index] for index in chosen]))
        for chosen in rng.integers(len(pairs), size=(500, len(pairs)))
    ]
    return math.exp(trimmed_mean(np.concatenate(by_pair))), float(np.std(drawn))
