"""The records that pass between the host and a worker, as lines of JSON."""

from __future__ import annotations

from typing import Any, Protocol, TypedDict

# What each inference is called in a trace. It is ONNX Runtime's name, and the others are given it.
CALL_MARK = "model_run"
# Of a decoder's graph: each `present` output is the next step's `past` input.
PAST, PRESENT = "past_key_values.", "present."
# Beside a decoder's inputs: the tokens that its decode steps are fed, one column a step.
NEXT_TOKENS = "next_tokens"
# Beside a torch program, whose own inputs and outputs have no names.
SIGNATURE = "signature.json"


class Refusal(Exception):
    """The runtime cannot do what was asked, and the message says why."""


class Absent(Refusal):
    """This machine, or this build of the runtime, lacks the device."""


class DeviceSettings(TypedDict):
    runtime: str
    target: str
    precision: str
    threads: int
    options: dict[str, Any]


class TransformerHints(TypedDict):
    """Sizes for attention fusion; 0 leaves the runtime to find them in the graph."""

    heads: int
    hidden_size: int


class _GraphChoices(TypedDict, total=False):
    # It is the user's own file.
    is_ready: bool
    # A runtime's optimised copy of it may not load again.
    is_fragile: bool


class GraphInfo(_GraphChoices):
    path: str
    ir_version: int | None
    opset: int | None
    precision: str
    transformer: TransformerHints | None
    # The arrays that it will be fed, where the compile is for one shape.
    inputs: str | None


class Compiled(TypedDict):
    file: str
    seconds: float
    warnings: list[str]


class Card(TypedDict):
    name: str
    id: str
    driver: str


class Identity(TypedDict):
    """What the loaded runtime says of itself, as against what the config asked for."""

    runtime_version: str
    runtime_path: str
    provider: str
    threads: int
    precision: str
    card: Card | None


class ThreadUse(TypedDict):
    """What the calling thread did during one call."""

    cpu_ns: int
    # How often it left the CPU without being pushed off: to sleep, to block, or to be stopped.
    switches: int
    # The CPU time of the process's other threads that may share its CPU.
    beside_ns: int


class Calls(Protocol):
    """What a worker offers. The host's proxy and the worker's service both follow it."""

    def compile(self, device: DeviceSettings, graph: GraphInfo, folder: str) -> Compiled:
        """Optimise the graph for the device, into the folder."""

    def seed(self, device: DeviceSettings) -> None:
        """Have the random operators of models that are loaded later draw the same numbers."""

    def load(
        self,
        device: DeviceSettings,
        model: str,
        inputs: str,
        trace_folder: str | None,
        phase: str = "",
    ) -> Identity:
        """Load a model as it is, with its inputs. A trace folder turns the profiler on.

        A decoder's phase is `prefill` or `decode`.
        """

    def save_outputs(self, path: str) -> None:
        """Run once, or through every decode step, and store the outputs."""

    def save_losses(self, texts: str, path: str) -> None:
        """Store a decoder's loss at each token of each text."""

    def run(self, count: int) -> list[int]:
        """Run `count` times; the nanoseconds that each took."""

    def end_trace(self) -> str:
        """Stop the profiler; the path of its trace."""

    def peak_memory(self) -> int:
        """The most bytes that this process has had resident."""

    def device_memory(self) -> int | None:
        """The bytes that this process holds on its accelerator, where that can be known."""
