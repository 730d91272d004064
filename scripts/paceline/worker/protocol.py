"""The records that pass between the host and a worker, as lines of JSON."""

from __future__ import annotations

from typing import Any, Protocol, TypedDict


class Refusal(Exception):
    """The runtime cannot do what was asked, and the message says why."""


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


class GraphInfo(TypedDict):
    path: str
    ir_version: int
    opset: int
    transformer: TransformerHints | None


class Compiled(TypedDict):
    file: str
    seconds: float
    warnings: list[str]


class Identity(TypedDict):
    """What the loaded runtime says of itself, as against what the config asked for."""

    runtime_version: str
    runtime_path: str
    provider: str
    threads: int


class Calls(Protocol):
    """What a worker offers. The host's proxy and the worker's service both follow it."""

    def compile(self, device: DeviceSettings, graph: GraphInfo, folder: str) -> Compiled:
        """Optimise the graph for the device, into the folder."""

    def load(
        self, device: DeviceSettings, model: str, inputs: str, trace_folder: str | None
    ) -> Identity:
        """Load a model as it is, with its inputs. A trace folder turns the profiler on."""

    def save_outputs(self, path: str) -> None:
        """Run once and store the outputs."""

    def run(self, count: int) -> list[int]:
        """Run `count` times; the nanoseconds that each took."""

    def end_trace(self) -> str:
        """Stop the profiler; the path of its trace."""

    def peak_memory(self) -> int:
        """The most bytes that this process has had resident."""
