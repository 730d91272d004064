"""Whether slices read a change as whole calls do. Both are taken in the same processes."""

import argparse
import dataclasses
import math
from pathlib import Path

import numpy as np

from benchmarks import planted, rig
from benchmarks.cases import MODELS, Case, in_whole_calls
from paceline.analysis import slices
from paceline.analysis.rounds import trimmed_mean
from paceline.measure import turns
from tests import plants

PAIR_S = 8
PERCENT = 10
# Each of these statements runs just before the runtime's call.
WRAPPERS = {
    "sleep": "time.sleep({seconds})",
    "other thread": (
        "import threading; t = threading.Thread(target=lambda: [sum(range(999)) for _ in "
        "iter(lambda: time.thread_time() < {seconds}, False)]); t.start(); t.join()"
    ),
    "spin on the clock": (
        "end = time.perf_counter() + {seconds}; all(iter(lambda: time.perf_counter() < end, False))"
    ),
}
KINDS = (*planted.SIDE_WORK, "no spinning", *WRAPPERS)


def changed(model: str, kind: str) -> Case:
    case = Case.of(model)
    if kind in planted.SIDE_WORK:
        return case.slower_by(PERCENT, kind)
    if kind in WRAPPERS:
        seconds = round(case.heat(budget_s=1).row.baseline_p50_ms * PERCENT / 100) / 1000
        statement = WRAPPERS[kind].format(seconds=seconds)
        return Case.of(model, pip=[plants.package(Path("wrapper").absolute(), statement)])
    baseline, branch = case.sides
    options = branch.device["options"] | {"session": {"session.intra_op.allow_spinning": "0"}}
    branch = dataclasses.replace(branch, device=branch.device | {"options": options})
    return Case(case.project, [baseline, branch])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--pairs", type=int, default=10)
    options = parser.parse_args()
    rig.enter_work_folder()
    # Whole calls are far noisier than slices, so here they get half of the rounds.
    turns.WHOLE_ROUND_EVERY = 2
    for kind in options.kinds:
        runner = turns.PairRunner(changed(options.model, kind).sides, True, 1, why_whole="")
        pairs = [runner.pair(lambda _, __, seconds: seconds < PAIR_S) for _ in range(options.pairs)]
        whole, error = in_whole_calls(pairs)
        sliced = [trimmed_mean(slices.sliced_log_ratios(pair)) for pair in pairs]
        print(
            f"{kind}: whole calls {whole:.4f} ± {error:.4f}; slices {math.exp(np.mean(sliced)):.4f}"
            f" ± {np.std(sliced, ddof=1) / len(sliced) ** 0.5:.4f}; "
            f"{slices.objection(pairs) or 'slices are used'}",
            flush=True,
        )


if __name__ == "__main__":
    main()
