"""Faults that the latency of one call misses, planted in ONNX Runtime under all-MiniLM-L6-v2."""

import argparse
import statistics
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import rig
from paceline.plan.cells import Cell
from paceline.store.artifacts import Project
from tests import plants

SHAPES = [{"batch": 1, "sequence": 32}, {"batch": 1, "sequence": 16}]
EVERY_GATE = {
    "p99_latency": 0.10,
    "throughput": 0.05,
    "load_time": 0.25,
    "first_call": 0.25,
    "peak_memory": 0.05,
    "memory_growth": 0.25,
    "artifact_size": 0.05,
}
MEDIANS = ("baseline_value", "branch_value", "ratio")
EVERY_SCENARIO = ["single", "mixed_shapes", "concurrent", {"name": "server", "qps": 40}]


class Fault(NamedTuple):
    plant: str
    # The first should find it. A second is `single`, which should not.
    scenarios: list[Any]
    metric: str


FAULTS = {
    "load": Fault("load:1.5", ["single"], "load_time"),
    "leak": Fault("leak:10000", ["single"], "memory_growth"),
    "memory": Fault("memory", ["single"], "peak_memory"),
    "stall": Fault("stall:0.01", ["single"], "p99_latency"),
    "hiccup": Fault("hiccup:0.01", ["single"], "p99_latency"),
    "reshape": Fault("reshape:0.0003", ["mixed_shapes", "single"], "latency"),
    "lock": Fault("lock", ["concurrent", "single"], "latency"),
}


def prepare(plant: str, scenarios: list[Any], gates: dict[str, float], **timing: float) -> Project:
    """Both branches have the wrapper, so that only the fault differs."""
    package = Path(plants.package(Path("faulty"), plants.HARMLESS))
    (package / "plant.py").write_text(Path(__file__).with_name("faulty_runtime.py").read_text())
    shapes = SHAPES if "mixed_shapes" in scenarios else SHAPES[:1]
    branches = [
        {"name": name, "pip": ["./faulty"], "setup": [f"export PLANT={value}"]}
        for name, value in (("a", ""), ("b", plant))
    ]
    return rig.prepare(
        {
            "models": [{"id": "minilm", "shapes": shapes, "scenarios": scenarios}],
            "branches": branches,
            "gates": gates,
            "timing": timing,
        }
    )


def compared_cells(project: Project) -> dict[str, Cell]:
    return {cell.scenario: cell for cell in reversed(project.plan.cells) if cell.baseline}


def one_run(project: Project) -> dict[str, rig.Trial]:
    """Run a heat for each scenario, at the first shape. They share the chance of a false alarm."""
    cells = compared_cells(project)
    return {name: rig.trial(project, None, cell, len(cells)) for name, cell in cells.items()}


def describe(trials: list[rig.Trial], names: list[str]) -> None:
    for name in names:
        rows = [trial.metrics[name] for trial in trials]
        medians = [statistics.median(getattr(r, k) for r in rows) for k in MEDIANS]
        figures = "{:.4g} to {:.4g}, ratio {:.3f}".format(*medians)
        print(f"  {name}: {dict(Counter(row.verdict for row in rows))}; {figures}")
    worse = Counter(n for t in trials for n, row in t.metrics.items() if row.verdict == "worse")
    print(f"  worse: {dict(worse)}; blocked: {sum(trial.blocks for trial in trials)}")
    print(f"  median seconds: {statistics.median(t.seconds for t in trials):.1f}", flush=True)


def plant(name: str, trials: int, controls: int, budget_s: float) -> None:
    fault, plant = FAULTS[name], FAULTS[name].plant
    gates = {fault.metric: EVERY_GATE[fault.metric]} if fault.metric in EVERY_GATE else {}
    if name == "memory":
        peak = one_run(prepare("", ["single"], {}, budget_s=1))["single"].metrics["peak_memory"]
        plant = f"memory:{peak.baseline_value / 10:.1f}"
    # Where latency is not what is tried, a wide threshold keeps it from using the budget up.
    timing = {"budget_s": budget_s} | ({"threshold": 0.10} if gates else {})
    project = prepare(plant, fault.scenarios, gates, **timing)
    cells = compared_cells(project)
    for scenario in fault.scenarios:
        count = trials if scenario == fault.scenarios[0] else controls
        print(f"{plant}, {scenario}:")
        found = [rig.trial(project, None, cells[scenario], len(cells)) for _ in range(count)]
        describe(found, [fault.metric])


def identical(scenarios: list[Any], trials: int, budget_s: float) -> None:
    project = prepare("none", scenarios, EVERY_GATE, budget_s=budget_s)
    runs = [one_run(project) for _ in range(trials)]
    blocked = [run for run in runs if any(trial.blocks for trial in run.values())]
    print(f"identical branches: {len(blocked)} of {trials} runs blocked")
    for trial in (trial for run in blocked for trial in run.values()):
        print(*(row for row in trial.metrics.values() if row.blocks), sep="\n")
    for scenario, trial in runs[0].items():
        print(f"{scenario}:")
        describe([run[scenario] for run in runs], list(trial.metrics))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faults", nargs="+", choices=[*FAULTS, "none", "none-everywhere"])
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--controls", type=int, default=20, help="trials of `single`")
    parser.add_argument("--budget", type=float, default=30)
    options = parser.parse_args()
    rig.enter_work_folder()
    for name in options.faults:
        if name in FAULTS:
            plant(name, options.trials, options.controls, options.budget)
        else:
            scenarios = ["single"] if name == "none" else EVERY_SCENARIO
            identical(scenarios, options.trials, options.budget)


if __name__ == "__main__":
    main()
