"""Whether twenty cells of MiniLM block as a suite, if each is a little slower or unchanged."""

import argparse
import os
import time
import timeit
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
from huggingface_hub import hf_hub_download

from benchmarks import gate, rig
from paceline.measure import heat as stage
from paceline.measure.soak import Soaked
from paceline.store.records import ColdStartFacts
from tests import plants

SHAPES = [{"batch": 1, "sequence": sequence} for sequence in range(64, 84)]
# It counts for a share of the call's time. A wait on the clock would rule slices out.
COUNT = """began, answer = time.thread_time(), real(*arguments)
    sum(range(round((time.thread_time() - began) * {per_second})))
    return answer"""
OTHER_GATES = ["load_time", "first_call", "peak_memory", "memory_growth", "late_latency"]


def pairs_alone(heat: stage.ProcessPairs, *_: object) -> Soaked:
    heat.soak = None
    heat.run()
    return Soaked()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--percent", type=float, default=1.5)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--budget", type=float, default=3)
    options = parser.parse_args()
    rig.enter_work_folder()
    os.makedirs("suite", exist_ok=True)
    os.chdir("suite")
    graph = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    rate = 10**4 / np.median(timeit.repeat("sum(range(10**4))", number=1, repeat=2000))
    branches = [
        {"name": name, "pip": [plants.package(Path(name).absolute(), COUNT.format(per_second=n))]}
        for name, n in (("a", 0), ("b", round(rate * options.percent / 100)))
    ]
    config = {
        "models": [{"id": graph, "name": "minilm", "shapes": SHAPES}],
        "branches": branches,
        # The suite reads only the typical call, so no heat waits for a margin or another gate.
        "timing": {"budget_s": options.budget, "margin": 0.9, "identical": "measure"},
        "gates": dict.fromkeys(OTHER_GATES, False),
    }
    project, rows, blocked = gate.verify(config), [], Counter[str]()
    no_starts = [], ColdStartFacts()
    for _ in range(options.trials):
        began = time.monotonic()
        with mock.patch.multiple(
            stage, time_and_soak=pairs_alone, _cold_starts=lambda *_: no_starts
        ):
            decision = gate.timed(project)
        [row] = decision.result.suite
        rows.append(row)
        kinds = Counter(objection.kind for objection in decision.objections)
        blocked.update(set(kinds))
        interval = f"{row.ratio:.4f} [{row.ci_low:.4f}, {row.ci_high:.4f}]"
        print(f"  {row.verdict} {interval} {dict(kinds)} in {time.monotonic() - began:.0f} s")
    print(vars(options))
    print(f"the suite: {dict(Counter(row.verdict for row in rows))}; blocked by: {dict(blocked)}")
    print(f"median ratio {np.median([row.ratio for row in rows]):.4f}")


if __name__ == "__main__":
    main()
