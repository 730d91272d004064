"""The metrics of the soak test: what goes wrong only once a worker has lived for a while."""

from __future__ import annotations

import dataclasses
import math
import statistics
from typing import TYPE_CHECKING

from paceline.metrics.cold_start import GROSS_MEMORY
from paceline.plugins import Metric
from paceline.plugins.metric import DefaultGate
from paceline.plugins.scenario import TTFT

if TYPE_CHECKING:
    from paceline.analysis.evidence import Evidence
    from paceline.analysis.readings import Reading
    from paceline.analysis.rounds import Pair
    from paceline.store.records import WorkerSamples

# A healthy worker's memory wanders by less than this, however few its calls are.
WANDERING_KB = 500
# Each thread of a server's pool touches new pages in its first request.
SERVERS_WANDERING_KB = 4000


class LateLatency(Metric):
    name, unit = "late_latency", "ms"
    threshold = 0.10
    default_gate = DefaultGate(0.25)
    from_soak = True

    def value(self, samples: WorkerSamples) -> float:
        return statistics.fmean(samples.latencies_ms[len(samples.latencies_ms) // 2 :])

    def compare(self, evidence: Evidence) -> Reading:
        """Only what comes on top of the heat's own ratio counts, which `latency` has judged."""
        from paceline.analysis.readings import unmeasured
        from paceline.analysis.soak import read_soak, worst_stretch

        if not evidence.soak:
            return unmeasured(self, evidence.spec, "was not measured")
        usual = evidence.latency.finding.interval.ratio
        stretches = [worst_stretch(pair, usual) for pair in evidence.soak]
        return read_soak(self, evidence.spec, stretches, evidence.noise_floor, max(1.0, usual))


class MemoryGrowth(Metric):
    name, unit = "memory_growth", "kB/call"
    threshold, floor = 0.25, 1.0
    default_gate = DefaultGate(1.0)
    from_soak = True

    def value(self, samples: WorkerSamples) -> float:
        from paceline.analysis.soak import growth_per_call

        return growth_per_call(samples.memory) / 1000

    def compare(self, evidence: Evidence) -> Reading:
        """No growth has no ratio, so in the ratio a growth below the floor counts as the floor."""
        from paceline.analysis.estimates import Interval
        from paceline.analysis.readings import unmeasured
        from paceline.analysis.soak import Seen, read_soak

        seen, measured = [], []
        for pair in evidence.soak or ():
            if not math.isnan(sum(values := [self.value(pair[side]) for side in (0, 1)])):
                values = list(map(max, values, _gross_gains(pair)))
                wandering = SERVERS_WANDERING_KB if TTFT in pair[1].times else WANDERING_KB
                floor = max(self.floor, wandering / pair[1].memory[-1][0])
                floored = [max(value, floor) for value in values]
                seen.append(Seen(floored, Interval(*[floored[1] / floored[0]] * 3)))
                measured.append((seen[-1].interval.ratio, values))
        if not seen:
            return unmeasured(self, evidence.spec, "was not measured")
        reading = read_soak(self, evidence.spec, seen)
        return dataclasses.replace(reading, values=min(measured)[1])


def _gross_gains(pair: Pair) -> list[float]:
    """A late step has no slope, and no cold start sees it. So a gross one counts as growth."""
    gains = [pair[side].peak_memory_bytes - pair[side].first_peak_bytes for side in (0, 1)]
    gross = max(GROSS_MEMORY.fraction * pair[0].peak_memory_bytes, GROSS_MEMORY.floor * 2**20)
    if gains[1] - gains[0] <= gross:
        return [-math.inf, -math.inf]
    return [gain / 1000 / pair[side].memory[-1][0] for side, gain in enumerate(gains)]
