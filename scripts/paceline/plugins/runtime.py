"""The protocol of a runtime plug-in."""

from __future__ import annotations

import functools
import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, NamedTuple

from paceline.plugins.options import Option
from paceline.plugins.records import Compiled, DeviceSettings, GraphInfo, Identity, Refusal

ON_LAVAPIPE = "**a software driver**"


class Target(NamedTuple):
    """Something that a runtime can compile for, such as `cpu` or `tensorrt`."""

    precisions: tuple[str, ...]
    # What it runs on, if that is not its own name. Devices on the same hardware are ranked.
    hardware: str = ""
    # With `fixed` it is compiled for each shape. With `fixed if possible`, only a decoder is not.
    shapes: Literal["dynamic", "fixed if possible", "fixed"] = "dynamic"
    # The requirement that a branch needs for it, if the default packages lack this target.
    build: str = ""
    # The maker of that build, if it is published on a site of their own and not on the usual index.
    publisher: str = ""
    # For the docs' table: what its compile keeps, and on what it has run. Empty means on nothing.
    keeps: str = ""
    has_run: str = ""
    # A branch that brings no build of the runtime gets this one.
    default_build: str = ""

    @property
    def how_to_get(self) -> str:
        if self.publisher:
            wheel = f"{self.publisher}'s own {self.build} wheel"
            return f"give the branch the URL of {wheel}, or a `python`"
        return f'give the branch `pip: ["{self.build}"]`'


class Session(ABC):
    """A loaded model. Its tensors are the runtime's own, and lie on its device."""

    @abstractmethod
    def run(self, feeds: dict[str, Any]) -> dict[str, Any]:
        """Run one inference, and return its outputs by name once the device has finished.

        The outputs can be the next run's inputs, but may be overwritten after that.
        """

    @abstractmethod
    def identity(self) -> Identity:
        """Say what the runtime really took. A cell fails if that is not what was asked for."""

    def put(self, array: Any) -> Any:
        """Copy an input to the device."""
        return array

    def get(self, tensor: Any) -> Any:
        """Copy an output to the host, as a NumPy array."""
        return tensor

    def keep(self, tensor: Any) -> Any:
        """Return the output in a form that no later run overwrites."""
        return tensor

    def prepare(self, feeds: dict[str, Any]) -> Callable[[], object]:
        """Return the call that is timed: `run` on these feeds, with all set up beforehand."""
        return functools.partial(self.run, feeds)

    def bind(self, feeds: dict[str, Any]) -> Callable[[], Mapping[str, Any]]:
        """Like `prepare`, but for a single call whose outputs are needed."""
        return functools.partial(self.run, feeds)

    def client(self) -> Session:
        """Return a session on the same loaded model, for this thread to use beside others."""
        return self

    def unseen(self, inputs: dict[str, Any]) -> dict[str, Any] | None:
        """Return inputs that no cache of results has seen, or None to have the arrays shifted."""
        return None

    def end_trace(self) -> str:
        """Stop the profiler, and return the path of a trace that `paceline trace` can read."""
        raise Refusal("the runtime declares `has_profiler`, but its session has no `end_trace`")

    def processes(self) -> list[int]:
        """List any other processes that hold the model. Only their memory then counts."""
        return []

    def device_memory(self) -> int | None:
        """Return the bytes that it holds on its card. It is asked if the driver does not tell."""
        return None


