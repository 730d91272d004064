"""The protocol of a metric plug-in."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from paceline.analysis.verdicts import Evidence, Reading
    from paceline.store.records import WorkerSamples


class Metric(ABC):
    """A metric needs `name`, `unit` and `value`. It gets a row in metrics.csv for each comparison.

    It is derived from stored samples as the report is made, so a new one needs no new heat.
    """

    name: str
    unit: str
    higher_is_worse: bool = True

    @abstractmethod
    def value(self, samples: WorkerSamples) -> float:
        """Reduce the samples of one side of one process pair to a positive number."""

    def compare(self, evidence: Evidence) -> Reading:
        """Judge the branch against the baseline, from the ratio of their values in each pair."""
        return evidence.read(self.value)
