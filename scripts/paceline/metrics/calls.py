"""The metrics of the calls' times. The first two always gate."""

from __future__ import annotations

import dataclasses
import statistics
from typing import TYPE_CHECKING

from paceline.analysis.margins import could_hide
from paceline.plugins import Metric

if TYPE_CHECKING:
    from paceline.analysis.evidence import Evidence
    from paceline.analysis.readings import Reading
    from paceline.store.records import WorkerSamples

CALLS_FOR_P99 = 100


class Latency(Metric):
    name = "latency"
    unit = "ms"

    def value(self, samples: WorkerSamples) -> float:
        return statistics.median(samples.latencies_ms)

    def compare(self, evidence: Evidence) -> Reading:
        """Its ratio is taken round by round, which cancels the machine's drift."""
        found, sides = evidence.latency.finding, [evidence.pooled(side) for side in (0, 1)]
        values = list(map(self.value, sides))
        if evidence.pairs[0][0].spans:
            # The ratio is then that of the turns' means, and the values must tell the same story.
            values = [statistics.median(map(statistics.fmean, s.turns)) / 1e6 for s in sides]
        doubt = could_hide(found.bounds.high) if found.verdict == "inconclusive" else ""
        return dataclasses.replace(evidence.latency, values=values, doubt=doubt)


class MeanLatency(Metric):
    name = "mean_latency"
    unit = "ms"

    def value(self, samples: WorkerSamples) -> float:
        return statistics.fmean(samples.latencies_ms)

    def compare(self, evidence: Evidence) -> Reading:
        """Its ratio is of total times, sliced calls included, so that every rare stall counts."""
        found, doubt = evidence.mean, ""
        is_worse = found.is_worse or evidence.latency.is_worse
        if not (is_worse or evidence.would_show_stalls or found.is_unshown):
            doubt = "could hide a stall in one call of twenty, as it made too few calls"
        elif not (is_worse or found.is_clear):
            doubt = could_hide(found.finding.bounds.high)
        values = [ns / 1e6 for ns in evidence.mean_ns]
        return dataclasses.replace(found, values=values, doubt=doubt)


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
            return unmeasured(self, evidence.spec, cause)
        values = [ns / 1e6 for ns in tails.p99_ns]
        is_long = any(pair[1].calls >= CALLS_FOR_P99 for pair in evidence.pairs)
        pairs = len(evidence.pairs)
        return read(self, evidence.spec, values, tails.interval, pairs, may_be_same=is_long)


class Throughput(Metric):
    name = "throughput"
    unit = "items/s"
    higher_is_worse = False

    def value(self, samples: WorkerSamples) -> float:
        return 1e9 * samples.calls / samples.sampled_ns

    def compare(self, evidence: Evidence) -> Reading:
        """Its ratio is of total times, as the mean's is, but overlapping calls count once."""
        from paceline.analysis.readings import read

        spans, total = evidence.spans, evidence.total(evidence.spans)
        found = read(
            self,
            evidence.spec,
            list(1e9 * evidence.items * sum(evidence.calls) / spans.sum(axis=0)),
            lambda alpha: total.interval(alpha).inverted(),
            len(spans),
            evidence.noise_floor,
            evidence.would_show_stalls,
        )
        return dataclasses.replace(found, bound=min(found.bound, evidence.calm_bound(spans)))
