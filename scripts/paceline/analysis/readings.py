"""One metric's verdict, and what it means for the merge and for the heat."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import TYPE_CHECKING

from paceline.analysis import statistics
from paceline.analysis.margins import could_hide, gross_ratio
from paceline.analysis.statistics import Finding, Interval
from paceline.plugins import Metric

if TYPE_CHECKING:
    from paceline.analysis.verdicts import Analysis

# An undecided gate blocks if its estimate is gross, and it is worse at this two-sided alpha.
GROSS_ALPHA = 0.02


@dataclass(frozen=True)
class Reading:
    """One metric's result for a comparison. `slower` here means the branch's value is higher."""

    # The baseline's value comes first, then the branch's.
    values: Sequence[float]
    finding: Finding
    gates: bool = False
    # This says why the branch was not shown to be harmless.
    doubt: str = ""
    blocks: bool = False
    # This is the threshold that it was held to, which its floor may have raised.
    threshold: float = 0.0
    is_worse: bool = False
    # It is undecided, and its estimate is past the threshold, or there is none.
    looks_worse: bool = False
    looks_gross: bool = False

    @property
    def is_settled(self) -> bool:
        return self.finding.verdict != "inconclusive"

    @property
    def is_clear(self) -> bool:
        """Return True if it is decided, and too far from the thresholds to change."""
        return self.is_settled and self.finding.bounds.is_clear(self.threshold)


def read_pairs(metric: Metric, analysis: Analysis, values: Sequence[Sequence[float]]) -> Reading:
    """Judge a metric by the ratio of the two sides' values in each pair."""
    if not values:
        return unmeasured(metric, analysis, "was not measured")
    medians = [median(side) for side in zip(*values, strict=True)]
    if not all(0 < value < math.inf for pair in values for value in pair):
        cause = "has no ratio, since some of its values are not positive numbers"
        return unmeasured(metric, analysis, cause, medians)
    log_ratios = [math.log(branch / baseline) for baseline, branch in values]
    return read(metric, analysis, medians, partial(statistics.interval, log_ratios))


def read(
    metric: Metric,
    analysis: Analysis,
    values: Sequence[float],
    interval_at: Callable[[float], Interval],
    least_threshold: float = 0.0,
    may_be_same: bool = True,
) -> Reading:
    """Judge a metric by its interval, at the threshold of its gate or else at its own."""
    asked = analysis.gates.get(metric.name, max(metric.threshold, analysis.threshold))
    threshold = max(asked, least_threshold, metric.floor / values[0])
    if not (gates := metric.name in analysis.gates):
        # It had no say in when the heat stopped, so this is its only analysis.
        analysis = dataclasses.replace(analysis, is_final=True, continued=0)
    finding = analysis.judge(interval_at, metric.name, threshold, may_be_same)

    def harm(found: Interval) -> Interval:
        return found if metric.higher_is_worse else found.inverted()

    limit = 1 + threshold if metric.higher_is_worse else 1 / max(1 - threshold, 1e-9)
    is_worse = finding.verdict == ("slower" if metric.higher_is_worse else "faster")
    is_open, found = finding.verdict == "inconclusive", harm(finding.interval)
    looks_gross = is_open and found.ratio >= max(gross_ratio(threshold), limit)
    loose = harm(interval_at(GROSS_ALPHA)) if looks_gross else None
    is_likely = loose is not None and (loose.low > 1 or loose.high == math.inf)
    doubt = ""
    if is_open and harm(finding.bounds).high >= limit:
        fall = could_hide(2 - finding.interval.low, "fall")
        doubt = could_hide(found.high, "rise") if metric.higher_is_worse else fall
    elif is_open and not may_be_same:
        doubt = "could hide a rare stall, as its workers made too few calls"
    return Reading(
        values,
        finding,
        gates,
        doubt,
        blocks=gates and (is_worse or is_likely),
        threshold=threshold,
        is_worse=is_worse,
        looks_worse=is_open and found.ratio > limit,
        looks_gross=looks_gross,
    )


def unmeasured(
    metric: Metric, analysis: Analysis, cause: str, values: Sequence[float] = (math.nan, math.nan)
) -> Reading:
    """Give a metric that has no ratio its row. If it gates it blocks, since nothing was shown."""
    unknown, gates = Interval(math.nan, 0.0, math.inf), metric.name in analysis.gates
    threshold = analysis.gates.get(metric.name, max(metric.threshold, analysis.threshold))
    finding = Finding(unknown, unknown, "inconclusive")
    return Reading(values, finding, gates, cause, gates, threshold, False, True, True)


def are_decided(gates: Iterable[Reading], is_blocked: bool, is_final: bool) -> bool:
    """Say whether more samples would be wasted on these gates.

    Once anything blocks the merge, only those that look worse too are worth waiting for.
    """
    waiting = []
    for reading in gates:
        if reading.is_settled if is_final else reading.is_clear:
            is_blocked = is_blocked or reading.is_worse
        else:
            waiting.append(reading)
    return not waiting or (is_blocked and not any(r.looks_worse or r.is_worse for r in waiting))
