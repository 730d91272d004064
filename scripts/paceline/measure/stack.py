"""The interpreter and variables that a cell's workers start with."""

import json
import os
import re
import shutil
from dataclasses import dataclass, field
from typing import Any

from paceline.config.packages import OWN_CODE
from paceline.measure.process import Worker
from paceline.plan.jobs import Environment, Programs, Run
from paceline.plugins import Runtime, Scenario
from paceline.prepare.branches.environment import VENV, interpreter, packages_in
from paceline.prepare.branches.programs import folder_of
from paceline.store.artifacts import Artifact
from paceline.store.records import CompileFacts
from paceline.support.commands import variables_set_by, worker_variables
from paceline.support.errors import PacelineError
from paceline.worker.protocol import PACKAGES_VARIABLE, PLUGINS_VARIABLE

# A factory may fetch its weights, or read them from the user's caches.
FOR_DOWNLOADS = re.compile(
    r"HF_\w+|TORCH_HOME|XDG_CACHE_HOME|(?i:(https?|no)_proxy)|SSL_CERT_(FILE|DIR)|\w+_CA_BUNDLE"
)


@dataclass(frozen=True)
class Stack:
    python: str
    variables: dict[str, str] = field(default_factory=dict)
    serves: bool = False

    @classmethod
    def of(cls, environment: Artifact[Any]) -> "Stack":
        """Give an environment as it is, with only the built-in plug-ins."""
        return cls(interpreter(environment), variables_set_by(environment.spec.setup))

    def start(self, timeout_s: float) -> Worker:
        return Worker(self.python, timeout_s, self.variables, self.serves)


def stack_of(job: Artifact[Run], timed: Artifact[Run] | None = None) -> Stack:
    """Build the stack for a compile or reference job, with the scenario of `timed` if given."""
    environment = job.need("environment", Environment)
    plugins = (timed or job).job.plugins
    runtime = plugins.runtimes[job.spec.device["runtime"]]
    variables = runtime.variables(job.spec.device)
    if environment.spec.purpose == OWN_CODE:
        variables = {n: v for n, v in os.environ.items() if FOR_DOWNLOADS.fullmatch(n)} | variables
    variables = variables | variables_set_by((*environment.spec.setup, *job.spec.setup))
    if runtime.serves:
        inherited = worker_variables() | variables
        for name, own in _own_folders(job).items():
            variables[name] = os.pathsep.join(filter(None, [*own, inherited.get(name)]))
    scenario = plugins.scenarios[(timed or job).spec.scenario]
    sources = list(dict.fromkeys(plugins.source_of[p] for p in (runtime, scenario)))
    roles = [role for role in timed.job.needs if role.endswith("packages")] if timed else []
    if timed and roles:
        folders = (str(packages_in(timed.need(role).folder / VENV)) for role in roles)
        variables[PACKAGES_VARIABLE] = os.pathsep.join(folders)
    variables[PLUGINS_VARIABLE] = json.dumps(sources)
    return Stack(interpreter(environment), variables, runtime.serves)


def _own_folders(job: Artifact[Run]) -> dict[str, list[str]]:
    """List the folders with the programs that the branch brings, by the variable that gets them."""
    environment, folders = job.need("environment", Environment), dict[str, list[str]](PATH=[])
    if "programs" in job.job.needs and (folder := folder_of(job.need("programs", Programs))):
        folders["PATH"].append(str(folder))
        # A build's programs look for its libraries in the checkout, which is gone.
        if "build" in job.job.needs["programs"].needs:
            folders["LD_LIBRARY_PATH"] = [str(folder)]
    spec, runtime = environment.spec, runtime_of(job)
    if runtime.conda:
        return folders
    if spec.is_own or spec.as_written or spec.local_packages or "build" in environment.job.needs:
        folders["PATH"].append(os.path.dirname(interpreter(environment)))
    name, own = runtime.program(job.spec.device), os.pathsep.join(folders["PATH"])
    # Every branch would else run the machine's own, under its own label.
    if own and name and not shutil.which(name, path=own):
        raise PacelineError(
            f"the branch's packages have no `{name}`: if the machine's own is meant, give its path"
        )
    return folders


def runtime_of(job: Artifact[Run]) -> Runtime:
    return job.job.plugins.runtimes[job.spec.device["runtime"]]


def scenario_of(job: Artifact[Run]) -> Scenario:
    return job.job.plugins.scenarios[job.spec.scenario].on(runtime_of(job))


def runs_callable(job: Artifact[Run]) -> bool:
    return bool(job.job.device and job.job.device.takes_callables)


def compiled_file(compiled: Artifact[Run]) -> str:
    return str(compiled.folder / compiled.facts(CompileFacts).file)
