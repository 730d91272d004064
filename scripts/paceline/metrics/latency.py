"""The two metrics that always gate: the time of a typical call, and the mean time."""

from __future__ import annotations

import statistics
from typing import TYPE_CHECKING

from paceline.analysis.margins import could_hide
from paceline.plugins import Metric

if TYPE_CHECKING:
    from paceline.analysis.verdicts import Evidence, Reading
    from paceline.store.records import WorkerSamples


class Latency(Metric):
    name = "latency"
    unit = "ms"

    def value(self, samples: WorkerSamples) -> float:
        return statistics.median(samples.latencies_ms)

    def compare(self, evidence: Evidence) -> Reading:
        """Its ratio is taken round by round, which cancels the machine's drift."""
        from paceline.analysis.verdicts import Reading

        found = evidence.latency
        return Reading(
            values=[self.value(evidence.pooled(side)) for side in (0, 1)],
            finding=found,
            gates=True,
            doubt=could_hide(found.interval.high) if found.verdict == "inconclusive" else "",
            blocks=found.verdict == "slower" or evidence.could_be_gross,
        )


class MeanLatency(Metric):
    name = "mean_latency"
    unit = "ms"

    def value(self, samples: WorkerSamples) -> float:
        return statistics.fmean(samples.latencies_ms)

    def compare(self, evidence: Evidence) -> Reading:
        """Its ratio is of total times, sliced calls included, so that every rare stall counts."""
        from paceline.analysis.verdicts import Reading

        found, stalls, doubt = evidence.mean, evidence.seems_to_stall(), ""
        is_worse = "slower" in (found.verdict, evidence.latency.verdict)
        if stalls:
            doubt = f"seems to stall, and {could_hide(found.interval.high)}"
        elif not (is_worse or evidence.would_show_stalls):
            doubt = "could hide a stall in one call of twenty, as it made too few calls"
        elif not (is_worse or evidence.mean_is_bounded):
            doubt = could_hide(found.interval.high)
        values = [ns / 1e6 for ns in evidence.mean_ns]
        return Reading(values, found, True, doubt, blocks=found.verdict == "slower" or stalls)
