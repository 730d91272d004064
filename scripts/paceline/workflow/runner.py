"""Run one job, so that its product appears whole or not at all, and its failure is a record."""

import importlib
import multiprocessing
import os
import shutil
import sys
import traceback
from pathlib import Path
from typing import Any

from filelock import FileLock

from paceline.credentials import redact
from paceline.errors import PacelineError
from paceline.measure.process import describe_exit
from paceline.records import Facts, Outcome
from paceline.store import Artifact, seal, write_whole
from paceline.worker.lifetime import die_with

# Imported on use: a job should not pay for another stage's libraries.
STAGES = {
    "download": "paceline.models.download:download",
    "export": "paceline.models.export:export",
    "inputs": "paceline.models.inputs:inputs",
    "build": "paceline.branches.build:build",
    "environment": "paceline.branches.environment:environment",
    "compile": "paceline.measure.compile:compile_model",
    "reference": "paceline.measure.verify:reference",
    "verify": "paceline.measure.verify:verify",
    "time": "paceline.measure.heat:time_contenders",
    "profile": "paceline.measure.profile:profile_contenders",
}


def run_job(artifact: Artifact[Any], threads: int, afresh: bool) -> None:
    """In a child process, so that even a crash becomes an outcome."""
    artifact.log.parent.mkdir(parents=True, exist_ok=True)
    child = multiprocessing.get_context("fork").Process(
        target=_run_logged, args=(artifact, threads, afresh, os.getpid())
    )
    child.start()
    child.join()
    if child.exitcode:
        crash = Outcome(failure=artifact.failure(f"the job {describe_exit(child.exitcode)}"))
        write_whole(artifact.outcome_path, crash.model_dump_json())
    failure = artifact.outcome.failure
    if failure and failure.log == str(artifact.log):
        print(f"{failure.stage} failed: {failure.reason}\n  log: {failure.log}", file=sys.stderr)


def _run_logged(artifact: Artifact[Any], threads: int, afresh: bool, parent_pid: int) -> None:
    die_with(parent_pid)
    with artifact.log.open("w") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    try:
        outcome = _outcome(artifact, threads, afresh)
    except PacelineError as error:
        outcome = Outcome(failure=artifact.failure(redact(str(error))))
    except Exception as error:
        print(redact(traceback.format_exc()))
        outcome = Outcome(failure=artifact.failure(redact(f"{type(error).__name__}: {error}")))
    if outcome.failure:
        print(f"{outcome.failure.stage} failed: {outcome.failure.reason}")
    write_whole(artifact.outcome_path, outcome.model_dump_json())


def _outcome(artifact: Artifact[Any], threads: int, afresh: bool) -> Outcome:
    job = artifact.job
    if job.problem:
        raise PacelineError(job.problem)
    needs = {role: artifact.need(role) for role in job.needs}
    for role in (role for role in needs if role not in job.tolerates):
        if failure := needs[role].outcome.failure:
            return Outcome(failure=failure)
    if threads < job.threads:
        raise PacelineError(f"the device needs {job.threads} threads, but the job got {threads}")
    made_from = sorted(role for role, need in needs.items() if need.ok)
    artifact.folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{artifact.folder}.lock"):
        if not afresh and (outcome := artifact.reusable_outcome(made_from)):
            print(f"reused {artifact.folder}")
            return outcome
        return _make(artifact, made_from)


def _make(artifact: Artifact[Any], made_from: list[str]) -> Outcome:
    module, function = STAGES[artifact.job.stage].split(":")
    partial = Path(f"{artifact.folder}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        facts: Facts = getattr(importlib.import_module(module), function)(artifact, partial)
        outcome = Outcome(complete=facts.complete, facts=facts.model_dump(mode="json"))
        seal(partial, outcome, made_from)
        shutil.rmtree(artifact.folder, ignore_errors=True)
        partial.rename(artifact.folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    print(f"made {artifact.folder}")
    return outcome
