"""The records that pass between the host and a worker, as lines of JSON."""

from __future__ import annotations

from typing import Any, Protocol, TypedDict

from paceline.plugins.records import Compiled, DeviceSettings, GraphInfo, Identity
from paceline.plugins.scenario import SINGLE

# It tells a worker where its plug-ins are, as JSON.
PLUGINS_VARIABLE = "PACELINE_PLUGINS"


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
        scenario: str = SINGLE,
        options: dict[str, Any] | None = None,
    ) -> Identity:
        """Load a model as it is, with its inputs. A trace folder turns the profiler on.

        The scenario, with its options, decides what each later call does.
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
