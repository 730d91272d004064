"""The time and memory of BERT's verify job, alone and against another model on the baseline.

The file also runs at older commits, which is how they are compared.
"""

import contextlib
import multiprocessing
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from benchmarks import rig
from paceline.measure.hardware import hardware_of
from paceline.store.artifacts import Artifact
from paceline.workflow import runner

TRIALS = 9
MODEL = {"id": "bert-base-cased", "name": "bert"}
OTHER = {"name": "other", "models": {"bert": {"id": "google-bert/bert-base-uncased"}}}


def cost(artifact: Artifact[Any]) -> tuple[float, float, float]:
    """Run a job, and return its seconds and the peak MB of its own process and of its worker."""
    hardware, start = hardware_of(artifact.job.device), time.perf_counter()
    with contextlib.redirect_stdout(None):
        outcome = runner.attempt(artifact, artifact.job.threads, True, hardware)
    seconds = time.perf_counter() - start
    assert not outcome.failure, outcome.failure
    kinds = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    return seconds, *(resource.getrusage(kind).ru_maxrss / 1024 for kind in kinds)


def main() -> None:
    rig.enter_work_folder()
    project = rig.prepare({"models": [MODEL], "branches": [{"name": "main"}, OTHER]})
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as fresh:
        for cell in project.plan.cells:
            costs = fresh.map(cost, [project.store.artifact(cell.verify)] * TRIALS)
            seconds, own, worker = map(statistics.median, zip(*costs, strict=True))
            print(f"{cell.branch.name}: {seconds:.2f} s, job {own:.1f} MB, worker {worker:.1f} MB")


if __name__ == "__main__":
    main()
