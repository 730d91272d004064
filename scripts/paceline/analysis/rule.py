"""The sequential rule, which may be checked after any pair. docs/method.md gives the reasons."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from paceline.analysis.estimates import Interval, Verdict
from paceline.plan.jobs import Heat
from paceline.plugins.metric import ALWAYS_GATED, SUITE

FEWEST_PAIRS = 3
# These are shares of 1 - confidence. Those of tests that are repeated are divided by the pairs.
INTERVAL_SHARE, REPEATED_SHARE, BLOCK_SHARE = 0.5, 0.25, 0.2

IntervalAt = Callable[[float], Interval]


@dataclass(frozen=True)
class Finding:
    interval: Interval
    # Each of these ends holds however often it is looked at.
    bounds: Interval
    verdict: Verdict
    # More pairs would change nothing.
    is_clear: bool = False


def bounds_of(spec: Heat, interval_at: IntervalAt, pairs: int) -> Interval:
    """Rule out each ratio that Wald's test rejects in favour of no change, or that is far off."""
    near = interval_at(INTERVAL_SHARE * (1 - spec.confidence))
    far = interval_at(REPEATED_SHARE * (1 - spec.confidence) / pairs)
    center = math.log(near.ratio)

    def reach(end: float) -> float:
        return math.exp(math.hypot(center, math.log(end) - center)) if end else math.inf

    low, high = near.ratio / reach(near.low), near.ratio * reach(near.high)
    return Interval(near.ratio, max(low, far.low), min(high, far.high))


def judge(
    spec: Heat,
    metric: str,
    interval_at: IntervalAt,
    pairs: int,
    threshold: float,
    may_be_same: bool = True,
) -> Finding:
    """A change that would block has to stand out among all the gates of the run's comparisons."""
    alpha, gates = 1 - spec.confidence, {*ALWAYS_GATED, *spec.gates}
    # The suite of a run's only comparison is that comparison again.
    gates |= {SUITE} if metric == SUITE or spec.comparisons > 1 else set()
    found, bounds = interval_at(INTERVAL_SHARE * alpha), bounds_of(spec, interval_at, pairs)
    alpha *= BLOCK_SHARE / (len(gates) * spec.comparisons) if metric in gates else INTERVAL_SHARE
    if (verdict := interval_at(alpha).verdict(threshold)) in ("slower", "faster"):
        is_sure = interval_at(alpha / pairs).verdict(threshold) == verdict
        return Finding(found, bounds, verdict, is_sure and bounds.is_clear(threshold))
    is_same = may_be_same and bounds.verdict(threshold) == "same"
    return Finding(found, bounds, "same" if is_same else "inconclusive", is_same)
