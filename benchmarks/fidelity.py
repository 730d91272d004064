"""Our cold start, throughput and p99 under load, each by turns with a bare script that finds it."""

import argparse
import os
import random
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import cases, rig
from paceline.analysis.estimates import typical
from paceline.measure.cold_starts import start_each
from paceline.measure.sides import Side, sides_of
from paceline.measure.turns import PairRunner
from paceline.store.records import WorkerSamples
from paceline.worker.protocol import PACKAGES_VARIABLE

SCRIPT = Path(__file__).with_name("bare_production.py")
MINILM = {"id": "minilm", "shapes": [{"batch": 1, "sequence": 32}]}
STRETCH_S = 3.0
# This is the longest turn that the default budget allows.
LONGEST_TURN_S = 5.0


def side_of(model: dict[str, Any], threads: int, scenario: Any = "single") -> Side:
    devices = [{"name": "cpu", "threads": threads}]
    project = rig.prepare({"models": [model | {"scenarios": [scenario]}], "devices": devices})
    return sides_of(project.store.artifact(project.plan.cells[0].heats[0].job))[0]


def bare(side: Side, mode: str, graph: Path | str, *numbers: float) -> list[float]:
    arguments = [mode, graph, side.inputs, side.device["threads"], *numbers]
    variables = os.environ | {"PYTHONPATH": side.stack.variables.get(PACKAGES_VARIABLE, "")}
    command = [side.stack.python, SCRIPT, *map(str, arguments)]
    return list(map(float, subprocess.check_output(command, env=variables).split()))


def stretch(side: Side) -> WorkerSamples:
    with tempfile.TemporaryDirectory() as logs:
        runner = PairRunner([side], True, 1, logs=Path(logs), longest_turn_s=LONGEST_TURN_S)
        return runner.pair(lambda _, __, seconds: seconds < STRETCH_S)[side.index]


def show(name: str, ours: Sequence[float], theirs: Sequence[float]) -> None:
    found = typical(np.log(np.divide(ours, theirs)).tolist()).interval(0.05)
    medians = f"ours {np.median(ours):.4g}, bare {np.median(theirs):.4g}"
    print(f"{name}: {medians}; {found.ratio:.3f} [{found.low:.3f}, {found.high:.3f}]")


def cold_start(model: dict[str, Any], pairs: int) -> None:
    side, ours, theirs = side_of(model, cases.THREADS), [], []
    for _ in range(pairs):
        start = start_each([side], random.Random())[side.index]
        ours.append([start.load_ns / 1e6, start.peak_memory_bytes / 2**20])
        theirs.append(bare(side, "cold", side.shipped.path))
    for index, name in enumerate(("load_time, ms", "peak_memory, MiB")):
        show(name, np.array(ours)[:, index], np.array(theirs)[:, index])


def concurrent(model: dict[str, Any], pairs: int) -> None:
    side, ours, theirs = side_of(model, 1, {"name": "concurrent", "clients": 2}), [], []
    for _ in range(pairs):
        samples = stretch(side)
        ours.append(1e9 * samples.calls / sum(samples.spans))
        theirs += bare(side, "threaded", side.model, 2, STRETCH_S)
    show("calls a second", ours, theirs)


def server(model: dict[str, Any], pairs: int, qps: float) -> None:
    side, ours, theirs = side_of(model, 1, {"name": "server", "qps": qps}), [], []
    for _ in range(pairs):
        start = time.monotonic()
        ours.append(stretch(side).latencies_ms)
        theirs.append(bare(side, "served", side.model, qps, time.monotonic() - start))
    drawn = np.random.default_rng(0).integers(pairs, size=(500, pairs))
    for percent in (50, 99):
        ratios = [
            np.divide(*(pooled(each, chosen, percent) for each in (ours, theirs)))
            for chosen in drawn
        ]
        a, b = (pooled(each, range(pairs), percent) for each in (ours, theirs))
        low, high = np.quantile(ratios, [0.025, 0.975])
        print(f"p{percent}, ms: ours {a:.4g}, bare {b:.4g}; {a / b:.3f} [{low:.3f}, {high:.3f}]")
    print(f"queries: ours {sum(map(len, ours))}, bare {sum(map(len, theirs))}")


def pooled(stretches: list[list[float]], chosen: Sequence[int], percent: int) -> float:
    return float(np.percentile(np.concatenate([stretches[index] for index in chosen]), percent))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figure", choices=["cold", "concurrent", "server"])
    parser.add_argument("model", help="bert, minilm, or the path of a ready graph")
    parser.add_argument("--pairs", type=int, default=20)
    parser.add_argument("--qps", type=float, default=100)
    options = parser.parse_args()
    ready = {"id": os.path.abspath(options.model)}
    model = {"bert": cases.MODELS["bert"], "minilm": MINILM}.get(options.model, ready)
    rig.enter_work_folder()
    if options.figure == "server":
        server(model, options.pairs, options.qps)
    else:
        (cold_start if options.figure == "cold" else concurrent)(model, options.pairs)


if __name__ == "__main__":
    main()
