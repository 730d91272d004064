"""What each stage is told to make.

Every field enters the job's digest, except those made with `incidental`: they say where things
are or how long to wait, and do not change the product.
"""

from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

from paceline.worker.protocol import DeviceSettings

Spec = TypeVar("Spec")


def incidental(default: Any) -> Any:
    return field(default=default, compare=False)


@dataclass(frozen=True)
class Source:
    """A model's files, pinned."""

    kind: Literal["hub", "folder", "graph"]
    version: str  # a Hub commit, or a digest of the local files
    files: tuple[str, ...] = incidental(())
    location: str = incidental("")
    size_bytes: int = incidental(0)
    trust_remote_code: bool = False


@dataclass(frozen=True)
class Build:
    commit: str
    command: str | None
    wheel: str
    tools: tuple[str, ...]
    platform: str
    url: str = incidental("")


@dataclass(frozen=True)
class Environment:
    purpose: str  # a runtime, or the exporter
    platform: str
    packages: tuple[str, ...] = ()
    local_digests: tuple[str, ...] = ()  # of local packages, or of an own interpreter's runtime
    borrowed: tuple[str, ...] = ()  # taken from the host, being too large to install twice
    is_own: bool = False
    python: str = incidental("")
    local_packages: tuple[str, ...] = incidental(())
    as_written: str = incidental("")  # the branch's requirements, with their credentials
    wheel_needs: tuple[str, ...] = incidental(())  # locked after a git build first showed them


@dataclass(frozen=True)
class Export:
    opset: int | None
    task: str | None = None
    inputs: tuple[str, ...] | None = None
    exporter: str | None = None
    attention: str | None = None
    packages: tuple[str, ...] = ()


@dataclass(frozen=True)
class Inputs:
    shape: dict[str, int]
    task: str | None = None
    names: tuple[str, ...] | None = None
    packages: tuple[str, ...] = ()


@dataclass(frozen=True)
class Run:
    """Work for a worker: a compile, a reference run, a verification or a profile."""

    device: DeviceSettings
    hardware: str
    timeout_s: float = incidental(0.0)


@dataclass(frozen=True)
class Heat:
    threshold: float
    budget_s: float
    confidence: float
    timeout_s: float = incidental(0.0)
    # Incidental, so that a new branch does not time the old ones again; see docs/method.md.
    comparisons: int = incidental(1)


@dataclass(frozen=True, eq=False)
class Job(Generic[Spec]):
    stage: str
    name: str
    digest: str
    spec: Spec
    needs: dict[str, "Job[Any]"]
    # Needs whose failure the stage works around.
    tolerates: frozenset[str] = frozenset()
    # Why it cannot be made, where that showed before any job ran.
    problem: str = ""
    threads: int = 1
    weights_bytes: int = 0
