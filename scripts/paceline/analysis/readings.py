"""One metric's verdict, and what it means for the merge and for the heat."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from paceline.analysis.chances import Analysis
from paceline.analysis.margins import could_hide, margin_for
from paceline.analysis.statistics import Finding, Interval
from paceline.plugins import Metric


@dataclass(frozen=True)
class Reading:
    """One metric's result for a comparison. `slower` here means the branch's value is higher."""

    # The baseline's value comes first, then the branch's.
    values: Sequence[float]
    finding: Finding
    gates: bool = False
    # This says why the branch was not shown to be harmless.
    doubt: str = ""
    # This is the threshold that it was held to, which its floor may have raised.
    threshold: float = 0.0
    is_worse: bool = False
    # It is undecided, and its estimate is past the threshold, or there is none.
    looks_worse: bool = False
    # These are fractions of harm: its estimate, what was ruled out, what blocks if it is worse,
    # and what must be ruled out.
    harm: float = math.nan
    bound: float = math.inf
    limit: float = 0.0
    margin: float = 0.0

    @property
    def is_harmful(self) -> bool:
        return self.is_worse and self.harm > self.limit

    @property
    def is_unshown(self) -> bool:
        """Return True for a gate that is shown to be neither harmful nor within its margin."""
        return self.gates and not (self.is_harmful or self.bound < self.margin)

    @property
    def is_settled(self) -> bool:
        return self.finding.verdict != "inconclusive"

    @property
    def is_clear(self) -> bool:
        """Return True if it is decided, and too far from the thresholds to change."""
        return self.is_settled and self.finding.bounds.is_clear(self.threshold)


def threshold_for(
    metric: Metric, analysis: Analysis, baseline: float, least: float = 0.0, allowed: float = 1.0
) -> float:
    """Return the threshold of the metric's gate or else its own, on top of an `allowed` ratio."""
    asked = analysis.gates.get(metric.name, max(metric.threshold, analysis.threshold))
    return _on_top_of(allowed, max(asked, least, metric.floor / baseline))


def read(
    metric: Metric,
    analysis: Analysis,
    values: Sequence[float],
    interval_at: Callable[[float], Interval],
    least_threshold: float = 0.0,
    may_be_same: bool = True,
    allowed: float = 1.0,
) -> Reading:
    """Judge a metric by its interval."""
    threshold = threshold_for(metric, analysis, values[0], least_threshold, allowed)
    if not (gates := analysis.is_gate(metric.name)):
        # It had no say in when the heat stopped, so this is its only analysis.
        analysis = dataclasses.replace(analysis, is_final=True, continued=0)
    finding = analysis.judge(interval_at, metric.name, threshold, may_be_same)

    def harm(found: Interval) -> Interval:
        return found if metric.higher_is_worse else found.inverted()

    limit = least_harm = threshold if metric.higher_is_worse else 1 / max(1 - threshold, 1e-9) - 1
    if metric.name in analysis.default_gates and (gross := metric.default_gate):
        limit = max(limit, _on_top_of(allowed, gross.fraction), gross.floor / values[0])
    is_open, found = finding.verdict == "inconclusive", harm(finding.interval)
    bound, doubt = harm(finding.bounds).high - 1, ""
    if is_open and bound >= least_harm:
        fall = could_hide(2 - finding.interval.low, "fall")
        doubt = could_hide(found.high, "rise") if metric.higher_is_worse else fall
    elif is_open and not may_be_same:
        doubt = "could hide a rare stall, as its workers made too few calls"
    return Reading(
        values,
        finding,
        gates,
        doubt,
        threshold,
        is_worse=finding.verdict == ("slower" if metric.higher_is_worse else "faster"),
        looks_worse=is_open and found.ratio - 1 > least_harm,
        harm=found.ratio - 1,
        bound=bound,
        limit=limit,
        margin=max(margin_for(0.0, analysis.margin), 2 * limit),
    )


def unmeasured(
    metric: Metric, analysis: Analysis, cause: str, values: Sequence[float] = (math.nan, math.nan)
) -> Reading:
    """Give a metric that has no ratio its row. If it gates it blocks, since nothing was shown."""
    unknown = Interval(math.nan, 0.0, math.inf)
    threshold = threshold_for(metric, analysis, math.inf)
    finding, gates = Finding(unknown, unknown, "inconclusive"), analysis.is_gate(metric.name)
    margin = margin_for(threshold)
    return Reading(
        values, finding, gates, cause, threshold, looks_worse=True, limit=threshold, margin=margin
    )


def _on_top_of(ratio: float, fraction: float) -> float:
    return ratio * fraction + (ratio - 1)


def are_decided(gates: Iterable[Reading], is_blocked: bool, is_final: bool) -> bool:
    """Say whether more samples would be wasted on these gates.

    Once anything blocks the merge, only those that could block too are worth waiting for.
    """
    waiting = []
    for reading in gates:
        if reading.is_settled if is_final else reading.is_clear:
            is_blocked = is_blocked or reading.is_worse
        else:
            waiting.append(reading)
    is_awaited = any(r.looks_worse or r.is_worse or r.is_unshown for r in waiting)
    return not waiting or (is_blocked and not is_awaited)
