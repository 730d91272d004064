"""`paceline job FILE`, which is all that a rule calls."""

import os
import signal
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from paceline.store import job_files
from paceline.store.artifacts import Store
from paceline.support.errors import PacelineError
from paceline.support.lifetime import die_with
from paceline.support.paths import CACHE

Read = TypeVar("Read")
RUN_STEPS = ("compare", "report", "check")


def run_job_file(
    file: Path,
    threads: int | None,
    afresh: bool,
    is_for_a_rule: bool,
    copies: Path | None = None,
    is_on_node: bool = False,
) -> int:
    """Return the exit status. For a rule, a failure is an outcome like any other, and gives 0.

    With no shared disk, `copies` is the folder of Snakemake's copies of the store's objects.
    """
    path = file.absolute()
    # Paths in a job are relative to its project.
    if path.is_file() and path.parent.parent.match(str(job_files.FOLDER)):
        os.chdir(path.parents[len(job_files.FOLDER.parts) + 1])
    document = job_files.read(os.path.relpath(path))
    if is_for_a_rule:
        die_with(os.getppid())
        # Nothing needs tidying, and Python's own handler would print a traceback for each job.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    if document["stage"] in RUN_STEPS:
        return _run_step(document, file, is_for_a_rule, copies)
    from paceline.workflow import dispatch, runner, stored_jobs

    sent = dispatch.received(file) if is_on_node else None
    job = _opened(job_files.job_in, sent.relocated(document) if sent else document, file)
    if not job_files.is_as_planned(document, job):
        raise PacelineError(
            f"{file}, a plug-in or Paceline itself has changed since the job was planned, so its "
            "product would be stored under the wrong name: "
            + ("give the nodes the same Paceline" if sent else "`paceline run` plans it again")
        )
    store = Store(CACHE if sent else Path(document["cache"]))
    threads, afresh = threads or job.threads, afresh or document["afresh"]
    if copies:
        stored_jobs.run_stored_job(store, job, threads, afresh, copies, sent)
    elif is_for_a_rule:
        runner.run_job(store.artifact(job), threads, afresh)
    elif runner.run_here(store.artifact(job), threads, afresh).failure:
        return 1
    return 0


def _opened(
    reader: Callable[[job_files.Document], Read], document: job_files.Document, file: Path
) -> Read:
    try:
        return reader(document)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise PacelineError(f"the job file {file} is damaged: {error!r}") from None


def _run_step(
    document: job_files.Document, file: Path, is_for_a_rule: bool, copies: Path | None
) -> int:
    """Only a rule may mark the run as ended, since a later run may have been refused."""
    from paceline.store import outputs
    from paceline.store.basis import set_unfinished
    from paceline.store.effects import note_outputs
    from paceline.store.plan_file import project_of
    from paceline.workflow import check, steps, stored_jobs

    if document["stage"] == "check":
        if is_for_a_rule:
            set_unfinished("")
        return check.check(outputs.RESULT)
    if document["stage"] == "report":
        steps.report()
        return 0
    project = _opened(project_of, document, file)
    if copies:
        stored_jobs.bring_back(project, copies)
        return 0
    if is_for_a_rule and project.basis:
        note_outputs(project.basis.effects)
    steps.compare(project)
    if is_for_a_rule:
        set_unfinished("")
    return 0
