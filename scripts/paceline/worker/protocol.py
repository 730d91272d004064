"""The records that pass between the host and a worker, as lines of JSON."""

from __future__ import annotations

from typing import TypedDict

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
