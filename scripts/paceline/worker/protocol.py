"""The records that pass between the host and a worker, as lines of JSON."""

from __future__ import annotations

from typing import Any, Protocol, TypedDict

from paceline.plugins.records import Compiled, DeviceSettings, GraphInfo, Identity, Turn
from paceline.plugins.scenario import SINGLE

# This variable tells a worker where its plug-ins are, as JSON.
PLUGINS_VARIABLE = "PACELINE_PLUGINS"
# This one names the folders that hold the packages of its scenario and its profiler.
PACKAGES_VARIABLE = "PACELINE_SCENARIO_PACKAGES"


class ThreadUse(TypedDict):
    """What the calling thread did during one call."""

    cpu_ns: int
    # This counts the times it left the CPU without preemption: to sleep, block or be stopped.
    switches: int
    # This is the CPU time of the process's other threads that may share its CPU.
    beside_ns: int


class Calls(Protocol):
    """What a worker offers. The host's proxy and the worker's service both follow it."""

    def compile(self, device: DeviceSettings, graph: GraphInfo, folder: str) -> Compiled:
        """Optimise the graph for the device, into the folder."""

    def seed(self, device: DeviceSettings) -> None:
        """Seed the runtime, so that random operators in models loaded later are repeatable."""

    def load(
        self,
        device: DeviceSettings,
        model: str,
        inputs: str | list[str],
        trace_folder: str | None,
        scenario: str = SINGLE,
        options: dict[str, Any] | None = None,
    ) -> Identity:
        """Load a model as it is, with its inputs. A trace folder turns the profiler on.

        The scenario, with its options, decides what each later call does. If it mixes shapes,
        `inputs` has a file for each.
        """

    def preload(self, device: DeviceSettings) -> None:
        """Import the runtime."""

    def load_shipped(
        self,
        device: DeviceSettings,
        model: str,
        inputs: list[str],
        is_fixed: bool,
        scenario: str,
        options: dict[str, Any],
    ) -> int:
        """Load the file that a user would ship, and return the nanoseconds that this took."""

    def save_outputs(self, path: str) -> None:
        """Run once, or through every decode step, and store the outputs."""

    def feed(self, inputs: list[str]) -> None:
        """Start the scenario again on other values, written into the same arrays if they fit."""

    def overwritten(self) -> list[str]:
        """Name the inputs that no longer hold what they were given."""

    def save_least_steady(self, paths: list[str], verified: list[str], seconds: float) -> None:
        """Answer again and again, and store each shape's outputs furthest from the verified."""

    def time_new_inputs(self) -> list[int]:
        """Time a call on new values, and then on the same again. Refused values give no times."""

    def save_losses(self, texts: str, path: str) -> None:
        """Store a decoder's loss at each token of each text."""

    def run(self, count: int) -> list[int]:
        """Run `count` times, and return the nanoseconds that each run took."""

    def take_turn(self, count: int, seed: int, logs: str) -> Turn:
        """Have the scenario issue `count` calls in its own way."""

    def held_memory(self) -> list[int]:
        """Return the bytes that this process has resident, and those that it has allocated."""

    def end_trace(self) -> str:
        """Stop the profiler, and return the path of its trace."""

    def peak_memory(self) -> int:
        """Return the most bytes that this process has had resident."""

    def device_memory(self) -> int | None:
        """Return the bytes that this process holds on its accelerator, if that can be known."""
