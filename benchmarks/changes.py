"""How well `paceline history --changes` finds steps and creep, and how fast."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks import histories, rig
from benchmarks.pipeline import PACELINE, fresh, measure
from paceline.history.changes import FALSE_ALARMS
from tests import plants
from tests.history import records

RUNS, TRIALS = 60, 400
MOVES = {"stays": 0, "moves every 10 runs": 10, "moves at every run": 1}
FIVE_PERCENT_MORE = (
    "began = time.thread_time(); outputs = real(*arguments); "
    "end = began + 1.05 * (time.thread_time() - began); "
    "all(iter(lambda: time.thread_time() < end, False)); return outputs"
)


def simulate() -> None:
    rng, runs = np.random.default_rng(0), np.arange(RUNS)
    for noise in histories.NOISES:
        for name, every in MOVES.items():
            placed = crept = alarms = 0
            for _ in range(TRIALS):
                at = rng.integers(5, RUNS - 5)
                kinds = 1 + 0.02 * (runs >= at), 1.003**runs, np.ones(RUNS)
                tracks = (histories.track(levels, noise, every, rng) for levels in kinds)
                step, creep, flat = (track.changes(FALSE_ALARMS) for track in tracks)
                placed += any(c.is_step and abs(c.after - at) <= 1 for c in step)
                crept += any(not c.is_step and c.ratio > 1 for c in creep)
                alarms += bool(flat)
            print(f"{noise}, a baseline that {name}, of {TRIALS}: ", end="")
            print(f"step placed {placed}, creep reported {crept}, false alarms {alarms}")


def merges() -> None:
    """Each commit is compared with the one before, as a CI job on main would."""
    real(base="HEAD~1")


def real(base: str = "") -> None:
    """Twelve commits are each compared with the first, and the eighth costs 5% more."""
    project = fresh("real-history")
    model = {"id": "minilm", "shapes": [{"batch": 1, "sequence": 32}]}
    (project / "c.json").write_text(json.dumps({"models": [model], "timing": {"budget_s": 15}}))
    (project / ".gitignore").write_text("results\n.snakemake\npaceline.lock\n")
    first = plants.commit(project)
    for run in range(1, 13):
        statement = FIVE_PERCENT_MORE if run >= 8 else plants.HARMLESS
        # Each commit edits the code, or it would not be timed, and would bring no noise.
        print(run, plants.commit(project, f"{statement}  # {run}")[:10])
        command = [*PACELINE, "ci", "--configfile", "c.json", "--base", base or first]
        subprocess.run(command, cwd=project, capture_output=True)
    for flags in ([], ["--changes"]):
        sys.stdout.flush()
        subprocess.run([*PACELINE, "history", "--branch", "head", *flags], cwd=project)


def large() -> None:
    """Copies of the last real record make 100 cells, with its samples for each of the 50 heats."""
    *_, record = records(Path("real-history/results/history"))
    pair, [samples] = record.result.cells, record.samples.values()
    record.result.cells = [cell.model_copy(deep=True) for _ in range(50) for cell in pair]
    for index, cell in enumerate(record.result.cells):
        cell.summary.model = f"model-{index // 2}"
    record.samples = {str(heat): samples for heat in range(50)}
    rng, runs, project = np.random.default_rng(0), np.arange(1000), fresh("large-history")
    levels = [1 + 0.03 * (runs >= 100 * (1 + model)) * (model < 5) for model in range(50)]
    tracks = [histories.track(each, "bert", 0, rng) for each in levels]
    for run in runs.tolist():
        figures = ((track.log_ratios[run], track.widths[run]) for track in tracks)
        histories.write_run(project / "results/history", record, run, figures, base=-1)
    size = sum(path.stat().st_size for path in project.glob("results/history/*")) / 1e9
    for _ in range(3):
        seconds, peak = measure(*PACELINE, "history", "--changes", folder=project)
        print(f"{size:.1f} GB of records: {seconds:.1f} s, {peak / 1e6:.0f} MB")


def main() -> None:
    parser, kinds = argparse.ArgumentParser(description=__doc__), (simulate, real, merges, large)
    parser.add_argument("kind", choices=[kind.__name__ for kind in kinds])
    rig.enter_work_folder()
    next(kind for kind in kinds if kind.__name__ == parser.parse_args().kind)()


if __name__ == "__main__":
    main()