class Runtime(ABC):
    """A runtime needs `name`, `module`, `packages`, `targets`, `compile` and `load`.

    The host reads the declarations, and does not have the runtime installed. So import the runtime
    only inside `compile`, `load` and `seed`, which a worker calls in the branch's environment.
    """

    name: str
    # The top-level module that a branch's own `python` must have.
    module: str
    # The requirements of its default environment, or a file that lists them.
    packages: Sequence[str] | Path
    targets: Mapping[str, Target]
    options: Mapping[str, Option] = {}

    # Patterns for the names of its own packages, which a branch's `pip` keeps out of other
    # runtimes' environments. Packages that match the same pattern replace each other.
    builds: Sequence[str] = ()
    # Modules that are blocked before it is imported, such as those that send telemetry.
    blocked_modules: Sequence[str] = ()
    # It reads this one of a kind's `formats`. `pt2`, a torch.export program, lends it the host's
    # torch. A `callable` runs in the environment of its own code, with `packages` beside that.
    model_format: str = "onnx"
    default_opset: int = 18
    # The defaults of options that differ for a ready graph, which must run as it was saved.
    ready_graph_options: Mapping[str, Any] = {}
    # The options that turn its graph optimisation off, to see whether a wrong answer goes away.
    unoptimised_options: Mapping[str, Any] = {}
    # Further names for `paceline run --engines`, each with the options that it stands for.
    aliases: Mapping[str, Mapping[str, Any]] = {}
    # It can run a decoder, whose cache grows by one token with each call.
    decodes: bool = False
    # It trains in these precisions. It is then given the format `module`, and loads a Training.
    trains: Sequence[str] = ()
    has_profiler: bool = False
    # On a card, its operators' times are already the card's, so its traces need no kernels.
    counts_device_time: bool = False
    # It may leave nodes to another provider, and its traces name the provider of each.
    falls_back: bool = False
    # Its model runs in a server, so `load` returns an Engine. It takes only models that generate.
    serves: bool = False
    # Without this, a device's `threads` only reserve cores, and its `precision` only sets limits.
    applies_settings: bool = True
    default_precision: str = "fp32"
    # These conda-forge packages give its `program` to a branch that brings none.
    conda: Sequence[str] = ()
    # With this, a branch's `git` is built into programs and not a wheel, by default like so.
    build_command: str = ""

    @abstractmethod
    def compile(self, device: DeviceSettings, graph: GraphInfo, folder: Path) -> Compiled:
        """Write all that `load` needs into the folder, which is then moved and cached."""

    @abstractmethod
    def load(
        self,
        device: DeviceSettings,
        model: str,
        inputs: dict[str, Any],
        trace_folder: str | None,
    ) -> Session:
        """Open the compiled file without changing it. A trace folder turns the profiler on."""

    def load_shipped(
        self, device: DeviceSettings, model: str, inputs: dict[str, Any], is_fixed: bool
    ) -> Session:
        """Open the file that a user would ship, as they would. `load_time` is this call's time.

        `is_fixed` says that the cell was compiled for the shape of these inputs alone.
        """
        return self.load(device, model, inputs, None)

    def preload(self) -> None:
        """Import the runtime, so that a cold start times the model's load and not the import."""
        importlib.import_module(self.module)

    def program(self, device: DeviceSettings) -> str:
        """Name the executable that it starts, which a branch's `conda`, `git` or `setup` gives."""
        return ""

    def variables(self, device: DeviceSettings) -> dict[str, str]:
        """Return the environment variables that its workers start with. `setup` comes on top."""
        return {}

    def cores_for_clients(self, device: DeviceSettings, clients: int) -> int | None:
        """Return the cores that so many threads keep busy, or None if they cannot share a model."""
        return None

    def seed(self) -> None:  # noqa: B027
        """Make the random operators of the models that are loaded later draw the same numbers."""

    def hardware(self, device: DeviceSettings) -> str:
        """Name the kind of hardware that the device runs on."""
        return self.targets[device["target"]].hardware or device["target"]

    def profiles(self, device: DeviceSettings) -> bool:
        """Say whether its sessions on this device have `end_trace`."""
        return self.has_profiler

    def find_card(self, target: str) -> str:
        """Describe this machine's card for `paceline devices`, or raise Absent."""
        from paceline.plugins import cards

        return cards.describe(self.targets[target].hardware or target)

    def limits_here(self, cpu_features: Collection[str]) -> tuple[list[str], str]:
        """Return the precisions that it lacks on this machine, and a note for the user."""
        return [], ""

    def option_problems(self, device: DeviceSettings) -> Iterable[tuple[str, str]]:
        """Yield each option that has the right type but is still wrong, with the cause."""
        return ()

    def unused_options(self, device: DeviceSettings) -> dict[str, str]:
        """Return a warning for each option that would have no effect if the user gave it."""
        return {}

    def extra_requirements(self, pins: Sequence[str]) -> Sequence[str]:
        """Return the requirements that these resolved versions have, but do not state."""
        return ()

    def script(self, device: DeviceSettings) -> str:
        """Return Python that uses only NumPy and the runtime, for the `run.py` of a bug report.

        It sets `VERSION`, and defines `load(path)`, which returns a function from a dict of
        inputs to a dict of outputs. Without it, `run.py` goes through this plug-in.
        """
        return ""

    def benchmark_columns(self, device: DeviceSettings, is_fused: bool) -> dict[str, str]:
        """Return its own values for the columns of `paceline export`."""
        return {}


class RuntimeWithAdapter(Runtime):
    """A runtime whose `compile` and `load` are in a module that imports the runtime at its top."""

    @abstractmethod
    def adapter(self) -> ModuleType:
        """Import that module with an import statement, which the digests can follow."""

    def preload(self) -> None:
        self.adapter()

    def compile(self, device: DeviceSettings, graph: GraphInfo, folder: Path) -> Compiled:
        return self.adapter().compile(device, graph, folder)

    def load(
        self, device: DeviceSettings, model: str, inputs: dict[str, Any], trace_folder: str | None
    ) -> Session:
        return self.adapter().load(device, model, inputs, trace_folder)
