"""Find the first bad version in an ordered list. The caller does all the measuring."""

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
    whole = _confirm_ends(count - 1, measure, threshold)
    step_threshold = halfway_to(whole)
    return Found(*search(count, lambda index: _is_slow(index, measure, step_threshold)), whole)


def halfway_to(ratio: float) -> float:
    """Give the steps' threshold, so that a small change on the way is not taken for the whole."""
    return float(f"{min(math.sqrt(ratio) - 1, WIDEST_THRESHOLD):.2g}")


def search(count: int, is_bad: Callable[[int], bool | None]) -> tuple[int, int]:
    """Return the last good and the first bad index. `is_bad` gives None for one to be skipped."""
    good, bad = 0, count - 1
    untried = set(range(1, bad))
    while candidates := sorted(index for index in untried if good < index < bad):
        index = min(candidates, key=lambda index: abs(2 * index - good - bad))
        untried.remove(index)
        match is_bad(index):
            case True:
                bad = index
            case False:
                good = index
    return good, bad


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
