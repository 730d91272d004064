"""How often a heat is right about a planted change, beside running A and then B."""

import argparse
import time
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks import planted, rig
from paceline.analysis.statistics import Interval
from paceline.measure.sides import Side, sides_of

LAYERS = 100
WARMUP_RUNS = 5


def mean_and_error(side: Side, seconds: float) -> tuple[float, float]:
    deadline, samples = time.monotonic() + seconds, []
    with side.start() as worker:
        side.load(worker)
        worker.run(WARMUP_RUNS)
        while not samples or time.monotonic() < deadline:
            samples += worker.run(10)
    return np.mean(samples), np.std(samples, ddof=1) / np.sqrt(len(samples))


def one_after_the_other(sides: list[Side], seconds: float) -> Interval:
    """Time A and then B, and return the ratio of their means with the textbook 95% interval."""
    (a, a_error), (b, b_error) = (mean_and_error(c, seconds / 2) for c in sides)
    half = 1.96 * np.hypot(a_error / a, b_error / b)
    return Interval(b / a, b / a * np.exp(-half), b / a * np.exp(half))


def describe(method: str, found: list[Interval], verdicts: list[str], truth: float) -> str:
    ratios = [interval.ratio for interval in found]
    covered = sum(interval.low <= truth <= interval.high for interval in found)
    return (
        f"{method}: {dict(Counter(verdicts))}; covers {truth:g} in {covered} of {len(found)}; "
        f"median ratio {np.median(ratios):.4f}, sd {np.std(ratios, ddof=1):.2%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--percent", type=float, default=3, help="the planted slowdown")
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--threshold", type=float, default=0.01)
    parser.add_argument("--budget", type=float, default=30)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--hog", action="store_true")
    parser.add_argument("--usual", type=int, default=20, help="trials of A then B")
    options = parser.parse_args()
    rig.enter_work_folder()
    graphs = (
        planted.chain(Path(f"chain{layers:g}.onnx"), layers)
        for layers in (LAYERS, LAYERS + options.percent)
    )
    timing = {"threshold": options.threshold, "budget_s": options.budget}
    project = rig.versus(*graphs, options.threads, {}, **timing)
    sides = sides_of(project.store.artifact(project.plan.cells[-1].heats[0].job))
    rows, usual = [], []
    with rig.cpu_hog(options.hog):
        for _ in range(options.trials):
            rows.append(rig.heat(project))
            if len(usual) < options.usual:
                usual.append(one_after_the_other(sides, rows[-1].heat_s))
    truth, seconds = 1 + options.percent / LAYERS, [row.heat_s for row in rows]
    print(vars(options))
    heats = [Interval(row.ratio, row.ci_low, row.ci_high) for row in rows]
    print(describe("heat", heats, [row.verdict for row in rows], truth))
    print(dict(Counter(row.method_reason or row.method for row in rows)))
    print(f"heat seconds: median {np.median(seconds):.1f}, most {max(seconds):.1f}")
    if usual:
        verdicts = [interval.verdict(options.threshold) for interval in usual]
        print(describe("A then B", usual, verdicts, truth))


if __name__ == "__main__":
    main()
