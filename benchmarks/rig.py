"""What the benchmarks share: a prepared project, real heats on it, and a noisy neighbour."""

import contextlib
import dataclasses
import json
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from paceline.analysis.rounds import Pair
from paceline.config.validation import validate
from paceline.gate.objections import decide
from paceline.judge.comparisons import Compared
from paceline.judge.result import (
    CellResult,
    ComparisonRow,
    MetricRow,
    Provenance,
    RunResult,
    SummaryRow,
)
from paceline.measure import heat as stage
from paceline.measure.sides import Side, sides_of
from paceline.plan.cells import Cell
from paceline.plugins.loading import built_in
from paceline.prepare.lock import Lock
from paceline.store.artifacts import SAMPLES, Project
from paceline.store.records import Samples
from paceline.support.lifetime import die_with
from paceline.workflow.loading import plan_project

WORK = Path(__file__).parent.parent / "results" / "benchmarks"
MEAN_BURST_S = 0.3


def enter_work_folder() -> None:
    WORK.mkdir(parents=True, exist_ok=True)
    os.chdir(WORK)


def prepare(config: dict[str, Any]) -> Project:
    """Run the real workflow up to the heats."""
    config = config | {"timing": {"identical": "measure", **config.get("timing", {})}}
    Path("config.json").write_text(json.dumps(config))
    command = [sys.executable, "-m", "paceline", "run", "--until", "verify"]
    done = subprocess.run([*command, "--configfile", "config.json"], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return plan_project(validate(config), Lock(), save=False)


def versus(
    baseline: Path | str, branch: Path | str, threads: int, model: dict[str, Any], **timing: float
) -> Project:
    return prepare(
        {
            "models": [{"id": str(baseline), "name": "model", **model}],
            "branches": [{"name": "a"}, {"name": "b", "models": {"model": {"id": str(branch)}}}],
            "devices": [{"name": "cpu", "threads": threads}],
            "timing": timing,
        }
    )


@dataclasses.dataclass(frozen=True)
class Trial:
    row: ComparisonRow
    mean: MetricRow
    blocks: bool  # This is true if `paceline check` would object to the result.
    pairs: list[Pair]
    steal: float  # the share of the CPU that the hypervisor took
    metrics: dict[str, MetricRow]
    # This includes the soak test and the cold starts.
    seconds: float


def trial(
    project: Project,
    sides: list[Side] | None = None,
    cell: Cell | None = None,
    comparisons: int = 1,
    **changes: Any,
) -> Trial:
    """Run one heat, by default the last cell's, with our own code. `changes` override `timing`."""
    cell, timing = cell or project.plan.cells[-1], project.plan.config.timing
    job, timing = cell.heats[0].job, timing.model_copy(update=changes)
    spec = dataclasses.replace(job.spec, comparisons=comparisons, **changes)
    artifact = project.store.artifact(dataclasses.replace(job, spec=spec))
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stdout(None),
        mock.patch.object(stage, "sides_of", lambda job: sides or sides_of(job)),
    ):
        facts = stage.heat(artifact, Path(folder))
        samples = Samples.model_validate_json(Path(folder, SAMPLES).read_bytes())
    if failures := facts.failures | facts.cold_starts.failures:
        sys.exit(f"a side failed: {failures}")
    labels = cell.labels | {"baseline": "a"}
    summary = SummaryRow(**cell.labels, status="ok")
    result = CellResult(summary=summary, provenance=Provenance())
    row = Compared(labels, samples, facts, timing, spec).add_to(result, built_in().metrics.values())
    run = RunResult(plan="", paceline_version="", config={}, warnings=[], cells=[result])
    decision = decide(run)
    blocks, metrics = bool(decision.objections), decision.result.cells[0].metrics
    named = {metric.metric: metric for metric in metrics}
    seconds = facts.seconds + facts.soak_seconds + facts.cold_starts.seconds
    steal = facts.machine.steal or 0
    return Trial(row, named["mean_latency"], blocks, samples.pairs, steal, named, seconds)


@contextlib.contextmanager
def cpu_hog(enabled: bool) -> Iterator[None]:
    """Run a process that spins and sleeps by turns, for exponentially distributed times."""
    hog = multiprocessing.get_context("fork").Process(target=_burst, args=(os.getpid(),))
    if enabled:
        hog.start()
    try:
        yield
    finally:
        if enabled:
            hog.kill()
            hog.join()


def _burst(parent_pid: int) -> None:
    die_with(parent_pid)
    rng = random.Random(0)
    while True:
        end = time.monotonic() + rng.expovariate(1 / MEAN_BURST_S)
        while time.monotonic() < end:
            pass
        time.sleep(rng.expovariate(1 / MEAN_BURST_S))
