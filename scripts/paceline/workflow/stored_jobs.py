"""Run a job whose needs come from an object store, and whose product goes there."""

import contextlib
import dataclasses
import os
import shutil
from pathlib import Path

from paceline.plan.jobs import AnySpec, Environment, Job
from paceline.store import archives
from paceline.store.archives import BROUGHT_BACK, INSTALLED, NOT_BROUGHT_BACK, keys_of, outcome_in
from paceline.store.artifacts import Project, Store, write_whole
from paceline.store.records import EnvironmentFacts, Outcome
from paceline.support.errors import PacelineError
from paceline.support.masking import mask_values
from paceline.workflow import runner
from paceline.workflow.dispatch import Dispatch


def run_stored_job(
    store: Store,
    job: Job[AnySpec],
    threads: int,
    afresh: bool,
    copies: Path,
    dispatch: Dispatch | None,
) -> None:
    """`copies` has Snakemake's copies of the objects. Only a job on a node has a dispatch."""
    mask_values({name: value for name, value in os.environ.items() if _is_for_store(name)})
    artifact = store.artifact(job)
    try:
        if dispatch:
            dispatch.require_same_software()
        _take_needs(store, job, copies)
        if dispatch and dispatch.before:
            _take_earlier_product(store, job, dispatch)
    except PacelineError as error:
        write_whole(artifact.log, f"{error}\n")
        artifact.record(Outcome(failure=artifact.failure(str(error))))
    else:
        runner.run_job(artifact, threads, afresh)
    archives.pack(store.artifact(job), copies)


def _is_for_store(name: str) -> bool:
    return name.startswith(("SNAKEMAKE_STORAGE_", "AWS_")) and name.endswith(("_KEY", "_TOKEN"))


def _take_needs(store: Store, job: Job[AnySpec], copies: Path) -> None:
    read = archives.read_by(job)
    for need in job.earlier:
        outcome = outcome_in(copies / keys_of(need).outcome)
        if need in read and need.stage in INSTALLED and not outcome.failure:
            _install(store, need, outcome)
        elif need in read:
            archives.unpack(store.artifact(need), copies / keys_of(need).archive, outcome)
        store.artifact(need).record(outcome)


def _take_earlier_product(store: Store, job: Job[AnySpec], dispatch: Dispatch) -> None:
    assert dispatch.before
    # If it is damaged, the job simply makes it again.
    with contextlib.suppress(PacelineError):
        archives.unpack(store.artifact(job), dispatch.earlier_archive, dispatch.before)


def _install(store: Store, job: Job[AnySpec], first: Outcome) -> None:
    """Install from the pins what was first installed elsewhere, and hold it to be the same."""
    if isinstance(job.spec, Environment):
        pins = tuple(EnvironmentFacts(**first.facts).wheel_needs)
        job = dataclasses.replace(job, spec=dataclasses.replace(job.spec, wheel_needs=pins))
    runner.run_job(store.artifact(job), 1, afresh=False)
    own, where = store.artifact(job).outcome, os.uname().nodename
    if own.failure:
        raise PacelineError(f"{job.stem} cannot be installed on {where}: {own.failure.reason}")
    ours, theirs = (_versions(outcome) for outcome in (own, first))
    if other := sorted(ours - theirs) or [f"no {pin}" for pin in sorted(theirs - ours)]:
        raise PacelineError(f"on {where}, {job.stem} has {other[0]}, unlike where it was planned")


def _versions(outcome: Outcome) -> set[str]:
    versions = {"python": outcome.facts.get("python_version"), **outcome.facts.get("packages", {})}
    return {f"{name} {version}" for name, version in versions.items()}


def bring_back(project: Project, copies: Path) -> None:
    """Lay the outcomes, logs, samples and traces out as a local run would have left them."""
    for job in project.plan.jobs.values():
        artifact, keys = project.store.artifact(job), keys_of(job)
        outcome = outcome_in(copies / keys.outcome)
        if job.stage not in NOT_BROUGHT_BACK:
            archives.unpack(artifact, copies / keys.archive, outcome)
        artifact.log.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(copies / keys.log, artifact.log)
        artifact.record(outcome)
    write_whole(BROUGHT_BACK, project.plan.digest)
