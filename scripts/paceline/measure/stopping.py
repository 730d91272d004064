"""The stopping rule, for process pairs and for cold starts alike."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from paceline.analysis.chances import Analysis
from paceline.analysis.readings import Reading
from paceline.analysis.statistics import INTERIM_PAIRS, STOP_HEADROOM, Pair
from paceline.analysis.verdicts import Evidence
from paceline.plan.jobs import Heat
from paceline.plugins import Metric
from paceline.support.errors import PacelineError

# Past its budget, a heat is judged again each time that its pairs have grown by this factor.
OVERRUN_GROWTH = 2


@dataclass(frozen=True)
class TimedPairs:
    pairs: list[Pair]
    seconds: float
    ended: Literal["decided", "budget"]
    # This counts the earlier budgets that ended. Each was an analysis, with its chance of error.
    continued: int = 0
    is_settled: bool = True


def analysis_of(spec: Heat, is_final: bool, continued: int = 0) -> Analysis:
    settings = spec.threshold, spec.confidence, spec.comparisons
    return Analysis(*settings, is_final, continued, spec.gates, spec.default_gates, spec.margin)


def interim_analysis(spec: Heat) -> Analysis:
    """Return the analysis that may stop a heat early. It leaves the run room to grow."""
    larger = dataclasses.replace(spec, comparisons=spec.comparisons * STOP_HEADROOM)
    return analysis_of(larger, is_final=False)


def gate_reading(metric: Metric, evidence: Evidence) -> Reading:
    try:
        return metric.compare(evidence)
    except Exception as error:
        raise PacelineError(f"the metric `{metric.name}` gates, but failed: {error!r}") from error


class Sampling(ABC):
    """Add pairs until a look at them is clear, or the time is spent and no gate is in doubt."""

    def __init__(
        self, spec: Heat, budget_s: float, stored: TimedPairs | None, clock: Callable[[], float]
    ) -> None:
        self.spec, self.clock = spec, clock
        self.stored = stored or TimedPairs([], 0.0, "budget")
        self.pairs, self.began = self.stored.pairs, clock() - self.stored.seconds
        self.limit_s, self.longest_s = budget_s, budget_s + spec.overrun_s
        self.most_pairs = math.inf
        # This counts the final analyses so far. One pair has no interval, so it spends no error.
        self.ends = self.stored.continued + (len(self.pairs) > 1)

    @property
    def seconds(self) -> float:
        return self.clock() - self.began

    def run(self) -> TimedPairs:
        """Run at least one pair, or go on from the stored ones, whose time counts as spent."""
        if self.pairs and not self.goes_on():
            return self.stored
        while pair := self.next_pair():
            # If a side failed part of the way, drop its samples from the earlier pairs too.
            self.pairs = [{side: each[side] for side in pair} for each in [*self.pairs, pair]]
            if self.is_clear():
                return TimedPairs(self.pairs, self.seconds, "decided", self.ends)
            if not self.goes_on():
                is_settled = self.is_settled(analysis_of(self.spec, True, self.ends))
                return TimedPairs(self.pairs, self.seconds, "budget", self.ends, is_settled)
        return TimedPairs([], self.seconds, "decided")

    def goes_on(self) -> bool:
        if self.seconds + self.next_pair_s() < self.limit_s and len(self.pairs) < self.most_pairs:
            return True
        has_time = self.seconds + self.next_pair_s() < self.longest_s
        if not (has_time and self.is_in_doubt(analysis_of(self.spec, True, self.ends))):
            return False
        self.limit_s = self.longest_s
        self.most_pairs = max(INTERIM_PAIRS[0], OVERRUN_GROWTH * len(self.pairs))
        self.ends += len(self.pairs) > 1
        return True

    @abstractmethod
    def next_pair(self) -> Pair:
        """Run a pair. An empty one ends the sampling, with no result."""

    @abstractmethod
    def next_pair_s(self) -> float:
        """Estimate the least seconds that another pair takes."""

    @abstractmethod
    def is_clear(self) -> bool:
        """Say whether it may stop before its time is spent."""

    @abstractmethod
    def is_in_doubt(self, final: Analysis) -> bool:
        """Say whether it has to go on past its budget."""

    @abstractmethod
    def is_settled(self, final: Analysis) -> bool:
        """Say whether a larger budget would have nothing left to decide."""
