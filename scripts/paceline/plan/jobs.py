"""What each stage is told to make. plugins/requests.py has the specs that a kind of model sees."""

import functools
from dataclasses import dataclass, field
from typing import Annotated, Any, Generic, TypeVar

from pydantic import GetPydanticSchema

from paceline.config.devices import Device
from paceline.plugins.loading import Plugins, built_in
from paceline.plugins.records import DeviceSettings
from paceline.plugins.requests import Export, Inputs, Source, UserFile, incidental
from paceline.plugins.scenario import SINGLE

Spec = TypeVar("Spec", covariant=True)
# To show that a gate is within its margin, a heat may go on for this many budgets more, or for
# this long if that is more.
OVERRUN_BUDGETS, LEAST_OVERRUN_S = 2, 60.0
USUAL_SOAK_S = 10.0
# If one of their metrics gates, cold starts may take this share of the budget, on top of it.
GATED_STARTS_SHARE = 0.5
# These needs of a verify job only help to explain a wrong answer, so they are in no digest.
BASELINE_ENVIRONMENT, BASELINE_EXPORT = ADVISORY_ROLES = ("peer environment", "peer export")
# Each role of a weights job starts with one of these.
WEIGHED_SIDES = ("baseline", "branch")


def role_at(role: str, shape: int) -> str:
    """Name a need of a cell that mixes shapes. The first shape's needs have the plain names."""
    return f"{role} {shape}" if shape else role


@dataclass(frozen=True)
class Build:
    commit: str
    command: str | None
    wheel: str
    tools: tuple[str, ...]
    platform: str
    setup: tuple[str, ...] = ()
    url: str = incidental("")
    # This digests what `setup` produces, and the scripts that the command calls.
    effect: str = ""
    # If it builds a server's programs and not a wheel, it leaves them in this folder.
    programs: str = ""


@dataclass(frozen=True)
class Programs:
    """A server's executables: conda packages, a build that the job needs, or an installation."""

    platform: str
    # The packages or the build must have this one.
    needed: str = ""
    conda: tuple[str, ...] = ()
    local_digest: str = ""


@dataclass(frozen=True)
class Environment:
    purpose: str  # a runtime, a scenario, the exporter, or a branch's own code
    platform: str
    packages: tuple[str, ...] = ()
    local_digests: tuple[str, ...] = ()  # These digest local packages or the runtime of `python`.
    borrowed: tuple[str, ...] = ()  # The host lends these, as they are too large to install twice.
    is_own: bool = False
    setup: tuple[str, ...] = ()
    python: str = incidental("")
    local_packages: tuple[str, ...] = incidental(())
    as_written: str = incidental("")  # These are the branch's requirements, with credentials.
    wheel_needs: tuple[str, ...] = incidental(())  # The first git build adds these to the lock.
    # These three are copied from the runtime's plug-in.
    module: str = ""
    blocked_modules: tuple[str, ...] = ()
    builds: tuple[str, ...] = ()
    # These are never installed, even if a package needs them.
    excluded: tuple[str, ...] = ()
    # This names the variables that `setup` sets, and digests them and the files that they name.
    effect: str = ""
    # A commit allows only these versions. They are read back once the packages are installed.
    allowed: tuple[str, ...] = ()
    pinned_in: str = incidental("")  # This file may name the indexes of its packages.
    # Factories run in a copy of this tree, in this folder of it.
    tree: str = incidental("")
    project: str = ""


@dataclass(frozen=True)
class Weights:
    """A comparison of two models' weights. Its needs say which, and on what inputs."""


@dataclass(frozen=True)
class Run:
    """Work for a worker. Its hardware is known only once it runs, and names the output folder."""

    # pydantic cannot check a TypedDict of Python 3.11.
    device: Annotated[DeviceSettings, GetPydanticSchema(lambda _, handler: handler(dict))]
    site: tuple[str | None, ...] = ()
    setup: tuple[str, ...] = ()
    scenario: str = SINGLE
    timeout_s: float = incidental(0.0)
    # This digests the workers' variables and libraries, and the files that their options name.
    surroundings: str = ""
    # If `setup` failed on the planner's machine, this is all that it showed there.
    unseen_setup: str | None = incidental(None)
    scenario_options: dict[str, Any] = field(default_factory=dict)
    # This digests the plug-in that the job adds. The digests of its needs cover the others.
    plugin_code: str = ""
    # For each cell that shares a verify job: its `tolerance`, or 0 if none, and its `may_differ`.
    held_to: list[tuple[float, bool]] = field(default_factory=list, compare=False)


