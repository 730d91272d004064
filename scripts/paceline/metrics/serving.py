"""The metrics of a server's stream of tokens. Only its cells have them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from paceline.metrics._named import NamedTime
from paceline.plugins import Metric
from paceline.plugins.metric import DefaultGate
from paceline.plugins.scenario import ITL, TPOT, TTFT

if TYPE_CHECKING:
    from paceline.analysis.evidence import Evidence
    from paceline.analysis.readings import Reading
    from paceline.store.records import WorkerSamples

GAPS_FOR_P99 = 100


class FirstToken(NamedTime):
    name = time = TTFT
    # A server that holds its tokens back has the same latency, and a shorter time per token.
    default_gate = DefaultGate(0.25, 5.0)


class TimePerToken(NamedTime):
    name = time = TPOT
    default_gate = DefaultGate(0.25, 0.5)


class P99Gap(Metric):
    name, unit, time = "p99_itl", "ms", ITL
    threshold, floor = 0.10, 0.5
    needs_whole_calls = True

    def value(self, samples: WorkerSamples) -> float:
        import numpy as np

        return float(np.quantile(samples.times_ms(ITL), 0.99))

    def compare(self, evidence: Evidence) -> Reading:
        """Its ratio is taken over all the pairs, since one seldom has enough gaps."""
        from paceline.analysis.readings import read, unmeasured

        if (tails := evidence.of_time(ITL, as_one_turn=True).tails).calls < GAPS_FOR_P99:
            cause = f"needs {GAPS_FOR_P99} gaps between tokens, and had {tails.calls}"
            return unmeasured(self, evidence.spec, cause)
        values = [ns / 1e6 for ns in tails.p99_ns]
        return read(self, evidence.spec, values, tails.interval, len(evidence.pairs))
