"""Run Paceline's jobs in this process, and read what the gate makes of each cell."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from typing import Any

from paceline.config.validation import validate
from paceline.gate.objections import Decision, decide
from paceline.judge.collect import collect, verified_rows
from paceline.judge.records import records_of
from paceline.judge.result import SummaryRow
from paceline.judge.unchecked import unchecked_weights
from paceline.plan.cells import Cell
from paceline.plan.jobs import Job
from paceline.prepare.hardware import hardware_of
from paceline.prepare.lock import Lock
from paceline.store.artifacts import Project
from paceline.workflow import runner
from paceline.workflow.loading import plan_project

TIMED, LOSSES = ("heat", "extend", "profile"), ("corpus", "quality")


def verify(
    config: dict[str, Any], skipped: tuple[str, ...] = (), with_losses: bool = False
) -> Project:
    """Run a config's jobs up to verification, skipping those that already succeeded here."""
    project = plan_project(validate(config), Lock(), save=True)
    skipped += TIMED if with_losses else TIMED + LOSSES
    for job in (job for job in project.plan.jobs.values() if job.stage not in skipped):
        if not (artifact := project.store.artifact(job)).outcome_path.exists() or not artifact.ok:
            _run(project, job, afresh=False)
    return project


def run_again(project: Project, stage: str) -> None:
    for job in (job for job in project.plan.jobs.values() if job.stage == stage):
        _run(project, job, afresh=True)


def timed(project: Project) -> Decision:
    """Run the heats afresh, and judge the run as `paceline check` would."""
    run_again(project, "heat")
    return decide(collect(project))


def is_blocked(project: Project, cell: Cell) -> bool:
    """Say whether a cell blocks before it is timed."""
    row, records = (
        row_of(project, cell),
        records_of(project)[cell],
    )
    return row.status != "ok" or bool(unchecked_weights(records, row.tolerance or 0))


def _run(project: Project, job: Job[Any], afresh: bool) -> None:
    artifact, hardware = project.store.artifact(job), hardware_of(job.device) if job.device else ""
    with silenced():
        outcome = runner.attempt(artifact, job.threads, afresh, hardware)
    artifact.record(outcome)


def row_of(project: Project, cell: Cell) -> SummaryRow:
    return verified_rows(project, with_losses=False)[cell]


def discard(project: Project, kept: Project | None = None) -> None:
    """Remove a project's products, except for environments and those that `kept` needs."""
    for key, job in project.plan.jobs.items():
        if job.stage != "environment" and not (kept and key in kept.plan.jobs):
            artifact = project.store.artifact(job)
            shutil.rmtree(artifact.home, ignore_errors=True)
            artifact.outcome_path.unlink(missing_ok=True)


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Send output to jobs.log. The descriptors are redirected too, as runtimes write to them."""
    kept = {stream: os.dup(stream) for stream in (1, 2)}
    with open("jobs.log", "a") as log, contextlib.redirect_stdout(log):
        for stream in kept:
            os.dup2(log.fileno(), stream)
        try:
            yield
        finally:
            for stream, copy in kept.items():
                os.dup2(copy, stream)
                os.close(copy)
