"""Find the first bad version in an ordered list. The caller does all the measuring."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from paceline.analysis.estimates import Interval
from paceline.support.errors import PacelineError

# An unclear step is measured again with these multiples of the budget.
BUDGET_FACTORS = (1, 2, 4)
WIDEST_THRESHOLD = 0.5


class Unusable(PacelineError):
    """A version that does not build, install or run."""


@dataclass(frozen=True)
class Step:
    """What a heat says of a version, at one threshold."""

    ratio: float
    verdict: str
    # This is None if it cannot be told whether the version is past the threshold.
    is_bad: bool | None
    shown: str
    details: Sequence[str] = ()


# It takes the indices of a baseline and a version, a threshold, and a multiple of the budget.
Measure = Callable[[int, int, float, int], Step]


def of_latency(found: Interval, threshold: float, details: Sequence[str] = ()) -> Step:
    is_bad = None if found.low <= 1 + threshold <= found.high else found.ratio > 1 + threshold
    shown = f"{found.ratio:.3f} [{found.low:.3f}, {found.high:.3f}]"
    return Step(found.ratio, found.verdict(threshold), is_bad, shown, details)


def bisect(count: int, measure: Measure, threshold: float) -> tuple[int, int, float]:
    """Return the last good and the first bad index, and the ratio from end to end."""
    for factor in BUDGET_FACTORS:
        if (whole := measure(0, count - 1, threshold, factor)).verdict != "inconclusive":
            break
    if whole.verdict not in ("slower", "worse"):
        how = f"`{whole.verdict}`: {whole.shown}"
        raise PacelineError(f"nothing to bisect: the last version against the first is {how}")
    # A rate is worse where it is lower.
    change = max(whole.ratio, 1 / whole.ratio)
    # This is the steps' threshold, so that a small change on the way is not taken for the whole.
    halfway = float(f"{min(math.sqrt(change) - 1, WIDEST_THRESHOLD):.2g}")

    def is_bad(index: int) -> bool | None:
        """Return None if it cannot be told: a wrong guess would mislead the search for good."""
        with contextlib.suppress(Unusable):
            for factor in BUDGET_FACTORS:
                if (found := measure(0, index, halfway, factor).is_bad) is not None:
                    return found
        return None

    return *search(count, is_bad), whole.ratio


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
