"""A heat's process pairs: how long each is, and what they have to decide."""

import itertools
from collections.abc import Sequence
from typing import Literal

from paceline.analysis import slices
from paceline.analysis.chances import Analysis
from paceline.analysis.readings import Reading, are_decided
from paceline.analysis.statistics import INTERIM_PAIRS, Pair, between
from paceline.analysis.verdicts import LONG_PROCESS_CALLS, Evidence
from paceline.measure.stopping import (
    Sampling,
    TimedPairs,
    analysis_of,
    gate_reading,
    interim_analysis,
)
from paceline.measure.turns import PairRunner
from paceline.plan.jobs import Heat
from paceline.plugins import Metric

SOLO_PROCESSES = 5
# One pair gets this share of the budget. A pair that is slow to start gets up to the larger
# share, so that it lasts for a multiple of its start-up cost.
PAIR_SHARE = 1 / 12
DEAR_PAIR_SHARE = 1 / 6
PAIR_PER_COST = 3
# A pair takes turns for this long, or for a multiple of what it cost to start.
USUAL_SAMPLING_S = 0.55
SAMPLING_PER_SETUP = (0.3, 1.5)
# Where the noise is in the calls and not in the processes, pairs grow by up to this factor.
AMPLE_FACTOR = 2
LONG_PAIR_SHARE = 1 / 5
Length = Literal["brief", "usual", "ample", "long"]


def full_pair_seconds(pairs: list[Pair], heat_s: float) -> float:
    """Estimate a pair's seconds on an ample budget, since a small budget cuts pairs short."""
    sampled_s = sum(samples.sampled_ns for pair in pairs for samples in pair.values()) / 1e9
    setup_s = (heat_s - sampled_s) / len(pairs)
    return setup_s + max(sampled_s / len(pairs), USUAL_SAMPLING_S, SAMPLING_PER_SETUP[1] * setup_s)


