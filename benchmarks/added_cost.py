"""A run with no gates and no scenarios, by turns with the same run of an earlier checkout."""

import argparse
import json
import os
import shutil
import statistics
from pathlib import Path

from benchmarks import pipeline, rig

ROOT = Path(__file__).parent.parent


def seconds_of(checkout: Path, folder: Path, config: str) -> float:
    python = ("env", f"PYTHONPATH={checkout / 'scripts'}", *pipeline.PACELINE)
    return pipeline.measure(*python, "run", "--remeasure", "--configfile", config, folder=folder)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("earlier", type=lambda path: Path(os.path.abspath(path)))
    parser.add_argument("config", help="one of the checkout's, such as config/config.yaml")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    rig.enter_work_folder()
    folders = {options.earlier: pipeline.fresh("earlier"), ROOT: pipeline.fresh("today")}
    for folder in folders.values():
        shutil.copytree(ROOT / "config", folder / "config")
    times, starts = [], []
    for _ in range(1 + options.runs):
        times.append([seconds_of(*entry, options.config) for entry in folders.items()])
        outcomes = (
            json.loads(p.read_bytes()) for p in Path("today/results/jobs/heat").glob("*.json")
        )
        starts.append(sum(outcome["facts"]["cold_starts"]["seconds"] for outcome in outcomes))
    print(f"the first run, which builds: {times[0][0]:.1f} s, and {times[0][1]:.1f} s today")
    earlier, today = map(statistics.median, zip(*times[1:], strict=True))
    print(f"measuring again: {earlier:.1f} s, and {today:.1f} s today: {today / earlier:.3f}")
    print(f"cold starts: {statistics.median(starts):.1f} s; every run: {times}")


if __name__ == "__main__":
    main()
