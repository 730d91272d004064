"""How the chance of error is shared among comparisons, metrics and looks at the data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from paceline.analysis import statistics
from paceline.analysis.statistics import Finding, Interval
from paceline.plugins.metric import ALWAYS_GATED

# The two metrics that always gate split a comparison's chance of error in these shares.
LATENCY_SHARE, MEAN_SHARE = 2 / 3, 1 / 3
# If other metrics gate too, they take this share of it first, and split that evenly.
OTHER_GATES_SHARE = 1 / 2
# The analyses split it too: all interim ones, the end of the first budget, and all later ends.
EARLY_SHARE, FIRST_END_SHARE, LATER_ENDS_SHARE = 0.25, 0.5, 0.25


@dataclass(frozen=True)
class Analysis:
    """One analysis of the pairs so far: an interim one, or the final one when a budget ends."""

    threshold: float
    confidence: float
    # This is the number of comparisons whose intervals must all hold together.
    comparisons: int
    is_final: bool
    # This counts the budgets that had ended before this one.
    continued: int = 0
    # This maps each metric of the config's `gates` to its threshold.
    gates: Mapping[str, float] = field(default_factory=dict)
    # These metrics block only gross harm, so they take no share of the chance of error.
    default_gates: Sequence[str] = ()
    margin: float | None = None

    def is_gate(self, metric: str) -> bool:
        return metric in self.gates or metric in self.default_gates

    @property
    def alpha(self) -> float:
        """Return the part of the allowed chance of error that this analysis may spend."""
        share = FIRST_END_SHARE if self.is_final else EARLY_SHARE / len(statistics.INTERIM_PAIRS)
        if self.is_final and self.continued:
            # Over any number of further budgets, these add up to LATER_ENDS_SHARE.
            share = LATER_ENDS_SHARE / (self.continued * (self.continued + 1))
        return share * (1 - self.confidence)

    @property
    def same_alpha(self) -> float:
        """Return the alpha for `same`. Both one-sided tests must pass, so each gets all of it."""
        return 2 * self.alpha

    def interval_alpha(self, metric_share: float) -> float:
        return self.alpha * metric_share / self.comparisons

    def share_of(self, metric: str) -> float:
        """Return a metric's share of the chance of error. One that cannot block is on its own."""
        others = sum(name not in ALWAYS_GATED for name in self.gates)
        if metric in ALWAYS_GATED:
            share = (LATENCY_SHARE, MEAN_SHARE)[ALWAYS_GATED.index(metric)]
            return share * (1 - OTHER_GATES_SHARE if others else 1)
        return OTHER_GATES_SHARE / others if metric in self.gates else 1.0

    def judge(
        self,
        interval_at: Callable[[float], Interval],
        metric: str,
        threshold: float,
        may_be_same: bool = True,
    ) -> Finding:
        found = interval_at(self.interval_alpha(self.share_of(metric)))
        verdict, bounds = found.verdict(threshold), interval_at(self.same_alpha)
        if verdict not in ("slower", "faster"):
            is_same = may_be_same and bounds.verdict(threshold) == "same"
            verdict = "same" if is_same else "inconclusive"
        return Finding(found, bounds, verdict)