class ProcessPairs(Sampling):
    """`gates` are the metrics that it must decide, beside the two that always gate."""

    def __init__(
        self,
        runner: PairRunner,
        spec: Heat,
        stored: TimedPairs | None = None,
        gates: Sequence[Metric] = (),
    ) -> None:
        super().__init__(spec, spec.budget_s, stored, runner.clock)
        self.runner, self.gates = runner, gates
        self.least_turns = max((metric.least_turns for metric in gates), default=0)
        self.least_calls = max((metric.least_calls for metric in gates), default=0)
        self.shortest_pair_s = self.stored.seconds / max(1, len(self.pairs))
        self.planned: Length = "usual"
        self.length: Length = self.planned

    def next_pair(self) -> Pair:
        # A ranking is needless once it has one side left, which another heat times already.
        if len(sides := self.runner.indices) == 1 and sides[0] in self.spec.timed_elsewhere:
            return {}
        self._plan_next_pair()
        print(f"pair {len(self.pairs) + 1}, after {self.seconds:.0f} s of {self.spec.budget_s:g}")
        return self.runner.pair(self._go_on)

    def next_pair_s(self) -> float:
        return self.shortest_pair_s

    def _go_on(self, setup_s: float, rounds: int, sampled_s: float) -> bool:
        least, round_s = SAMPLING_PER_SETUP[0] * setup_s, sampled_s / rounds
        fewest_s = max(least, self.runner.fewest_rounds * round_s)
        self.shortest_pair_s = setup_s + fewest_s + round_s / 2
        # A sliced pair's first round is of whole calls, and adds nothing to its ratio.
        whole_s = (self.runner.fewest_rounds - 1) * round_s
        cost_s = setup_s + whole_s
        room_s = self._pair_seconds(cost_s, setup_s + sampled_s) - setup_s - round_s / 2
        usual_s = max(USUAL_SAMPLING_S, whole_s + SAMPLING_PER_SETUP[1] * cost_s)
        lacks_calls = self.runner.calls < LONG_PROCESS_CALLS
        is_wanted = {
            "brief": False,
            "usual": sampled_s < min(room_s, usual_s),
            "ample": sampled_s < room_s and (sampled_s < AMPLE_FACTOR * usual_s or lacks_calls),
            "long": sampled_s < min(room_s, usual_s) or lacks_calls,
        }[self.length]
        if rounds < self.least_turns:
            if not self.pairs:
                return True
            is_wanted = True
        elif self.runner.calls < self.least_calls:
            is_wanted = is_wanted or sampled_s < LONG_PAIR_SHARE * self.limit_s
        return (is_wanted or sampled_s < least) and self.seconds + 1.5 * round_s < self.limit_s

    def _pair_seconds(self, cost_s: float, spent_s: float) -> float:
        """Return this pair's time limit, dividing the rest of the budget into equal pairs."""
        # Past its budget, a heat's pairs grow with the time that it has taken.
        budget_s = self.spec.budget_s
        so_far_s = max(budget_s, self.seconds - spent_s)
        seconds = min(DEAR_PAIR_SHARE * so_far_s, PAIR_PER_COST * cost_s)
        # The first pair gets the small share, since nothing yet says that long pairs help.
        seconds = max(seconds if self.pairs else 0, PAIR_SHARE * so_far_s)
        left_s = budget_s - self.seconds + spent_s
        return left_s / max(1, round(left_s / seconds)) if left_s > 0 else seconds

    def _evidence(self, analysis: Analysis) -> list[Evidence]:
        both = itertools.combinations(sorted(self.pairs[0]), 2)
        return [
            Evidence([between(pair, *sides) for pair in self.pairs], analysis) for sides in both
        ]

    def is_clear(self) -> bool:
        if len(self.pairs[0]) == 1:
            return len(self.pairs) >= SOLO_PROCESSES
        if len(self.pairs) not in INTERIM_PAIRS:
            return False
        found = self._evidence(interim_analysis(self.spec))
        if self.spec.is_ranking:
            return all(evidence.latency_is_clear for evidence in found)
        return all(self._is_decided(evidence, evidence.is_clear) for evidence in found)

    def _is_decided(self, evidence: Evidence, has_decided_times: bool) -> bool:
        """Say whether the gates are decided. A gate that blocks excuses a mean that is not."""
        if not self.gates or (evidence.latency.verdict == "inconclusive" and not has_decided_times):
            return has_decided_times
        readings, is_final = self._readings(evidence), evidence.analysis.is_final
        is_worse = any(r.is_worse and (is_final or r.is_clear) for r in readings)
        is_slower = "slower" in (evidence.latency.verdict, evidence.mean.verdict)
        return (has_decided_times or is_worse) and are_decided(readings, is_slower, is_final)

    def _readings(self, evidence: Evidence) -> list[Reading]:
        return [gate_reading(metric, evidence) for metric in self.gates]

    def is_settled(self, final: Analysis) -> bool:
        found = self._evidence(final)
        if self.spec.is_ranking:
            return all(evidence.latency.verdict != "inconclusive" for evidence in found)
        return all(self._is_decided(evidence, evidence.is_settled) for evidence in found)

    def _plan_next_pair(self) -> None:
        # An overrun keeps its length from one analysis to the next.
        if not self._is_comparison() or self.limit_s > self.spec.budget_s:
            return
        # Planning reads all the samples, so the plan is kept between interim analyses.
        if (
            len(self.pairs) < INTERIM_PAIRS[0]
            or len(self.pairs) in INTERIM_PAIRS
            or self.pairs is self.stored.pairs
        ):
            self.runner.why_whole = self.runner.why_whole or slices.objection(self.pairs)
            self.planned = self._best_length()
        self.length = "long" if self._is_long_pair_due() else self.planned

    def _is_long_pair_due(self) -> bool:
        """Return True if the heat is half over, has had no long pair, and can afford one."""
        if self.seconds < self.spec.budget_s / 2 or len(self.pairs) < INTERIM_PAIRS[0]:
            return False
        latest = self.pairs[-1]
        round_s = (latest[0].sampled_ns + latest[1].sampled_ns) / latest[1].calls / 1e9
        is_cheap = LONG_PROCESS_CALLS * round_s < LONG_PAIR_SHARE * self.spec.budget_s
        return is_cheap and all(pair[1].calls < LONG_PROCESS_CALLS for pair in self.pairs)

    def _best_length(self) -> Length:
        """Choose a length: short pairs show a clear change soonest, long ones show stalls."""
        [found] = self._evidence(analysis_of(self.spec, is_final=False))
        if len(self.pairs) < INTERIM_PAIRS[0]:
            return "brief" if len(self.pairs) > 1 and found.processes_differ_most else "usual"
        if found.latency.verdict in ("same", "faster"):
            return "long"
        if found.mean_stands_out and found.would_show_stalls:
            return "long"
        return "brief" if found.processes_differ_most else "ample"

    def _is_comparison(self) -> bool:
        return bool(self.pairs) and len(self.pairs[0]) == 2 and not self.spec.is_ranking

    def is_in_doubt(self, final: Analysis) -> bool:
        if not self._is_comparison():
            return False
        self._plan_next_pair()
        [found] = self._evidence(final)
        self.length = "brief" if found.processes_differ_most else "ample"
        return found.is_unshown or any(reading.is_unshown for reading in self._readings(found))
