"""The metrics of a fresh process that loads the file that a user would ship."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from paceline.plugins import Metric
from paceline.plugins.metric import DefaultGate
from paceline.plugins.training import BACKWARD

if TYPE_CHECKING:
    from paceline.analysis.evidence import Evidence
    from paceline.analysis.readings import Reading
    from paceline.store.records import WorkerSamples

GROSS_MEMORY = DefaultGate(0.25, 50.0)


class ColdStartMetric(Metric):
    from_cold_starts = True


class OfShippedFile(ColdStartMetric):
    def applies_to(self, times: Collection[str]) -> bool:
        """A module that is trained is built by code, and no file of it is shipped."""
        return BACKWARD not in times


class LoadTime(OfShippedFile):
    name, unit = "load_time", "ms"
    threshold, floor = 0.25, 1.0
    default_gate = DefaultGate(0.5, 100.0)

    def value(self, samples: WorkerSamples) -> float:
        return samples.load_ns / 1e6


class FirstCall(OfShippedFile):
    name, unit = "first_call", "ms"
    threshold, floor = 0.25, 0.5
    default_gate = DefaultGate(1.0, 100.0)

    def value(self, samples: WorkerSamples) -> float:
        return samples.first_call_ns / 1e6


class PeakMemory(ColdStartMetric):
    name, unit = "peak_memory", "MiB"
    threshold, floor = 0.05, 2.0
    default_gate = GROSS_MEMORY

    def value(self, samples: WorkerSamples) -> float:
        return samples.peak_memory_bytes / 2**20


class DeviceMemory(PeakMemory):
    name = "device_memory"

    def is_in(self, samples: WorkerSamples, is_named: bool) -> bool:
        """A driver that does not tell fails a gate that was asked for, but not the default one."""
        held = samples.device_memory_bytes
        return held is not None and (is_named or held > 0)

    def value(self, samples: WorkerSamples) -> float:
        return (samples.device_memory_bytes or 0) / 2**20

    def compare(self, evidence: Evidence) -> Reading:
        from paceline.analysis.readings import unmeasured

        if all(side.device_memory_bytes for pair in evidence.pairs for side in pair.values()):
            return super().compare(evidence)
        return unmeasured(self, evidence.spec, "was not told by the card's driver")


class ArtifactSize(OfShippedFile):
    name, unit = "artifact_size", "MiB"
    threshold, floor = 0.05, 4096 / 2**20

    def value(self, samples: WorkerSamples) -> float:
        return samples.artifact_bytes / 2**20

    def compare(self, evidence: Evidence) -> Reading:
        """A size is exact, so its interval is one point."""
        from paceline.analysis.estimates import Interval
        from paceline.analysis.readings import read

        values = [self.value(evidence.pairs[0][side]) for side in (0, 1)]
        exact = Interval(*[values[1] / values[0]] * 3)
        return read(self, evidence.spec, values, lambda _: exact)
