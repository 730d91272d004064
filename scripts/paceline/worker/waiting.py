"""Find out whether a timed call covers a card's work, without trusting any call that says it waits.

Answers cannot reach the host before they are computed. So if timed calls leave work in the card's
queue, then fetching fresh answers takes longer straight after them than on an idle card.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from statistics import median_low
from time import perf_counter_ns

# Medians count, since one call may be far quicker than the rest. A verdict of "it waits" ends them.
FEWEST_TRIALS, MOST_TRIALS = 3, 15
# A delay counts from this share of both the calls and the fetch, which noise does not reach.
LEAST_SHARE = 0.25
LEAST_DELAY_NS = 200_000
MOST_CALLS = 16


def work_left(
    calls: Callable[[int], list[int]],
    fetch: Callable[[], object],
    clock: Callable[[], int] = perf_counter_ns,
) -> tuple[float, float] | None:
    """Give the milliseconds of a timed call and of the work that it leaves, if it leaves any."""

    def fetch_ns() -> int:
        began = clock()
        fetch()
        return clock() - began

    def trials(count: int) -> tuple[int, int, int]:
        times = []
        for trial in range(1, MOST_TRIALS + 1):
            times.append((fetch_ns(), sum(calls(count)), fetch_ns()))
            idle, timed, after = map(median_low, zip(*times))
            is_late = after - idle > max(LEAST_SHARE * max(idle, timed), LEAST_DELAY_NS)
            if trial >= FEWEST_TRIALS and not is_late:
                return idle, timed, 0
        return idle, timed, after - idle

    calls(1)
    fetch()
    count, (idle, timed, left) = 1, trials(1)
    # If the fetch is the longer by far, the work of one call might be lost in it.
    if not left and idle > 2 * timed:
        count = min(MOST_CALLS, math.ceil(idle / max(1, timed)))
        _, timed, left = trials(count)
    return (timed / count / 1e6, left / count / 1e6) if left else None
