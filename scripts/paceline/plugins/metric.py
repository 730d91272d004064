"""The protocol of a metric plug-in."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any, NamedTuple

ALWAYS_GATED = ("latency", "mean_latency")
# `gates` takes this name too, for the geometric mean of a branch's ratios on a device.
SUITE = "suite"


class DefaultGate(NamedTuple):
    """The gross harm that blocks unasked: a change past both a fraction and a difference."""

    fraction: float
    floor: float = 0.0


class Metric(ABC):
    """A metric needs `name`, `unit` and `value`. It gets a row in metrics.csv for each comparison.

    It is derived from stored samples as the report is made, so it needs no new heat until it gates.
    """

    name: str
    unit: str
    higher_is_worse: bool = True
    # Unless it gates, a change counts from this fraction, or from the run's `threshold` if larger.
    threshold: float = 0.0
    # A difference below this, in its own unit, is noise, whatever its ratio is.
    floor: float = 0.0
    # It reads the samples of cold starts, and not those of the heat's process pairs.
    from_cold_starts: bool = False
    # It reads the soak test's pairs.
    from_soak: bool = False
    # It reads this one of a scenario's `times`, so the cells of other scenarios do not have it.
    time: str = ""
    default_gate: DefaultGate | None = None
    # While it gates, each worker takes so many turns, and makes so many calls if time allows.
    least_turns: int = 0
    least_calls: int = 0
    needs_whole_calls: bool = False

    @abstractmethod
    def value(self, samples: Any) -> float:
        """Reduce the WorkerSamples of one side of one process pair to a positive number."""

    def applies_to(self, times: Collection[str]) -> bool:
        return not self.time or self.time in times

    def is_in(self, samples: Any, is_named: bool) -> bool:
        """Say whether a baseline with this cold start has the metric. `gates` may name it."""
        return True

    def compare(self, evidence: Any) -> Any:
        """Turn an Evidence into a Reading, from the ratio of the sides' values in each pair."""
        return evidence.read(self)
