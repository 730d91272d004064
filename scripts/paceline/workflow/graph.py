"""What the Snakefile and its rules ask of the plan."""

import functools
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Protocol

from snakemake.io import ancient, local

from paceline.plan.jobs import AnySpec, Job
from paceline.plan.stages import STAGES, Place
from paceline.prepare.lock import lock_of
from paceline.store import job_files, outputs, private_texts
from paceline.store.archives import BROUGHT_BACK, NOT_BROUGHT_BACK, keys_of, read_by
from paceline.store.artifacts import Project
from paceline.store.basis import CUT_SHORT, set_unfinished
from paceline.store.fingerprints import Fingerprints
from paceline.store.job_files import step_file
from paceline.store.rule_outputs import outputs_of
from paceline.support.errors import PacelineError
from paceline.workflow import dispatch, resources
from paceline.workflow.command import Command
from paceline.workflow.hooks import Hooks
from paceline.workflow.invocation import (
    ONLY_VARIABLE,
    REMEASURE_VARIABLE,
    UPDATE_VARIABLE,
    Invocation,
    say_last,
)
from paceline.workflow.loading import config_paths, load_config, plan_project
from paceline.workflow.pending import Pending, lock_folder
from paceline.workflow.stored_pending import StoredPending


class Wildcards(Protocol):
    # A job's name: a slug for the eye, and then its digest.
    job: str


Files = Callable[[Wildcards], list[str]]


