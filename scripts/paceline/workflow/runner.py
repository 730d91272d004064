"""Run one job, so that its product appears whole or not at all, and its failure is a record."""

import multiprocessing
import os
import pkgutil
import shutil
import time
import traceback
import uuid
from pathlib import Path

from filelock import FileLock

from paceline.measure.machine import usable_cores
from paceline.measure.process import DeviceAbsent, describe_exit
from paceline.plan import stages
from paceline.plan.jobs import AnySpec, Environment, Run
from paceline.prepare.hardware import card_lock, hardware_of
from paceline.store import effects
from paceline.store.artifacts import Artifact, reusable_outcome, seal
from paceline.store.continued import Stored
from paceline.store.fingerprints import Fingerprints
from paceline.store.job_files import job_file
from paceline.store.records import Facts, HeatFacts, Outcome
from paceline.support.errors import PacelineError, describe_os_error
from paceline.support.lifetime import die_with
from paceline.support.masking import scrub
from paceline.workflow import progress
from paceline.workflow.job_log import JobLog, job_log
from paceline.workflow.retries import wants_diagnosis, wants_more_pairs

# With less free space than this, a failure is blamed on the disk, whatever the error says.
FULL_DISK_BYTES = 16 << 20
LOG_INTERVAL_S = 1.0


def run_job(artifact: Artifact[AnySpec], threads: int, afresh: bool) -> None:
    """Run the job in a child process, so that even a crash is recorded as an outcome."""
    began = told = time.monotonic()
    with job_log(artifact.log, f"paceline job {job_file(artifact.job)}") as log:
        child = multiprocessing.get_context("fork").Process(
            target=_run_logged, args=(artifact, threads, afresh, os.getpid(), log)
        )
        child.start()
        child.join(LOG_INTERVAL_S)
        while child.exitcode is None:
            log.copy()
            if time.monotonic() - told >= progress.INTERVAL_S:
                told += progress.INTERVAL_S
                progress.still_running(artifact, time.monotonic() - began)
            child.join(LOG_INTERVAL_S)
    if child.exitcode:
        crash = Outcome(failure=artifact.failure(f"the job {describe_exit(child.exitcode)}"))
        artifact.record(crash)
    progress.ended(artifact, time.monotonic() - began)


def _run_logged(
    artifact: Artifact[AnySpec], threads: int, afresh: bool, parent_pid: int, log: JobLog
) -> None:
    die_with(parent_pid)
    log.capture()
    run_here(artifact, threads, afresh)


def run_here(artifact: Artifact[AnySpec], threads: int, afresh: bool) -> Outcome:
    """Run the job in this process, where a debugger can follow it."""
    hardware = hardware_of(artifact.job.device) if artifact.job.device else ""
    outcome = attempt(artifact, threads, afresh, hardware)
    artifact.record(outcome)
    if outcome.failure:
        print(f"{outcome.failure.stage} failed: {outcome.failure.reason}")
    return outcome


def attempt(artifact: Artifact[AnySpec], threads: int, afresh: bool, hardware: str) -> Outcome:
    try:
        outcome = _outcome(artifact, threads, afresh, hardware)
    except Exception as error:
        if not isinstance(error, PacelineError):
            print(scrub(traceback.format_exc()))
        reason = scrub(_reason(error)).strip()
        outcome = Outcome(failure=artifact.failure(reason, absent=isinstance(error, DeviceAbsent)))
    outcome.hardware = hardware
    return outcome


def _reason(error: Exception) -> str:
    if isinstance(error, OSError):
        return describe_os_error(error)
    return str(error) if isinstance(error, PacelineError) else f"{type(error).__name__}: {error}"


def _outcome(artifact: Artifact[AnySpec], threads: int, afresh: bool, hardware: str) -> Outcome:
    job = artifact.job
    if job.problem:
        raise PacelineError(job.problem)
    needs = {role: artifact.need(role) for role in job.needs}
    for role in (role for role in needs if role not in job.tolerates):
        if failure := needs[role].outcome.failure:
            return Outcome(failure=failure)
    if threads < job.threads:
        raise PacelineError(
            f"the device needs {job.threads} threads, but the job got {threads}: raise --cores"
        )
    if job.device and job.threads > (usable := usable_cores()):
        raise PacelineError(
            f"the device needs {job.threads} threads, but {os.uname().nodename} lets the job use "
            f"{usable} cores: raise its CPU limit, or lower `threads`"
        )
    if any(n.job.device and n.ok and n.outcome.hardware != hardware for n in needs.values()):
        reason = (
            f"it was compiled on other hardware than {os.uname().nodename} has. The next run "
            "compiles it again; if the nodes differ, give the device a `constraint` or `gpu_model`"
        )
        return Outcome(failure=artifact.failure(reason, is_misplaced=True))
    made_from = [*artifact.made_from(), *_set_up_here(artifact)]
    folder = artifact.home / hardware
    artifact.home.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{artifact.home}.lock"):
        outcome = None if afresh else reusable_outcome(folder, made_from)
        if not outcome or wants_diagnosis(job, outcome):
            return _make(artifact, folder, made_from, afresh)
        if wants_more_pairs(job, outcome):
            earlier = Stored(HeatFacts(**outcome.facts), folder).to_go_on_from()
            return _make(artifact, folder, made_from, False, earlier)
        print(f"reused {folder}")
        return outcome


def _set_up_here(artifact: Artifact[AnySpec]) -> list[str]:
    """Give the effect of a `setup` that failed where the run was planned, and is in no digest.

    The planner never finds it in the manifest, so each run sends the job here to look again.
    """
    spec = artifact.spec
    has_own_stack = "environment" in artifact.job.needs
    if not isinstance(spec, Run) or spec.unseen_setup is None or not has_own_stack:
        return []
    setup = (*artifact.need("environment", Environment).spec.setup, *spec.setup)
    found = effects.summary(effects.observe(setup, {}, Fingerprints()))
    return [] if found == spec.unseen_setup else [f"setup {found}"]


def _make(
    artifact: Artifact[AnySpec], folder: Path, made_from: list[str], afresh: bool, *more: object
) -> Outcome:
    partial = Path(f"{artifact.home}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        function = pkgutil.resolve_name(f"paceline.{stages.STAGES[artifact.job.stage].function}")
        with card_lock(artifact.job.device):
            facts: Facts = function(artifact, partial, *more)
        outcome = Outcome(complete=facts.complete, facts=facts.model_dump(mode="json"))
        # A random version reruns the jobs after a forced one, even if its product is the same.
        outcome.version = uuid.uuid4().hex if afresh else ""
        seal(partial, outcome, made_from)
        shutil.rmtree(folder, ignore_errors=True)
        folder.parent.mkdir(exist_ok=True)
        partial.rename(folder)
    except Exception as error:
        if shutil.disk_usage(folder.parents[1]).free < FULL_DISK_BYTES:
            raise PacelineError(
                f"the disk of {folder.parents[1]} is full: free some space, and run again "
                f"({_reason(error)[-200:]})"
            ) from error
        raise
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    print(f"made {folder}")
    return outcome
