"""Find the first slow version in an ordered list. The caller does all the measuring."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from paceline.analysis.statistics import Interval
from paceline.support.errors import PacelineError

# An unclear step is measured again with these multiples of the budget.
BUDGET_FACTORS = (1, 2, 4)
WIDEST_THRESHOLD = 0.5


class Unusable(PacelineError):
    """A version that does not build, install or run."""


# It takes the indices of a baseline and a version, a threshold, and a multiple of the budget.
Measure = Callable[[int, int, float, int], Interval]


@dataclass(frozen=True)
class Found:
    last_good: int
    first_slow: int
    whole_ratio: float

    @property
    def skipped(self) -> range:
        """Return the versions that could not be judged. Any may be the real first slow one."""
        return range(self.last_good + 1, self.first_slow)


def bisect(count: int, measure: Measure, threshold: float) -> Found:
    good, slow = 0, count - 1
    whole = _confirm_ends(slow, measure, threshold)
    # Aim halfway to the whole slowdown, so that a small step on the way is not mistaken for it.
    step_threshold = float(f"{min(math.sqrt(whole) - 1, WIDEST_THRESHOLD):.2g}")
    untried = set(range(1, slow))
    while candidates := sorted(index for index in untried if good < index < slow):
        index = min(candidates, key=lambda index: abs(2 * index - good - slow))
        untried.remove(index)
        match _is_slow(index, measure, step_threshold):
            case True:
                slow = index
            case False:
                good = index
    return Found(good, slow, whole)


def _confirm_ends(last: int, measure: Measure, threshold: float) -> float:
    for factor in BUDGET_FACTORS:
        found = measure(0, last, threshold, factor)
        if (verdict := found.verdict(threshold)) != "inconclusive":
            break
    if verdict != "slower":
        raise PacelineError(
            f"nothing to bisect: the last version against the first is `{verdict}`, "
            f"at {found.ratio:.3f} [{found.low:.3f}, {found.high:.3f}]"
        )
    return found.ratio


def _is_slow(index: int, measure: Measure, threshold: float) -> bool | None:
    """Return None if it cannot be told, since a wrong guess would mislead the search for good."""
    for factor in BUDGET_FACTORS:
        try:
            found = measure(0, index, threshold, factor)
        except Unusable:
            return None
        if not found.low <= 1 + threshold <= found.high:
            return found.ratio > 1 + threshold
    return None
