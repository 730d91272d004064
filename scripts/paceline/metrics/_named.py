"""A metric of one of the times that a scenario notes."""

from __future__ import annotations

import statistics
from typing import TYPE_CHECKING

from paceline.plugins import Metric

if TYPE_CHECKING:
    from paceline.analysis.evidence import Evidence
    from paceline.analysis.readings import Reading
    from paceline.store.records import WorkerSamples


class NamedTime(Metric):
    unit = "ms"

    def value(self, samples: WorkerSamples) -> float:
        return statistics.median(samples.times_ms(self.time))

    def compare(self, evidence: Evidence) -> Reading:
        """Its ratio is taken round by round, as that of the whole call is."""
        from paceline.analysis.readings import read

        named = evidence.of_time(self.time)
        values = [statistics.median(named.pooled(side).latencies_ms) for side in (0, 1)]
        return read(self, evidence.spec, values, named.typical.interval, len(named.pairs))
