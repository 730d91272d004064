"""A heat's process pairs: how long each is, and what they have to decide."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import median

import numpy as np

from paceline.analysis import slices
from paceline.analysis.evidence import LONG_PROCESS_CALLS, Evidence
from paceline.analysis.rounds import Pair, between, scatter
from paceline.analysis.rule import FEWEST_PAIRS
from paceline.measure.stopping import Sampled, Standing, add_pairs, gate_reading, standing_of
from paceline.measure.turns import PairRunner
from paceline.plan.jobs import Heat
from paceline.plugins import Metric

SOLO_PROCESSES, SOLO_SAMPLING_S = 5, 0.5
# A pair takes turns for at least this long, and for at most this many times its start-up.
LEAST_SAMPLING_S, MOST_PER_SETUP = 0.2, 3
# It gets no more than this share of the budget, unless it has to make a number of calls.
PAIR_SHARE, LONG_PAIR_SHARE = 1 / 6, 1 / 5


@dataclass
class ProcessPairs:
    runner: PairRunner
    spec: Heat
    # It must decide these metrics too, beside the two that always gate.
    gates: Sequence[Metric] = ()
    done: Sampled = field(default_factory=Sampled)
    # Given a call's nanoseconds, this gives the deviations of earlier heats' pairs.
    lender: Callable[[float], list[float]] = lambda _: []
    borrowed: list[float] = field(default_factory=list)
    soak: Sequence[Pair] | None = ()
    _sampling_s: float = LEAST_SAMPLING_S
    # The next pair makes enough calls for a periodic stall to show.
    _is_long: bool = False

    def run(self, taken_s: float = 0.0) -> Sampled:
        """Run at least one pair, or go on from the stored ones. `taken_s` of the budget is gone."""
        times = self.spec.budget_s - taken_s, self.spec.overrun_s + taken_s, self.runner.clock
        add_pairs(self.done, self._next_pair, self._standing, *times)
        return self.done

    def evidence(self, sides: Sequence[int] = (0, 1)) -> Evidence:
        pairs = [between(pair, *sides) for pair in self.done.pairs]
        return Evidence(pairs, self.spec, soak=self.soak, borrowed=self.borrowed)

    def _standing(self) -> Standing:
        """Judge the pairs so far, and plan the next one."""
        pairs = self.done.pairs
        if len(pairs[0]) == 1:
            self._sampling_s = SOLO_SAMPLING_S
            return Standing.DECIDED if len(pairs) >= SOLO_PROCESSES else Standing.OPEN
        if len(pairs) == 1 and not self.spec.is_ranking:
            self.borrowed = self.lender(median(pairs[0][0].turns[0]))
        every = [self.evidence(sides) for sides in itertools.combinations(sorted(pairs[0]), 2)]
        self._sampling_s = max(map(_useful_seconds, every))
        gates, awaited = [], [found.latency for found in every]
        if not self.spec.is_ranking:
            [found] = every
            self.runner.why_whole = self.runner.why_whole or slices.objection(pairs)
            others = {metric.name: gate_reading(metric, found) for metric in self.gates}
            awaited = [found.latency, *([] if found.latency.is_worse else [found.mean])]
            gates = [*awaited, *others.values()]
            # A default gate only has to rule out gross harm.
            awaited += [r for name, r in others.items() if name not in self.spec.default_gates]
            self._is_long = self._needs_long_pair(found)
        standing = standing_of(gates, awaited)
        is_early = standing is Standing.DECIDED and len(pairs) < FEWEST_PAIRS
        return Standing.OPEN if is_early else standing

    def _needs_long_pair(self, found: Evidence) -> bool:
        """The soak test looks for stalls, unless it was not enough or would come too late."""
        cost_s = LONG_PROCESS_CALLS * _sampled_seconds(found) / sum(found.calls)
        if found.latency.is_clear and found.calls_to_show_stalls:
            is_wanted = self.soak is not None
        elif max(found.calls) >= LONG_PROCESS_CALLS:
            is_wanted = found.hints_at_stalls
        else:
            is_wanted = 2 * self.done.seconds > self.spec.budget_s > cost_s / LONG_PAIR_SHARE
        return is_wanted and not found.latency.is_worse

    def _next_pair(self, left_s: float) -> Pair:
        # A ranking is needless once it has one side left, which another heat times already.
        if len(sides := self.runner.indices) == 1 and sides[0] in self.spec.timed_elsewhere:
            return {}
        count, spent_s = len(self.done.pairs), self.done.seconds
        print(f"pair {count + 1}, after {spent_s:.0f} s of {self.spec.budget_s:g}")
        # Past its budget, a heat's pairs grow with the time that it has taken.
        budget_s = max(self.spec.budget_s, spent_s)
        least_turns = max((metric.least_turns for metric in self.gates), default=0)
        least_calls = max((metric.least_calls for metric in self.gates), default=0)

        def go_on(setup_s: float, rounds: int, sampled_s: float) -> bool:
            has_time = setup_s + sampled_s * (1 + 1.5 / rounds) < left_s
            if rounds < least_turns:
                return has_time or not count
            if self._is_long and self.runner.calls < LONG_PROCESS_CALLS:
                return has_time
            if self.runner.calls < least_calls and sampled_s < LONG_PAIR_SHARE * budget_s:
                return has_time
            wanted_s = min(self._sampling_s, max(MOST_PER_SETUP * setup_s, LEAST_SAMPLING_S))
            # In some pairs, a second round shows how much of the noise is in the rounds.
            is_probe = not count % FEWEST_PAIRS and rounds <= self.runner.fewest_rounds
            is_wanted = is_probe or sampled_s < wanted_s
            return has_time and is_wanted and sampled_s < PAIR_SHARE * budget_s

        return self.runner.pair(go_on)


def _sampled_seconds(found: Evidence) -> float:
    return sum(pair[0].spent_ns + pair[1].spent_ns for pair in found.pairs) / 1e9


def _useful_seconds(found: Evidence) -> float:
    """Rounds help until their noise is small beside the threshold, or beside that of processes."""
    round_s = _sampled_seconds(found) / sum(map(len, found.round_log_ratios))
    small = max(found.latency.threshold / 3, scatter(np.array(found.log_ratios)) / 2)
    return max(LEAST_SAMPLING_S, round_s * found.round_variance / small**2)
