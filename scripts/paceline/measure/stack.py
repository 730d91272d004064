"""The interpreter and variables that a cell's workers start with."""

from dataclasses import dataclass, field

from paceline.branches.environment import interpreter
from paceline.commands import variables_set_by
from paceline.measure.process import Worker
from paceline.plan.jobs import Run
from paceline.records import CompileFacts
from paceline.store import Artifact


@dataclass(frozen=True)
class Stack:
    python: str
    variables: dict[str, str] = field(default_factory=dict)

    def start(self, timeout_s: float) -> Worker:
        return Worker(self.python, timeout_s, self.variables)


def stack_of(job: Artifact[Run]) -> Stack:
    """Of a job that needs an environment: a compile or a reference."""
    environment = job.need("environment")
    setup = (*environment.spec.setup, *job.spec.setup)
    return Stack(interpreter(environment), variables_set_by(setup))


def compiled_file(compiled: Artifact[Run]) -> str:
    return str(compiled.folder / compiled.facts(CompileFacts).file)
