"""The metrics of the calls' times. The first two always gate."""

from __future__ import annotations

import dataclasses
import statistics
from typing import TYPE_CHECKING

from paceline.analysis.margins import could_hide
from paceline.plugins import Metric

if TYPE_CHECKING:
    from paceline.analysis.readings import Reading
    from paceline.analysis.verdicts import Evidence
    from paceline.store.records import WorkerSamples

CALLS_FOR_P99 = 100


class Latency(Metric):
    name = "latency"
    unit = "ms"

    def value(self, samples: WorkerSamples) -> float:
        return statistics.median(samples.latencies_ms)

    def compare(self, evidence: Evidence) -> Reading:
        """Its ratio is taken round by round, which cancels the machine's drift."""
        found, sides = evidence.latency, [evidence.pooled(side) for side in (0, 1)]
        values = list(map(self.value, sides))
        if evidence.pairs[0][0].spans:
            # The ratio is then that of the turns' means, and the values must tell the same story.
            values = [statistics.median(map(statistics.fmean, s.turns)) / 1e6 for s in sides]
        doubt = could_hide(found.interval.high) if found.verdict == "inconclusive" else ""
        return dataclasses.replace(evidence.latency_gate, values=values, doubt=doubt)


class MeanLatency(Metric):
    name = "mean_latency"
    unit = "ms"

    def value(self, samples: WorkerSamples) -> float:
        return statistics.fmean(samples.latencies_ms)

    def compare(self, evidence: Evidence) -> Reading:
        """Its ratio is of total times, sliced calls included, so that every rare stall counts."""
        found, doubt = evidence.mean, ""
        is_worse = "slower" in (found.verdict, evidence.latency.verdict)
        if not (is_worse or evidence.would_show_stalls or evidence.mean_gate.is_unshown):
            doubt = "could hide a stall in one call of twenty, as it made too few calls"
        elif not (is_worse or evidence.mean_is_bounded):
            doubt = could_hide(found.interval.high)
        values = [ns / 1e6 for ns in evidence.mean_ns]
        return dataclasses.replace(evidence.mean_gate, values=values, doubt=doubt)


class P99Latency(Metric):
    name = "p99_latency"
    unit = "ms"
    threshold = 0.10
    floor = 0.01
    # A stall that comes every hundredth call shows only in a worker that lives as long.
    least_calls = CALLS_FOR_P99
    needs_whole_calls = True

    def value(self, samples: WorkerSamples) -> float:
        import numpy as np

        return float(np.quantile(samples.latencies_ms, 0.99))

    def compare(self, evidence: Evidence) -> Reading:
        """Its ratio is taken over all the pairs, since one seldom has enough calls."""
        from paceline.analysis.readings import read, unmeasured

        if (tails := evidence.tails).calls < CALLS_FOR_P99:
            cause = f"needs {CALLS_FOR_P99} whole calls, and had {tails.calls}"
            return unmeasured(self, evidence.analysis, cause)
        values = [ns / 1e6 for ns in tails.p99_ns]
        is_long = any(pair[1].calls >= CALLS_FOR_P99 for pair in evidence.pairs)
        return read(self, evidence.analysis, values, tails.interval, may_be_same=is_long)


class Throughput(Metric):
    name = "throughput"
    unit = "items/s"
    higher_is_worse = False

    def value(self, samples: WorkerSamples) -> float:
        return 1e9 * samples.calls / samples.sampled_ns

    def compare(self, evidence: Evidence) -> Reading:
        """Its ratio is of total times, as the mean's is, but overlapping calls count once."""
        from paceline.analysis.readings import read

        values = [evidence.items * rate for rate in evidence.calls_per_s]
        floor, may_be_same = evidence.noise_floor, evidence.would_show_stalls
        found = read(self, evidence.analysis, values, evidence.rate_interval, floor, may_be_same)
        return dataclasses.replace(found, bound=min(found.bound, evidence.rate_bound))
