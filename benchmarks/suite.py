"""Whether twenty cells of MiniLM block as a suite, if each is a little slower or unchanged."""

import argparse
import os
from collections import Counter
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from benchmarks import gate, rig
from tests import plants

SHAPES = [{"batch": 1, "sequence": sequence} for sequence in range(4, 24)]
SPIN = """began, answer = time.perf_counter(), real(*arguments)
    end = began + (time.perf_counter() - began) * {factor}
    while time.perf_counter() < end:
        pass
    return answer"""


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
    branches = [
        {"name": name, "pip": [plants.package(Path(name).absolute(), SPIN.format(factor=factor))]}
        for name, factor in (("a", 1), ("b", 1 + options.percent / 100))
    ]
    config = {
        "models": [{"id": graph, "name": "minilm", "shapes": SHAPES}],
        "branches": branches,
        # The suite reads only the typical call, so the other gates get no time.
        "timing": {"budget_s": options.budget, "soak_s": 0.01, "identical": "measure"},
        "gates": dict.fromkeys(["load_time", "first_call", "peak_memory"], False),
    }
    project, rows, blocked = gate.verify(config), [], Counter[str]()
    for _ in range(options.trials):
        decision = gate.timed(project)
        rows += decision.result.suite
        kinds = Counter(objection.kind for objection in decision.objections)
        blocked.update(set(kinds))
        print(
            f"  {rows[-1].ratio:.4f} [{rows[-1].ci_low:.4f}, {rows[-1].ci_high:.4f}] {dict(kinds)}"
        )
    print(vars(options))
    print(
        f"the suite: {dict(Counter(row.verdict for row in rows))}; runs blocked by: {dict(blocked)}"
    )
    print(f"median ratio {np.median([row.ratio for row in rows]):.4f}")


if __name__ == "__main__":
    main()
