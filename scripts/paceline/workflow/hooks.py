"""What happens as a run starts and ends."""

import atexit
import contextlib
import functools
import os
import signal
import sys
import threading
from collections import Counter
from typing import Any

from snakemake.logging import logger

from paceline.basis import CUT_SHORT, set_unfinished
from paceline.measure.machine import allowed_cpus
from paceline.plan.jobs import Job
from paceline.plan.validation import ConfigError
from paceline.report import files
from paceline.store import RESULTS, Project, outcome_file
from paceline.workflow import progress
from paceline.workflow.launch import BRIEF_VARIABLE
from paceline.workflow.pinning import lock_wheel_needs
from paceline.workflow.retries import has_failed

_terminated = threading.Event()


class Hooks:
    def __init__(self, workflow: Any, project: Project) -> None:
        self._workflow, self._project = workflow, project
        atexit.register(self._after_running_nothing)

    @functools.cached_property
    def required(self) -> set[Job[Any]]:
        """The jobs that may not find their device absent."""
        cells = (cell for cell in self._project.plan.cells if not cell.device.optional)
        return {job for c in cells if c.verify for job in (c.verify, c.verify.needs["compile"])}

    def start(self) -> None:
        RESULTS.mkdir(exist_ok=True)
        set_unfinished(CUT_SHORT)
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, _end_at_once)
        # A cluster's jobs print elsewhere, so there Snakemake's lines are all that one has.
        is_brief = BRIEF_VARIABLE in os.environ and not self._workflow.output_settings.verbose
        if is_brief and self._workflow.local_exec:
            progress.hush(logger)
        if self._workflow.local_exec and any(job.device for job in self._jobs(to_run=True)):
            self._require_cores()
        # An interrupted run must not leave an older run's tables to be taken for its own.
        if str(files.RESULT) in self._outputs(to_run=True):
            files.remove_all()

    def finish(self) -> None:
        lock_wheel_needs(self._project)
        set_unfinished("" if self._makes_result else "the last run asked for only some of the jobs")
        self._show_table()
        ended = map(self._project.store.artifact, self._jobs(to_run=False))
        if any(a.outcome_path.exists() and has_failed(a, self.required) for a in ended):
            sys.exit(1)

    def salvage(self) -> None:
        """A job that was killed from outside holds back the report's rules, but not the report."""
        if _terminated.is_set():
            print("paceline: the run was terminated; the same command resumes it", file=sys.stderr)
            return
        if str(files.TERMINAL) in self._outputs(to_run=False) and not files.TERMINAL.exists():
            from paceline.report import steps

            steps.compare(self._project)
            steps.report(self._project)
            print("paceline: the run did not finish; the same command resumes it", file=sys.stderr)
        self._show_table()

    @property
    def _makes_result(self) -> bool:
        return str(files.RESULT) in self._outputs(to_run=False)

    def _outputs(self, to_run: bool) -> set[str]:
        dag = self._workflow.dag
        return {
            str(path) for job in (dag.needrun_jobs() if to_run else dag.jobs) for path in job.output
        }

    def _jobs(self, to_run: bool) -> list[Job[Any]]:
        paths, jobs = self._outputs(to_run), self._project.plan.jobs.values()
        return [job for job in jobs if outcome_file(job) in paths]

    def _show_table(self) -> None:
        if str(files.TERMINAL) in self._outputs(to_run=False):
            print(files.TERMINAL.read_text(encoding="utf-8"), flush=True)

    def _after_running_nothing(self) -> None:
        """Snakemake calls no hook in a dry run, nor when there is nothing to do."""
        workflow = self._workflow
        if workflow.scheduler and workflow.dryrun:
            print(self._forecast())
        elif workflow.scheduler and not len(workflow.dag):
            if self._makes_result:
                set_unfinished("")
            self._show_table()

    def _forecast(self) -> str:
        plan, dag, store = self._project.plan, self._workflow.dag, self._project.store
        paths = {str(p) for job in dag.needrun_jobs(exclude_finished=False) for p in job.output}
        to_run = {job for job in plan.jobs.values() if outcome_file(job) in paths}
        timed = sum(any(m.time in to_run for m in cell.meetings) for cell in plan.cells)
        # Another project may have left it in a shared cache; its job then only checks it.
        cached = Counter(
            job.stage
            for job in plan.jobs.values()
            if (job not in to_run or not job.device) and store.artifact(job).looks_whole()
        )
        stages = Counter(job.stage for job in plan.jobs.values())
        kept = ", ".join(f"{stage} {cached[stage]} of {n}" for stage, n in stages.items())
        budget_s = sum(job.spec.budget_s for job in to_run if job.stage == "time")
        if any(job.stage == "extend" for job in to_run):
            budget_s = plan.config.timing.total_budget_s
        lines = [f"will fail: {job.problem}" for job in plan.jobs.values() if job.problem]
        cells = (
            f"{timed} of {len(plan.cells)} cells will run, with at most {budget_s:g} s of heats."
        )
        return "\n".join(["", *lines, cells, f"Cached: {kept}."])

    def _require_cores(self) -> None:
        """Snakemake would quietly give the job fewer threads than its label says."""
        limits = {"this machine has": len(allowed_cpus()), "--cores is": self._workflow.cores}
        problems = [
            f"devices[{index}].threads: `{device.name}` needs {device.threads} threads, but "
            f"{what} {limit}; give the run more cores, or lower `threads`"
            for index, device in enumerate(self._project.plan.config.devices)
            for what, limit in limits.items()
            if device.threads > limit
        ]
        if problems:
            set_unfinished(f"the last run was refused: {ConfigError(problems)}")
            sys.exit(f"paceline: {ConfigError(problems)}")


def _end_at_once(*_: object) -> None:
    """As Ctrl-C does. Left to itself, Snakemake would wait for the running jobs."""
    import psutil

    if _terminated.is_set():
        return
    _terminated.set()
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            process.terminate()
    raise KeyboardInterrupt
