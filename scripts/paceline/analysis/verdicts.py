"""The verdicts that a heat's pairs support. They stop the heat, and the report prints them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from statistics import median

import numpy as np

from paceline.analysis import slices, statistics
from paceline.analysis.chances import Analysis
from paceline.analysis.margins import MEAN_MARGIN, margin_for
from paceline.analysis.readings import Reading, read, unmeasured
from paceline.analysis.statistics import Finding, Interval, Pair, trimmed_mean
from paceline.analysis.tails import Tails
from paceline.plugins.metric import Metric
from paceline.store.records import WorkerSamples

# Reading the clock takes about this long, so a smaller change in a call's time is noise.
CALL_FLOOR_NS = 100
# A stall that hits one call in twenty shows up within 60 calls with 95% probability. If it hits
# exactly every twentieth call, it shows up only in a process that makes at least 20.
CALLS_TO_SEE_STALLS = 60
LONG_PROCESS_CALLS = 20
PROCESS_VARIANCE_FACTOR = 3
FREEDOM_TO_COMPARE_SCATTER = 6


@dataclass(frozen=True)
class Evidence:
    pairs: Sequence[Pair]
    analysis: Analysis
    # A call handles this many items: its batch.
    items: float = 1.0
    soak: Sequence[Pair] = ()

    @cached_property
    def noise_floor(self) -> float:
        """Return the smallest change in a call's time that means anything, as a fraction."""
        return CALL_FLOOR_NS / max(CALL_FLOOR_NS, min(self.pairs[0][0].turns[0]))

    @property
    def threshold(self) -> float:
        return max(self.analysis.threshold, self.noise_floor)

    @property
    def mean_threshold(self) -> float:
        return max(self.analysis.gates.get("mean_latency", self.threshold), self.noise_floor)

    @cached_property
    def is_sliced(self) -> bool:
        return not slices.objection(self.pairs)

    @cached_property
    def round_log_ratios(self) -> list[np.ndarray]:
        of_pair = slices.sliced_log_ratios if self.is_sliced else statistics.round_log_ratios
        return [of_pair(pair) for pair in self.pairs]

    @cached_property
    def log_ratios(self) -> list[float]:
        return [float(trimmed_mean(rounds)) for rounds in self.round_log_ratios]

    @cached_property
    def latency(self) -> Finding:
        return self.analysis.judge(self._latency_interval, "latency", self.threshold)

    @cached_property
    def mean(self) -> Finding:
        interval_at = partial(self._total_interval, self._totals)
        return self.analysis.judge(
            interval_at, "mean_latency", self.mean_threshold, self.would_show_stalls
        )

    @property
    def latency_gate(self) -> Reading:
        return self._gate(self.latency, self.threshold, self.latency.bounds.high - 1)

    @cached_property
    def mean_gate(self) -> Reading:
        bound = min(self.mean.bounds.high - 1, self._calm_bound(self._totals))
        return self._gate(self.mean, self.mean_threshold, bound)

    def _gate(self, finding: Finding, threshold: float, bound: float) -> Reading:
        """Judge the typical call or the mean, which always gate. Its metric adds the rest."""
        return Reading(
            (),
            finding,
            gates=True,
            threshold=threshold,
            is_worse=finding.verdict == "slower",
            harm=finding.interval.ratio - 1,
            bound=bound,
            limit=threshold,
            margin=margin_for(threshold, self.analysis.margin),
        )

    @property
    def rate_bound(self) -> float:
        return self._calm_bound(self._spans)

    def _calm_bound(self, totals: np.ndarray) -> float:
        """Bound the harm to a total. One stall, which may be the machine's, must not block."""
        calm = statistics.without_mishap(totals)
        return self._total_interval(calm, self.analysis.same_alpha).high - 1

    @cached_property
    def tails(self) -> Tails:
        return Tails(self.pairs)

    def read(self, metric: Metric) -> Reading:
        """Judge any metric, by the ratio of the two sides' values in each pair."""
        values = [[float(metric.value(pair[side])) for side in (0, 1)] for pair in self.pairs]
        if not values:
            return unmeasured(metric, self.analysis, "was not measured")
        medians = [median(side) for side in zip(*values, strict=True)]
        if not all(0 < value < math.inf for pair in values for value in pair):
            cause = "has no ratio, since some of its values are not positive numbers"
            return unmeasured(metric, self.analysis, cause, medians)
        log_ratios = [math.log(branch / baseline) for baseline, branch in values]
        return read(metric, self.analysis, medians, partial(statistics.interval, log_ratios))

    def pooled(self, side: int) -> WorkerSamples:
        """Return one side's whole calls from all the pairs, as if one worker had made them."""
        turns = [turn for pair in self.pairs for turn in pair[side].kept()]
        return WorkerSamples.model_construct(turns=turns)

    @property
    def mean_ns(self) -> list[float]:
        """Return the mean time of a call, for the baseline and then the branch."""
        return list(self._totals.sum(axis=0) / sum(self._calls))

    @property
    def calls_per_s(self) -> list[float]:
        """Return the rate at which the baseline and then the branch completed calls."""
        return list(1e9 * sum(self._calls) / self._spans.sum(axis=0))

    def rate_interval(self, alpha: float) -> Interval:
        return self._total_interval(self._spans, alpha).inverted()

    @property
    def would_show_stalls(self) -> bool:
        return sum(self._calls) >= CALLS_TO_SEE_STALLS and max(self._calls) >= LONG_PROCESS_CALLS

    @property
    def processes_differ_most(self) -> bool:
        """Return True if pairs scatter far more than rounds explain, so only more pairs help."""
        rounds = self.round_log_ratios
        freedom = sum(len(r) - 1 for r in rounds)
        if freedom < FREEDOM_TO_COMPARE_SCATTER or len(rounds) < 2:
            return False
        # Short pairs scatter more for that reason alone, so every pair's length counts.
        of_round = sum(len(r) * np.var(r) for r in rounds) / freedom
        within = of_round * np.mean([1 / len(r) for r in rounds])
        return bool(np.var(self.log_ratios, ddof=1) > PROCESS_VARIANCE_FACTOR * within)

    @property
    def latency_is_clear(self) -> bool:
        return self.latency_gate.is_clear

    @property
    def mean_is_bounded(self) -> bool:
        """Return True if the mean is shown to be no worse, to within its own margin."""
        bounds, threshold = self.mean.bounds, self.mean_threshold
        margin = min(max(threshold, MEAN_MARGIN), self.mean_gate.margin)
        is_low = bounds.ratio < 1 + threshold and bounds.high < 1 + margin
        return is_low and self.would_show_stalls

    @property
    def is_clear(self) -> bool:
        """Return True if the heat may stop early."""
        if self.latency_is_clear and (self.latency.verdict == "slower" or self.mean_is_bounded):
            return True
        is_worse = self.mean_gate.is_worse and self.mean_gate.is_clear
        return is_worse and self.latency.verdict != "inconclusive"

    @property
    def is_settled(self) -> bool:
        """Return True if a larger budget would have nothing left to decide."""
        verdicts = self.latency.verdict, self.mean.verdict
        return "slower" in verdicts or (verdicts[0] != "inconclusive" and self.mean_is_bounded)

    @property
    def is_unshown(self) -> bool:
        """Return True if the calls are shown to be neither slower nor within the margin."""
        both = self.latency_gate, self.mean_gate
        return any(r.is_unshown for r in both) and not any(r.is_worse for r in both)

    @property
    def mean_stands_out(self) -> bool:
        """Return True if the mean rose more than the typical call did, even if by chance."""
        return self.mean.interval.ratio > (1 + MEAN_MARGIN / 2) * self.latency.interval.ratio

    def _latency_interval(self, alpha: float) -> Interval:
        found = statistics.interval(self.log_ratios, alpha)
        return slices.widened(found) if self.is_sliced else found

    def _total_interval(self, totals: np.ndarray, alpha: float) -> Interval:
        found = statistics.ratio_of_totals(totals, alpha)
        return slices.widened(found) if self.is_sliced else found

    @cached_property
    def _calls(self) -> list[int]:
        """Count the branch's calls in each pair."""
        return [
            sum(map(len, pair[1].turns)) + (len(pair[1].sliced) if self.is_sliced else 0)
            for pair in self.pairs
        ]

    @cached_property
    def _spans(self) -> np.ndarray:
        """Return the ns in which the calls were made as [pair, side]. Clients' calls overlap."""
        if not self.pairs[0][0].spans:
            return self._totals
        return np.array([[sum(pair[side].spans) for side in (0, 1)] for pair in self.pairs], float)

    @cached_property
    def _totals(self) -> np.ndarray:
        """Return total ns as [pair, side]. Lead-in calls count, or a periodic stall could hide."""
        totals = []
        for pair in self.pairs:
            count = math.prod(np.shape(pair[1].turns))
            whole = count * np.array([np.mean(pair[side].turns) for side in (0, 1)])
            totals.append(whole + (slices.round_times(pair).sum(axis=0) if self.is_sliced else 0))
        return np.array(totals)
