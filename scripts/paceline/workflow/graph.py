"""What the Snakefile and its rules ask of the plan."""

import atexit
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from paceline.errors import PacelineError
from paceline.measure.machine import allowed_cpus
from paceline.plan.digests import PACKAGE
from paceline.plan.validation import ConfigError
from paceline.report import files
from paceline.store import Artifact
from paceline.workflow.launch import REMEASURE_VARIABLE, UPDATE_VARIABLE
from paceline.workflow.loading import load_config, plan_project
from paceline.workflow.lock import Lock
from paceline.workflow.pinning import lock_wheel_needs

# Megabytes for a job, as a base and a multiple of the model's weights.
MEMORY = {
    "download": (500, 0),
    "build": (8000, 0),
    "environment": (1000, 0),
    "export": (1500, 6),
    "inputs": (1500, 2),
    "compile": (1000, 5),
    "reference": (1000, 3),
    "verify": (1000, 3),
    "time": (1000, 6),
    "profile": (2000, 6),
}


class Graph:
    """The plan, in Snakemake's terms. A job's one wildcard, `job`, is its slug and digest."""

    def __init__(self, workflow: Any, settings: dict[str, Any]) -> None:
        self._workflow = workflow
        try:
            config = load_config(map(Path, workflow.overwrite_configfiles), settings)
            lock = Lock(update=workflow.is_main_process and UPDATE_VARIABLE in os.environ)
            writes = workflow.is_main_process and not workflow.output_settings.dryrun
            self.project = plan_project(config, lock, save=writes)
        except (PacelineError, OSError) as error:
            sys.exit(f"paceline: {error}")
        for note in lock.notes:
            print(note, file=sys.stderr)
        plan, store = self.project.plan, self.project.store
        self._artifacts = {key: store.artifact(job) for key, job in plan.jobs.items()}
        self.outcomes = [str(artifact.outcome_path) for artifact in self._artifacts.values()]
        atexit.register(self._show_unchanged_results)

    def needs(self, stage: str) -> Callable[[Any], dict[str, str]]:
        def paths(wildcards: Any) -> dict[str, str]:
            artifact = self._artifact(stage, wildcards)
            if self._workflow.is_main_process and self._is_stale(artifact):
                self._force(artifact.outcome_path)
            needs = {role: artifact.need(role) for role in artifact.job.needs}
            return {f"{n.job.stage}_{role}": str(n.outcome_path) for role, n in needs.items()}

        return paths

    def outcomes_to_compare(self, wildcards: Any) -> list[str]:
        if files.RESULT.exists() and files.plan_digest() != self.project.plan.digest:
            self._force(files.RESULT)
        return self.outcomes

    def threads(self, stage: str) -> Callable[[Any], int]:
        return lambda wildcards: self._artifact(stage, wildcards).job.threads

    def whole_machine(self, stage: str) -> Callable[[Any], int]:
        """Every job takes a core, so one that takes them all runs alone."""
        on_a_node = self.threads(stage)
        workflow = self._workflow
        return lambda wildcards: workflow.cores if workflow.local_exec else on_a_node(wildcards)

    def memory(self, stage: str) -> Callable[[Any], int]:
        base, multiple = MEMORY[stage]
        return lambda wildcards: (
            base + multiple * (self._artifact(stage, wildcards).job.weights_bytes >> 20)
        )

    def job(self, stage: str) -> Callable[[Any, int], tuple[str, bytes]]:
        def call(wildcards: Any, threads: int) -> tuple[str, bytes]:
            artifact = self._artifact(stage, wildcards)
            asked = self._workflow.dag_settings
            is_named = stage in asked.forcerun or str(artifact.outcome_path) in asked.forcerun
            afresh = asked.forceall or is_named or self._is_remeasured(artifact)
            return _call("workflow.runner:run_job", artifact, threads, afresh)

        return call

    def step(self, function: str) -> Callable[[Any, int], tuple[str, bytes]]:
        """A call for a rule that covers the whole run."""
        # Snakemake stores and compares params, but not those that depend on `threads`.
        return lambda wildcards, threads: _call(f"report.steps:{function}", self.project)

    def start(self) -> None:
        if self._workflow.local_exec:
            self._require_cores()
        # An interrupted run must not leave an older run's tables to be taken for its own.
        if any(str(files.RESULT) in job.output for job in self._workflow.dag.needrun_jobs()):
            files.remove_all()

    def finish(self) -> None:
        lock_wheel_needs(self.project)
        if self._wants_report():
            print(files.TERMINAL.read_text(encoding="utf-8"), flush=True)
        failed = [a for a in self._fresh_artifacts() if not (a.ok and a.outcome.complete)]
        if any(artifact.outcome_path.exists() for artifact in failed):
            sys.exit(1)

    def salvage(self) -> None:
        """A job that was killed from outside holds back the report's rules, but not the report."""
        if not self._wants_report():
            return
        if not files.TERMINAL.exists():
            from paceline.report import steps

            steps.compare(self.project)
            steps.report(self.project)
        print(files.TERMINAL.read_text(encoding="utf-8"), flush=True)

    def _artifact(self, stage: str, wildcards: Any) -> Artifact[Any]:
        return self._artifacts[stage, wildcards.job]

    def _fresh_artifacts(self) -> list[Artifact[Any]]:
        wanted = {str(path) for job in self._workflow.dag.jobs for path in job.output}
        known = (a for a in self._artifacts.values() if str(a.outcome_path) in wanted)
        return [self.project.store.artifact(artifact.job) for artifact in known]

    def _is_stale(self, artifact: Artifact[Any]) -> bool:
        """Whether its outcome exists, but stands for a failure or a damaged product."""
        return artifact.outcome_path.exists() and (
            self._is_remeasured(artifact)
            or not (artifact.ok and artifact.outcome.complete and artifact.looks_whole())
        )

    def _is_remeasured(self, artifact: Artifact[Any]) -> bool:
        return REMEASURE_VARIABLE in os.environ and artifact.job.stage in ("time", "profile")

    def _force(self, output: Path) -> None:
        """As --forcerun would. It works from an input function: those run before any job is judged."""
        self._workflow.dag.forcefiles.add(str(output))

    def _wants_report(self) -> bool:
        return any(str(files.TERMINAL) in job.output for job in self._workflow.dag.jobs)

    def _show_unchanged_results(self) -> None:
        """Snakemake calls no hook when there is nothing to do."""
        workflow = self._workflow
        if (
            workflow.scheduler
            and not (workflow.dryrun or len(workflow.dag))
            and self._wants_report()
        ):
            print(files.TERMINAL.read_text(encoding="utf-8"))

    def _require_cores(self) -> None:
        """Snakemake would quietly give the job fewer threads than its label says."""
        limits = {"this machine has": len(allowed_cpus()), "--cores is": self._workflow.cores}
        problems = [
            f"devices[{index}].threads: `{device.name}` needs {device.threads} threads, but "
            f"{what} {limit}; give the run more cores, or lower `threads`"
            for index, device in enumerate(self.project.plan.config.devices)
            for what, limit in limits.items()
            if device.threads > limit
        ]
        if problems:
            sys.exit(f"paceline: {ConfigError(problems)}")


def _call(function: str, *arguments: object) -> tuple[str, bytes]:
    """For scripts/job.py, which must find this very package before it can unpickle."""
    return str(PACKAGE.parent), pickle.dumps((f"paceline.{function}", arguments))