class Graph:
    """The plan in Snakemake's terms. Most methods give a function for one part of a rule."""

    def __init__(self, workflow: Any, settings: dict[str, Any]) -> None:
        self._run = Invocation(workflow)
        self.command = Command(self._run.uses_conda)
        # A cluster's jobs only read their job files, since the config may have changed by then.
        self._jobs: dict[str, Job[AnySpec]] = {}
        self.bucket = self._run.bucket()
        if self._run.is_main_process:
            try:
                self.project = self._plan(settings)
            except (PacelineError, OSError) as error:
                self._refuse(error)
            self._jobs = {job.name: job for job in self.project.plan.jobs.values()}
            self.hooks = Hooks(self._run, self.project, self.command)
        else:
            # A config that is no file, as under `module`, reaches the node only through Snakemake.
            private_texts.remember(settings)
            private_texts.share()

    def job_file(self, wildcards: Wildcards) -> list[str]:
        """Give the file that `paceline job` runs. A change to it does not make the job run."""
        job = self.job_named(wildcards.job)
        if not self._run.is_main_process:
            return [job_files.job_file(job)]
        self.hooks.asked_for.add(job)
        return self._given(
            job_files.job_file(job), job in self._pending.jobs, outputs_of(job).outcome
        )

    def made_by(self, *stages: str) -> Files:
        """Give the outputs of these stages' jobs, among those that lead up to the rule's job."""
        return lambda wildcards: _files_of(self.job_named(wildcards.job).earlier, *stages)

    def heat_before(self, wildcards: Wildcards) -> list[str]:
        """On a cluster, a profile shares its heat's allocation, and must not run beside it."""
        after = self.job_named(wildcards.job).after
        return [outputs_of(after).outcome] if after and self._run.is_on_cluster else []

    def every(self, *stages: str) -> Files:
        """Give the outputs of all the jobs of these stages."""
        if self.bucket:
            return lambda _: [local(str(BROUGHT_BACK))]
        return lambda _: _files_of(self._jobs.values(), *stages)

    def stored_needs(self, wildcards: Wildcards) -> list[str]:
        """Give the objects that a job reads, where there is no shared disk."""
        job = self.job_named(wildcards.job)
        before = [*job.earlier, *filter(None, [job.after])]
        keys = [*(keys_of(j).outcome for j in before), *(keys_of(j).archive for j in read_by(job))]
        if not self._run.is_main_process:
            return list(map(ancient, keys))
        self.hooks.asked_for.add(job)
        is_due = job in self._pending.jobs and not self._run.executes
        return [*map(ancient, keys), *([local(self._new_file.name)] if is_due else [])]

    def stored_job(self, wildcards: Wildcards) -> list[str]:
        """Give the arguments of `paceline job` for it."""
        assert self.bucket
        job = self.job_named(wildcards.job)
        on_node = [] if self._run.is_main_process else ["--on-node"]
        return [job_files.job_file(job), "--copies", str(self.bucket.copies), *on_node]

    def stored_outcomes(self, *stages: str) -> Files:
        return lambda _: [keys_of(j).outcome for j in self._jobs.values() if j.stage in stages]

    def stored_results(self, _: Wildcards) -> list[str]:
        """Give the objects that the report reads."""
        jobs = self._jobs.values()
        small = [key for job in jobs for key in (keys_of(job).outcome, keys_of(job).log)]
        archives = [keys_of(job).archive for job in jobs if job.stage not in NOT_BROUGHT_BACK]
        return list(map(ancient, [*small, *archives]))

    def step_file(self, step: str) -> Files:
        """Give the job file of a rule that covers the whole run."""

        def given(_: Wildcards) -> list[str]:
            if not self._run.is_main_process:
                return [step_file(step)]
            is_due = not self._pending.has_result and step == "compare"
            if step == "report" and not self.hooks.asks_for_report:
                self.hooks.asks_for_report = True
                self._close_without_hooks()
            if is_due:
                self.hooks.replaces_result = True
            if step == "compare" and self._run.executes:
                return [step_file(step)]
            return self._given(step_file(step), is_due, str(outputs.RESULT))

        return lambda wildcards: list(map(local, given(wildcards)))

    def threads(self, stage: str) -> Callable[[Wildcards], int]:
        """Every job takes a core, so a heat that takes them all runs alone."""

        def count(wildcards: Wildcards) -> int:
            if STAGES[stage].place is Place.DEVICE_ALONE and not self._run.is_on_cluster:
                return self._run.cores
            return self.job_named(wildcards.job).threads

        return count

    def resources(self, stage: str) -> dict[str, Callable[[Wildcards, int], int | str | None]]:
        def getter(name: str) -> Callable[[Wildcards, int], int | str | None]:
            return lambda wildcards, attempt: resources.resource(
                name, self.job_named(wildcards.job), attempt
            )

        names = resources.OF_EVERY_JOB
        if STAGES[stage].is_on_device:
            names = resources.OF_A_DEVICE
            if self._run.is_main_process:
                names = tuple(resources.resource_names(self.project.plan.config))
        return {name: getter(name) for name in names if self._run.reads_resources}

    def group(self, stage: str) -> Callable[[Wildcards], str | None] | None:
        if not self._run.may_be_on_cluster:
            return None
        return lambda wildcards: self.job_named(wildcards.job).group or None

    def _plan(self, settings: dict[str, Any]) -> Project:
        paths = config_paths(map(Path, self._run.config_files), settings)
        # They are digested before they are read, so that an edit in between makes the result stale.
        digests = {_in_project(path): Fingerprints().now(path) for path in paths}
        config = load_config(paths, settings)
        lock = lock_of(config, update=UPDATE_VARIABLE in os.environ)
        only = json.loads(os.environ.get(ONLY_VARIABLE, "[]"))
        project = plan_project(config, lock, not self._run.is_dry_run, digests, only)
        for note in lock.notes:
            print(note, file=sys.stderr)
        return project

    def _refuse(self, error: Exception) -> None:
        if not self._run.is_dry_run:
            set_unfinished(f"the last run was refused: {error}")
        sys.exit(f"paceline: {error}")

    def job_named(self, name: str) -> Job[AnySpec]:
        if name in self._jobs or self._run.is_main_process:
            return self._jobs[name]
        if self.bucket:
            self._jobs[name] = dispatch.receive(self.bucket, name)
        else:
            path = next(job_files.FOLDER.glob(f"*/{name}.json"))
            self._jobs[name] = job_files.job_in(job_files.read(path))
        return self._jobs[name]

    @functools.cached_property
    def _pending(self) -> Pending:
        """The first input function that is called prepares the run, before any job is judged."""
        forced = self._run.forced
        if REMEASURE_VARIABLE in os.environ:
            forced |= {name for name, s in STAGES.items() if s.place is Place.DEVICE_ALONE}
        afresh = {
            job
            for job in self._jobs.values()
            if self._run.forces_all
            or (
                forced
                and not forced.isdisjoint([job.stage, outputs_of(job).rule, *outputs_of(job).files])
            )
        }
        try:
            if self._run.executes and self._run.locks:
                self._lock = lock_folder()
            pending = (
                StoredPending(self.project, afresh, self.bucket)
                if self.bucket
                else Pending(self.project, afresh, runs_here=not self._run.is_on_cluster)
            )
            if self._run.executes:
                self._run.keep_secrets_from_job_scripts()
                set_unfinished("" if pending.has_result else CUT_SHORT)
                pending.prepare()
        except (PacelineError, OSError) as error:
            sys.exit(f"paceline: {error}")
        self.hooks.pending = pending
        return pending

    def _given(self, path: str, is_due: bool, output: str) -> list[str]:
        """A dry run removes no outcome, so it gives a job that must run a new input instead."""
        if self._run.executes:
            return [ancient(path)]
        if not os.path.exists(output):
            return []
        return [self._new_file.name] if is_due or not os.path.exists(path) else [ancient(path)]

    @functools.cached_property
    def _new_file(self) -> Any:
        return tempfile.NamedTemporaryFile(prefix="paceline-must-run-again-")

    def _close_without_hooks(self) -> None:
        """Snakemake calls no hook in a dry run, nor when there is nothing to do."""
        if self._run.is_dry_run:
            say_last(self._pending.forecast())
        elif self._run.executes and self._pending.has_result and outputs.TERMINAL.exists():
            say_last(outputs.TERMINAL.read_text(encoding="utf-8"))


def _files_of(jobs: Iterable[Job[AnySpec]], *stages: str) -> list[str]:
    """Other projects touch a product in the cache, so only an outcome's time says what is new."""
    made = [outputs_of(job) for job in jobs if job.stage in stages]
    return [
        *(ancient(each.product) for each in made if each.product),
        *(each.outcome for each in made),
    ]


def _in_project(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