@dataclass(frozen=True)
class Corpus:
    """Texts to tokenise, and to find the PyTorch model's loss on."""

    max_length: int
    packages: tuple[str, ...]
    file: UserFile | None = None
    # A ready file has no PyTorch model, and is run on this instead.
    engine: Run | None = None


@dataclass(frozen=True)
class Records:
    """A labelled file to tokenise. With a `task`, PyTorch answers it too."""

    file: UserFile
    texts: tuple[str, ...]
    label: str
    sequence: int
    task: str
    pooling: str
    packages: tuple[str, ...]
    # The user's own metrics are read with the result, which is stale once they are edited.
    metric_files: tuple[UserFile, ...] = ()


@dataclass(frozen=True)
class Heat:
    threshold: float
    # This is not in the digest, so that a larger budget adds process pairs to the same heat.
    budget_s: float = field(compare=False)
    confidence: float
    timeout_s: float = incidental(0.0)
    # This is not in the digest, so a new branch does not retime old ones.
    comparisons: int = incidental(1)
    slices: bool = True
    is_ranking: bool = False
    # These sides take their own figures from another heat.
    timed_elsewhere: tuple[int, ...] = incidental(())
    # These are the config's gates, and a digest of their metrics, which decide when the heat stops.
    gates: dict[str, float] = field(default_factory=dict)
    plugin_code: str = ""
    has_gated_starts: bool = incidental(False)
    margin: float | None = None
    default_gates: tuple[str, ...] = ()
    # This is not in the digest either: a longer one runs only the soak test again.
    soak_s: float = incidental(0.0)

    def is_gate(self, metric: str) -> bool:
        return metric in self.gates or metric in self.default_gates

    @property
    def overrun_s(self) -> float:
        return max(OVERRUN_BUDGETS * self.budget_s, LEAST_OVERRUN_S)

    @property
    def stretch(self) -> float:
        """Return the seconds that it may take for each second of its budget."""
        return 1 + GATED_STARTS_SHARE * self.has_gated_starts


@dataclass(frozen=True)
class Extension:
    """All heats on one piece of hardware share `budget_s`, and none gets more than `most_s`."""

    budget_s: float
    most_s: float


@dataclass(frozen=True)
class Unresolved:
    """A request that could not be pinned. Its job fails at once."""

    request: str


AnySpec = (
    (Source | Build | Environment | Export | Inputs | Corpus | Weights | Run | Heat | Extension)
    | Programs
    | Records
    | Unresolved
)


@dataclass(frozen=True, eq=False)
class Job(Generic[Spec]):
    stage: str
    name: str
    digest: str
    spec: Spec
    needs: dict[str, "Job[AnySpec]"]
    # The job still runs if the needs in these roles fail.
    tolerates: frozenset[str] = frozenset()
    # This says why the job cannot succeed, if planning has already found that out.
    problem: str = ""
    weights_bytes: int = 0
    # A job has a device to run on only if its product depends on the hardware.
    device: Device | None = None
    # On a cluster, the jobs of a group wait in the queue once, and a job may wait for another.
    group: str = ""
    after: "Job[Heat] | None" = None
    # Its scenario's clients keep this many cores busy, which may be more than the device's threads.
    cores: int = 1

    @property
    def threads(self) -> int:
        return max(self.cores, self.device.threads if self.device else 1)

    @property
    def plugins(self) -> Plugins:
        """A job with no device uses only built-in plug-ins."""
        return self.device.loaded if self.device else built_in()

    @functools.cached_property
    def earlier(self) -> "tuple[Job[AnySpec], ...]":
        """List all the jobs that lead up to it, each after its own needs."""
        return tuple(
            dict.fromkeys(j for need in self.needs.values() for j in (*need.earlier, need))
        )

    @property
    def stem(self) -> str:
        return self.name.removesuffix(f"-{self.digest}")
