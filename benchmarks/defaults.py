"""How often identical branches of a real model pass the whole gate, if they are timed anyway."""

import argparse
import os
import statistics
import time
from collections import Counter, defaultdict

from benchmarks import gate, rig
from paceline.gate.objections import Decision

MODELS = ["bert-base-cased", "resnet-50", "distilgpt2"]


def describe(decision: Decision) -> str:
    rows = (cell.comparison for cell in decision.result.cells if cell.comparison)
    heats = (f"{r.verdict} {r.ratio:.3f} in {r.heat_s:.0f} s, {r.soak_calls} calls" for r in rows)
    return "; ".join([*heats, *map(str, decision.objections)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--hog", action="store_true")
    options = parser.parse_args()
    rig.enter_work_folder()
    os.makedirs("defaults", exist_ok=True)
    os.chdir("defaults")
    branches = [{"name": "a"}, {"name": "b"}]
    timing = {"identical": "measure"}
    configs = {
        model: {"models": [{"id": model}], "branches": branches, "timing": timing}
        for model in options.models
    }
    projects = {model: gate.verify(config, with_losses=True) for model, config in configs.items()}
    runs, seconds = defaultdict(list), defaultdict(list)
    with rig.cpu_hog(options.hog):
        for _ in range(options.trials):
            for model, project in projects.items():
                began = time.monotonic()
                runs[model].append(decision := gate.timed(project))
                seconds[model].append(time.monotonic() - began)
                outcome = "blocked" if decision.objections else "passed"
                print(f"  {model} {outcome} in {seconds[model][-1]:.0f} s: {describe(decision)}")
    for model, decisions in runs.items():
        cells = (cell for decision in decisions for cell in decision.result.cells)
        verdicts = Counter(cell.comparison.verdict for cell in cells if cell.comparison)
        passed, median_s = (
            sum(not j.objections for j in decisions),
            statistics.median(seconds[model]),
        )
        print(f"{model}: {passed} of {len(decisions)} pass; {dict(verdicts)}; {median_s:.0f} s")


if __name__ == "__main__":
    main()
