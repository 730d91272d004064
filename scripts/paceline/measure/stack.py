"""The interpreter and variables that a cell's workers start with."""

import json
from dataclasses import dataclass, field
from typing import Any

from paceline.branches.environment import VENV, interpreter, packages_in
from paceline.measure.process import Worker
from paceline.plan.jobs import Environment, Run
from paceline.plugins import Scenario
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
    variables = variables_set_by((*environment.spec.setup, *job.spec.setup))
    plugins = (timed or job).job.plugins
    used = (plugins.runtimes[job.spec.device["runtime"]], scenario_of(timed or job))
    sources = list(dict.fromkeys(plugins.source_of[plugin] for plugin in used))
    if timed and "packages" in timed.job.needs:
        folder = packages_in(timed.need("packages").folder / VENV)
        variables = variables | {PACKAGES_VARIABLE: str(folder)}
    return Stack(interpreter(environment), variables | {PLUGINS_VARIABLE: json.dumps(sources)})


def scenario_of(job: Artifact[Run]) -> Scenario:
    return job.job.plugins.scenarios[job.spec.scenario]


def compiled_file(compiled: Artifact[Run]) -> str:
    return str(compiled.folder / compiled.facts(CompileFacts).file)
