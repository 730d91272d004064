"""The interpreter and variables that a cell's workers start with."""

import json
import os
from dataclasses import dataclass, field
from typing import Any

from paceline.measure.process import Worker
from paceline.plan.jobs import Environment, Run
from paceline.plugins import Scenario
from paceline.prepare.branches.environment import VENV, interpreter, packages_in
from paceline.store.artifacts import Artifact
from paceline.store.records import CompileFacts
from paceline.support.commands import variables_set_by
from paceline.worker.protocol import PACKAGES_VARIABLE, PLUGINS_VARIABLE


@dataclass(frozen=True)
class Stack:
    python: str
    variables: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, environment: Artifact[Any]) -> "Stack":
        """Give an environment as it is, with only the built-in plug-ins."""
        return cls(interpreter(environment), variables_set_by(environment.spec.setup))

    def start(self, timeout_s: float) -> Worker:
        return Worker(self.python, timeout_s, self.variables)


def stack_of(job: Artifact[Run], timed: Artifact[Run] | None = None) -> Stack:
    """Build the stack for a compile or reference job, with the scenario of `timed` if given."""
    environment = job.need("environment", Environment)
    plugins = (timed or job).job.plugins
    runtime = plugins.runtimes[job.spec.device["runtime"]]
    variables = runtime.variables(job.spec.device)
    variables = variables | variables_set_by((*environment.spec.setup, *job.spec.setup))
    sources = list(
        dict.fromkeys(plugins.source_of[p] for p in (runtime, scenario_of(timed or job)))
    )
    roles = [role for role in timed.job.needs if role.endswith("packages")] if timed else []
    if timed and roles:
        folders = (str(packages_in(timed.need(role).folder / VENV)) for role in roles)
        variables[PACKAGES_VARIABLE] = os.pathsep.join(folders)
    return Stack(interpreter(environment), variables | {PLUGINS_VARIABLE: json.dumps(sources)})


def scenario_of(job: Artifact[Run]) -> Scenario:
    return job.job.plugins.scenarios[job.spec.scenario]


def runs_callable(job: Artifact[Run]) -> bool:
    return bool(job.job.device and job.job.device.takes_callables)


def compiled_file(compiled: Artifact[Run]) -> str:
    return str(compiled.folder / compiled.facts(CompileFacts).file)
