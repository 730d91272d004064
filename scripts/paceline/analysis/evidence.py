"""What a heat's pairs show. It stops the heat, and the report prints it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median

import numpy as np

from paceline.analysis import estimates, rounds, slices
from paceline.analysis.estimates import Estimate
from paceline.analysis.margins import MEAN_MARGIN, margin_for
from paceline.analysis.readings import Reading, read, unmeasured
from paceline.analysis.rounds import Pair
from paceline.analysis.rule import bounds_of, judge
from paceline.analysis.tails import Tails
from paceline.plan.jobs import Heat
from paceline.plugins.metric import Metric
from paceline.store.records import SlicedCall, WorkerSamples

# Reading the clock takes about this long, so a smaller change in a call's time is noise.
CALL_FLOOR_NS = 100
# A stall that hits one call in twenty shows up within 60 calls with 95% probability. If it hits
# exactly every twentieth call, it shows up only in a process that makes at least 20.
CALLS_TO_SEE_STALLS = 60
LONG_PROCESS_CALLS = 20
# A mean ratio this far above the typical one hints at stalls.
HINT = 1 + MEAN_MARGIN / 2


@dataclass(frozen=True)
class Evidence:
    pairs: Sequence[Pair]
    spec: Heat
    # A call handles this many items: its batch.
    items: float = 1.0
    # This is None while the soak test is still to come, so the search for stalls is left to it.
    soak: Sequence[Pair] | None = ()
    borrowed: Sequence[float] = ()

    @cached_property
    def noise_floor(self) -> float:
        """Return the smallest change in a call's time that means anything, as a fraction."""
        return CALL_FLOOR_NS / max(CALL_FLOOR_NS, min(self.pairs[0][0].turns[0]))

    @cached_property
    def is_sliced(self) -> bool:
        return not slices.objection(self.pairs)

    @cached_property
    def round_log_ratios(self) -> list[np.ndarray]:
        of_pair = slices.sliced_log_ratios if self.is_sliced else rounds.round_log_ratios
        return [of_pair(pair) for pair in self.pairs]

    @cached_property
    def log_ratios(self) -> list[float]:
        return [float(rounds.trimmed_mean(each)) for each in self.round_log_ratios]

    @cached_property
    def round_variance(self) -> float:
        """Give the variance between the rounds of one pair, or 0 if no pair has two."""
        each = [float(found.var(ddof=1)) for found in self.round_log_ratios if len(found) > 1]
        return median(each or [0.0])

    @cached_property
    def typical(self) -> Estimate:
        from_rounds = self.round_variance / median(map(len, self.round_log_ratios))
        return self._with_slack(estimates.typical(self.log_ratios, self.borrowed, from_rounds))

    @cached_property
    def latency(self) -> Reading:
        return self._gate("latency", self.typical)

    @cached_property
    def mean(self) -> Reading:
        """It is noisier than the typical call, so it is clear once it is within its own margin."""
        found = self._gate("mean_latency", self.total(self._totals), self.would_show_stalls)
        margin = min(max(found.threshold, MEAN_MARGIN), found.margin)
        is_low = found.harm < found.threshold and found.bound < margin and self.would_show_stalls
        bound = min(found.bound, self.calm_bound(self._totals))
        finding = found.finding if found.is_worse else replace(found.finding, is_clear=is_low)
        return replace(found, finding=finding, bound=bound)

    def _gate(self, metric: str, estimate: Estimate, may_be_same: bool = True) -> Reading:
        """Judge the typical call or the mean, which always gate. Its metric adds the rest."""
        limit = self.spec.threshold if metric == "latency" else self.spec.gates.get(metric)
        limit = max(limit or self.spec.threshold, self.noise_floor)
        found = judge(self.spec, metric, estimate.interval, len(self.pairs), limit, may_be_same)
        margin, bound = margin_for(limit, self.spec.margin), found.bounds.high - 1
        return Reading(found, limit, limit, margin, bound)

    def read(self, metric: Metric) -> Reading:
        """Judge any metric, by the ratio of the two sides' values in each pair."""
        values = [[float(metric.value(pair[side])) for side in (0, 1)] for pair in self.pairs]
        if not values:
            return unmeasured(metric, self.spec, "was not measured")
        medians = [median(side) for side in zip(*values, strict=True)]
        if not all(0 < value < math.inf for pair in values for value in pair):
            cause = "has no ratio, since some of its values are not positive numbers"
            return unmeasured(metric, self.spec, cause, medians)
        found = estimates.typical([math.log(branch / baseline) for baseline, branch in values])
        return read(metric, self.spec, medians, found.interval, len(values))

    def of_time(self, name: str, as_one_turn: bool = False) -> "Evidence":
        """Take one of the times that the scenario notes for the calls' own."""

        def view(samples: WorkerSamples) -> WorkerSamples:
            turns, sliced = samples.times[name], [call.times[name] for call in samples.sliced]
            if as_one_turn:
                turns, sliced = [[ns for turn in turns for ns in turn]], []
            calls = [SlicedCall(wall_ns=ns, cpu_ns=ns, waited=True) for ns in sliced]
            return WorkerSamples(turns=turns, spans=list(map(sum, turns)), sliced=calls)

        pairs = [{side: view(pair[side]) for side in pair} for pair in self.pairs]
        return replace(self, pairs=pairs, borrowed=())

    def total(self, totals: np.ndarray) -> Estimate:
        return self._with_slack(estimates.ratio_of_totals(totals))

    def calm_bound(self, totals: np.ndarray) -> float:
        """Bound the harm to a total. One stall, which may be the machine's, must not block."""
        calm = self.total(estimates.without_mishap(totals))
        return bounds_of(self.spec, calm.interval, len(totals)).high - 1

    @property
    def hints_at_stalls(self) -> bool:
        """Say whether the long pairs' mean rose more than their typical call, even if by chance."""
        is_long = np.array(self.calls) >= LONG_PROCESS_CALLS
        baseline, branch = self._totals[is_long].T
        return bool(branch.sum() > HINT * baseline @ np.exp(self.log_ratios)[is_long])

    @cached_property
    def would_show_stalls(self) -> bool:
        return self.soak is None or not self.calls_to_show_stalls

    @property
    def calls_to_show_stalls(self) -> int:
        """Count the calls that one more worker needs.

        A soak test's calls count too. If they hint at stalls, twice the calls are needed.
        """
        calls, needed = [*self.calls], CALLS_TO_SEE_STALLS
        for pair in (self.soak or ())[:1]:
            own = math.exp(rounds.trimmed_mean(rounds.round_log_ratios(pair)))
            # Its whole calls also show a change that the heat's slices hid.
            most = min(HINT * own, HINT**2 * self.latency.finding.interval.ratio)
            if np.mean(pair[1].turns) < max(most, HINT) * np.mean(pair[0].turns):
                calls.append(pair[1].calls)
            else:
                needed *= 2
        return max(LONG_PROCESS_CALLS * (max(calls) < LONG_PROCESS_CALLS), needed - sum(calls))

    @cached_property
    def tails(self) -> Tails:
        return Tails(self.pairs)

    def pooled(self, side: int) -> WorkerSamples:
        """Return one side's whole calls from all the pairs, as if one worker had made them."""
        turns = [turn for pair in self.pairs for turn in pair[side].kept()]
        return WorkerSamples.model_construct(turns=turns)

    @property
    def mean_ns(self) -> list[float]:
        """Return the mean time of a call, for the baseline and then the branch."""
        return list(self._totals.sum(axis=0) / sum(self.calls))

    @cached_property
    def calls(self) -> list[int]:
        """Count the branch's calls in each pair."""
        return [p[1].calls - (0 if self.is_sliced else len(p[1].sliced)) for p in self.pairs]

    @cached_property
    def spans(self) -> np.ndarray:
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

    def _with_slack(self, found: Estimate) -> Estimate:
        return replace(found, slack=slices.BEND * abs(found.log_ratio) * self.is_sliced)
