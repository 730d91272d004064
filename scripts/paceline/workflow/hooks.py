"""What happens as a run starts and ends."""

import contextlib
import os
import signal
import sys
import threading

from snakemake.logging import logger

from paceline.config.validation import ConfigError
from paceline.measure.machine import usable_cores
from paceline.plan.jobs import AnySpec, Job
from paceline.prepare.pinning import lock_wheel_needs
from paceline.store import outputs
from paceline.store.artifacts import Project
from paceline.store.basis import CUT_SHORT, set_unfinished
from paceline.support.paths import RESULTS
from paceline.workflow import progress
from paceline.workflow.command import Command
from paceline.workflow.invocation import BRIEF_VARIABLE, Invocation, say_last
from paceline.workflow.pending import Pending, has_current_result, required_jobs
from paceline.workflow.retries import has_failed
from paceline.workflow.stored_pending import StoredPending

_terminated = threading.Event()


class Hooks:
    def __init__(self, run: Invocation, project: Project, command: Command) -> None:
        self._run, self.project, self._command = run, project, command
        # The rules' input functions fill these in, as Snakemake works out what its targets need.
        self.asked_for: set[Job[AnySpec]] = set()
        self.pending: Pending | None = None
        self.replaces_result = self.asks_for_report = False

    def start(self) -> None:
        RESULTS.mkdir(exist_ok=True)
        set_unfinished(CUT_SHORT)
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, _end_at_once)
        if not self._run.is_on_cluster:
            # A cluster's jobs print elsewhere, so there Snakemake's lines are all that one has.
            if BRIEF_VARIABLE in os.environ and not self._run.is_verbose:
                progress.hush(logger)
            due = self.asked_for & self.pending.jobs if self.pending else set()
            if any(job.device for job in due):
                self._require_cores()
            self._command.start_server({job.stage for job in due})
        # An interrupted run must not leave an older run's tables to be taken for its own.
        if self.replaces_result:
            outputs.remove_all()

    def finish(self) -> None:
        self._command.stop_server()
        if isinstance(self.pending, StoredPending) and not self.asks_for_report:
            self.pending.bring_outcomes(self.asked_for)
        lock_wheel_needs(self.project)
        is_whole = has_current_result(self.project)
        set_unfinished("" if is_whole else "the last run asked for only some of the jobs")
        self._show_table()
        required = required_jobs(self.project.plan)
        ended = map(self.project.store.artifact, self.asked_for)
        known = (artifact for artifact in ended if artifact.outcome_path.exists())
        failed = [a for a in known if has_failed(a.job, a.outcome, required)]
        # With no report to say why, the jobs that failed by themselves are listed.
        if progress.QUIET_VARIABLE in os.environ and not self.asks_for_report:
            own = (a for a in failed if (cause := a.outcome.failure) and cause.log == str(a.log))
            sys.stderr.writelines(sorted(f"{progress.ending(artifact)}\n" for artifact in own))
        if failed:
            sys.exit(1)

    def salvage(self) -> None:
        """A job that was killed from outside holds back the report's rules, but not the report."""
        self._command.stop_server()
        if _terminated.is_set():
            print("paceline: the run was terminated; the same command resumes it", file=sys.stderr)
            return
        if self.asks_for_report and not outputs.TERMINAL.exists():
            from paceline.workflow import steps

            # What the other jobs made is still in the store, and not here.
            if not isinstance(self.pending, StoredPending):
                steps.compare(self.project)
                steps.report()
            print("paceline: the run did not finish; the same command resumes it", file=sys.stderr)
        self._show_table()

    def _show_table(self) -> None:
        if self.asks_for_report and outputs.TERMINAL.exists():
            say_last(outputs.TERMINAL.read_text(encoding="utf-8"))

    def _require_cores(self) -> None:
        """Snakemake would quietly give the job fewer threads than its label says."""
        limits = {"this machine has": usable_cores(), "--cores is": self._run.cores}
        problems = [
            f"devices[{index}].threads: `{device.name}` needs {device.threads} threads, but "
            f"{what} {limit}; give the run more cores, or lower `threads`"
            for index, device in enumerate(self.project.plan.config.devices)
            for what, limit in limits.items()
            if device.threads > limit
        ]
        config = self.project.plan.config
        usual = {device.name: device.threads for device in config.devices}
        problems += [
            f"branches[{index}].device_settings.{own.name}.threads: it needs {own.threads} "
            f"threads, but {what} {limit}; give the run more cores, or lower `threads`"
            for index, branch in enumerate(config.branches)
            for own in config.devices_of(branch)
            for what, limit in limits.items()
            if own.threads > limit and own.threads != usual.get(own.name)
        ]
        problems += [
            f"models: the scenario `{cell.scenario}` of `{cell.model.name}` needs {cores} cores on "
            f"`{cell.device.name}`, but {what} {limit}; give the run more cores, or fewer `clients`"
            for cell in self.project.plan.cells
            for what, limit in limits.items()
            if cell.verify and (cores := cell.verify.threads) > limit >= cell.device.threads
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
