"""One metric's verdict, and what it means for the merge and for the heat."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from paceline.analysis.estimates import Interval
from paceline.analysis.margins import could_hide, margin_for
from paceline.analysis.rule import Finding, judge
from paceline.plan.jobs import Heat
from paceline.plugins import Metric


@dataclass(frozen=True)
class Reading:
    """One metric's result for a comparison. `slower` here means the branch's value is higher."""

    finding: Finding
    # This is the threshold that it was held to, which its floor may have raised.
    threshold: float
    # These are fractions of harm: what blocks if it is worse, what must be ruled out, and what was.
    limit: float
    margin: float
    bound: float
    # The baseline's value comes first, then the branch's.
    values: Sequence[float] = ()
    gates: bool = True
    higher_is_worse: bool = True
    # This says why the branch was not shown to be harmless.
    doubt: str = ""

    @property
    def is_clear(self) -> bool:
        return self.finding.is_clear

    @property
    def harm(self) -> float:
        return self.finding.interval.ratio ** (1 if self.higher_is_worse else -1) - 1

    @property
    def is_worse(self) -> bool:
        return self.finding.verdict == ("slower" if self.higher_is_worse else "faster")

    @property
    def looks_worse(self) -> bool:
        """Return True if it is undecided, and its estimate is past the threshold or missing."""
        return self.finding.verdict == "inconclusive" and not self.harm <= self.threshold

    @property
    def is_harmful(self) -> bool:
        return self.is_worse and self.harm > self.limit

    @property
    def is_unshown(self) -> bool:
        """Return True for a gate that is shown to be neither harmful nor within its margin."""
        return self.gates and not (self.is_harmful or self.bound < self.margin)


def threshold_for(
    metric: Metric, spec: Heat, baseline: float, least: float = 0.0, allowed: float = 1.0
) -> float:
    """Return the threshold of the metric's gate or else its own, on top of an `allowed` ratio."""
    asked = spec.gates.get(metric.name, max(metric.threshold, spec.threshold))
    return _on_top_of(allowed, max(asked, least, metric.floor / baseline))


def read(
    metric: Metric,
    spec: Heat,
    values: Sequence[float],
    interval_at: Callable[[float], Interval],
    pairs: int = 1,
    least_threshold: float = 0.0,
    may_be_same: bool = True,
    allowed: float = 1.0,
) -> Reading:
    """Judge a metric by its interval."""
    threshold = threshold_for(metric, spec, values[0], least_threshold, allowed)
    finding = judge(spec, metric.name, interval_at, pairs, threshold, may_be_same)
    found, rises = finding.bounds, metric.higher_is_worse
    limit = least_harm = threshold if rises else 1 / max(1 - threshold, 1e-9) - 1
    if metric.name in spec.default_gates and (gross := metric.default_gate):
        limit = max(limit, _on_top_of(allowed, gross.fraction), gross.floor / values[0])
    bound, doubt = (found if rises else found.inverted()).high - 1, ""
    if finding.verdict == "inconclusive" and bound >= least_harm:
        doubt = could_hide(found.high, "rise") if rises else could_hide(2 - found.low, "fall")
    elif finding.verdict == "inconclusive" and not may_be_same:
        doubt = "could hide a rare stall, as its workers made too few calls"
    margin, gates = max(margin_for(0.0, spec.margin), 2 * limit), spec.is_gate(metric.name)
    return Reading(finding, threshold, limit, margin, bound, values, gates, rises, doubt)


def unmeasured(
    metric: Metric, spec: Heat, cause: str, values: Sequence[float] = (math.nan, math.nan)
) -> Reading:
    """Give a metric that has no ratio its row. If it gates it blocks, since nothing was shown."""
    nothing = Interval(math.nan, 0.0, math.inf)
    unknown = Finding(nothing, nothing, "inconclusive")
    limit, gates = threshold_for(metric, spec, math.inf), spec.is_gate(metric.name)
    return Reading(unknown, limit, limit, margin_for(limit), math.inf, values, gates, doubt=cause)


def _on_top_of(ratio: float, fraction: float) -> float:
    return ratio * fraction + (ratio - 1)
