"""What the Snakefile and its rules ask of the plan."""

import dataclasses
import functools
import inspect
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from paceline.basis import set_unfinished
from paceline.errors import PacelineError
from paceline.fingerprints import Fingerprints
from paceline.plan.digests import PACKAGE
from paceline.report import files
from paceline.store import MEASURED_STAGES, Artifact, outcome_file
from paceline.workflow import resources, tickets
from paceline.workflow.hooks import Hooks
from paceline.workflow.launch import REMEASURE_VARIABLE, UPDATE_VARIABLE
from paceline.workflow.loading import config_paths, load_config, plan_project
from paceline.workflow.lock import Lock
from paceline.workflow.retries import needs_another_try

NETWORK_STAGES = ("download", "build", "environment")
DEVICE_STAGES = ("compile", *MEASURED_STAGES)
# On a cluster, each group waits in the queue once.
GROUPS = {"compile": "prepare", "verify": "prepare", "time": "heat", "profile": "heat"}
Function = TypeVar("Function", bound=Callable[..., Any])


class Graph:
    """The plan, in Snakemake's terms. A job's one wildcard, `job`, is its slug and digest."""

    def __init__(self, workflow: Any, settings: dict[str, Any]) -> None:
        self._workflow, self._has_begun = workflow, False
        try:
            if workflow.remote_exec and tickets.VARIABLE in os.environ:
                self._ticket = tickets.load(Path(os.environ[tickets.VARIABLE]))
            else:
                self._plan(settings)
        except (PacelineError, OSError) as error:
            # Under `module` no hook runs, so nothing would take the mark away again.
            is_ours = workflow.is_main_process and workflow.modifier.is_main_snakefile()
            if is_ours and not workflow.output_settings.dryrun:
                set_unfinished(f"the last run was refused: {error}")
            sys.exit(f"paceline: {error}")
        jobs = self._ticket.jobs.values()
        self.outcomes = list(map(outcome_file, jobs))
        self.fetched = [outcome_file(job) for job in jobs if job.stage in NETWORK_STAGES]

    def needs(self, stage: str) -> Callable[[Any], list[str]]:
        def paths(wildcards: Any) -> list[str]:
            self._begin()
            artifact = self._artifact(stage, wildcards)
            if self._workflow.is_main_process and self._is_stale(artifact):
                self._force(artifact.outcome_path)
            needs = list(artifact.job.needs.values())
            if stage == "profile" and self._is_on_cluster:
                # In one allocation, after the heat and never beside it.
                needs.append(self._heats[_seats(artifact.job)])
            return list(map(outcome_file, needs))

        return _signed(paths)

    def outcomes_to_compare(self, wildcards: Any) -> list[str]:
        if files.RESULT.exists() and not files.is_of(self.project):
            self._force(files.RESULT)
        return self.outcomes

    def threads(self, stage: str) -> Callable[[Any], int]:
        """Every job takes a core, so a heat that takes them all runs alone."""

        def count(wildcards: Any) -> int:
            is_here = not (self._is_on_cluster or self._workflow.dryrun)
            if stage in resources.HEAT_STAGES and is_here:
                return int(self._workflow.cores)
            return self._ticket.jobs[stage, wildcards.job].threads

        return _signed(count)

    def resources(self, stage: str) -> dict[str, Callable[[Any, int], int | str | None]]:
        def getter(name: str) -> Callable[[Any, int], int | str | None]:
            jobs = self._ticket.jobs
            return lambda wildcards, attempt: resources.resource(
                name, jobs[stage, wildcards.job], attempt
            )

        names = self._ticket.resource_names if stage in DEVICE_STAGES else resources.OF_EVERY_JOB
        return {name: _signed(getter(name)) for name in names}

    def group(self, stage: str) -> Callable[[Any], str | None]:
        """A group asks for the sum of its parallel jobs, so a compile takes in one shape only."""
        return _signed(
            lambda wildcards: (
                GROUPS[stage] if stage != "verify" or wildcards.job in self._first_shapes else None
            )
        )

    def job(self, stage: str) -> Callable[[Any, int], tuple[str, bytes]]:
        def call(wildcards: Any, threads: int) -> tuple[str, bytes]:
            afresh = (stage, wildcards.job) in self._ticket.afresh
            return self._call(
                "workflow.runner:run_job", self._artifact(stage, wildcards), threads, afresh
            )

        return _signed(call)

    def step(self, function: str) -> Callable[[Any, int], tuple[str, bytes]]:
        """A call for a rule that covers the whole run."""
        # Snakemake stores and compares params, but not those that depend on `threads`.
        return lambda wildcards, threads: self._call(f"report.steps:{function}", self.project)

    def _plan(self, settings: dict[str, Any]) -> None:
        workflow = self._workflow
        # Under `module`, the config files are the importer's.
        is_ours = workflow.modifier.is_main_snakefile()
        paths = config_paths(map(Path, workflow.overwrite_configfiles if is_ours else []), settings)
        # Before they are read, so that an edit in between makes the result stale.
        digests = {_in_project(path): Fingerprints().now(path) for path in paths}
        config = load_config(paths, settings)
        lock = Lock(update=workflow.is_main_process and UPDATE_VARIABLE in os.environ)
        writes = workflow.is_main_process and not workflow.output_settings.dryrun
        self.project = plan_project(config, lock, writes, digests)
        for note in lock.notes:
            print(note, file=sys.stderr)
        names = resources.resource_names(config)
        self._ticket = tickets.Ticket(self.project.store, self.project.plan.jobs, names)
        self.hooks = Hooks(workflow, self.project)

    def _begin(self) -> None:
        """The executor and the forced rules are known only once the graph is being built."""
        workflow = self._workflow
        if self._has_begun or not workflow.is_main_process:
            return
        self._has_begun = True
        forced = set(workflow.dag_settings.forcerun)
        if workflow.dag_settings.forcetargets:
            forced.update(workflow.dag_settings.targets)
        if REMEASURE_VARIABLE in os.environ:
            forced.update(resources.HEAT_STAGES)
        afresh = frozenset(
            key
            for key, path in zip(self._ticket.jobs, self.outcomes, strict=True)
            if workflow.dag_settings.forceall or key[0] in forced or path in forced
        )
        self._ticket = dataclasses.replace(self._ticket, afresh=afresh)
        if self._is_on_cluster or workflow.dryrun:
            # Or every job's threads would be cut to this machine's cores.
            workflow.register_resource("_cores", sys.maxsize)
        if self._is_on_cluster:
            os.environ[tickets.VARIABLE] = str(self._ticket.save())
            workflow.register_envvars(tickets.VARIABLE)

    @property
    def _is_on_cluster(self) -> bool:
        return bool(self._workflow.remote_exec or not self._workflow.local_exec)

    @functools.cached_property
    def _heats(self) -> dict[tuple[str, ...], Any]:
        return {_seats(job): job for job in self._ticket.jobs.values() if job.stage == "time"}

    @functools.cached_property
    def _first_shapes(self) -> set[str]:
        jobs = (job for job in reversed(self._ticket.jobs.values()) if job.stage == "verify")
        return set({job.needs["compile"].name: job.name for job in jobs}.values())

    def _artifact(self, stage: str, wildcards: Any) -> Artifact[Any]:
        return self._ticket.store.artifact(self._ticket.jobs[stage, wildcards.job])

    def _is_stale(self, artifact: Artifact[Any]) -> bool:
        job = artifact.job
        return artifact.outcome_path.exists() and (
            (job.stage, job.name) in self._ticket.afresh
            or needs_another_try(artifact, self.hooks.required, self._runs_here)
        )

    @property
    def _runs_here(self) -> bool:
        """A dry run hides its executor, but only a cluster's run counts `--jobs`."""
        workflow = self._workflow
        return not (self._is_on_cluster or (workflow.dryrun and workflow.resource_settings.nodes))

    def _force(self, output: Path) -> None:
        """As --forcerun would. Input functions can, since they run before any job is judged."""
        self._workflow.dag.forcefiles.add(str(output))

    def _call(self, function: str, *arguments: object) -> tuple[str, bytes]:
        """For scripts/job.py, which must find this very package before it can unpickle."""
        call = b"" if self._workflow.dryrun else pickle.dumps((f"paceline.{function}", arguments))
        return str(PACKAGE.parent), call


def _signed(function: Function) -> Function:
    """Snakemake asks for a function's signature several times for each job."""
    vars(function)["__signature__"] = inspect.signature(function)
    return function


def _in_project(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _seats(meeting: Any) -> tuple[str, ...]:
    return tuple(job.name for job in meeting.needs.values())
