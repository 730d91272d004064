"""What a soak test shows. One pair cannot tell harm from a mishap, so harm has to repeat.

Late latency is read in the second half and in each quarter, with nothing trimmed, so one long
stall counts. Its error comes from the rounds that favour the branch, which hold the machine's
noise and none of the branch's stalls.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import numpy as np

from paceline.analysis.estimates import Interval
from paceline.analysis.readings import Reading, read, threshold_for
from paceline.analysis.rounds import Pair
from paceline.plan.jobs import Heat
from paceline.plugins import Metric

PAIRS_TO_CONFIRM = 3
LATENCY_STRETCHES = 4
GROWTH_STRETCHES = 3
STANDARD_ERRORS = 2


class Seen(NamedTuple):
    """What one pair showed: the baseline's value and the branch's, and their ratio."""

    values: Sequence[float]
    interval: Interval


def read_soak(
    metric: Metric,
    spec: Heat,
    seen: Sequence[Seen],
    least_threshold: float = 0.0,
    allowed: float = 1.0,
) -> Reading:
    """Judge a metric by the least harm that any pair showed."""
    values, found = min(seen, key=lambda each: each.interval.high)
    low = min(each.interval.low for each in seen)
    threshold = threshold_for(metric, spec, values[0], least_threshold, allowed)
    found = Interval(found.ratio, low, found.high)
    if len(seen) < PAIRS_TO_CONFIRM and found.verdict(threshold) == "slower":
        found = Interval(found.ratio, 0.0, math.inf)
    return read(metric, spec, values, lambda _: found, 1, least_threshold, allowed=allowed)


def worst_stretch(pair: Pair, usual_ratio: float) -> Seen:
    """Find where the branch is most surely slow: in the second half, or in one quarter."""
    times = np.array([np.mean(pair[side].turns, axis=1) for side in (0, 1)]).T / 1e6
    # The machine slows either side alike, so rounds that favour the branch measure its noise.
    # The others would count the branch's own stalls as noise.
    lucky = np.minimum(times[:, 1] - usual_ratio * times[:, 0], 0)
    parts = min(LATENCY_STRETCHES, len(times))
    # The middle quarter leaves out a stall of the baseline.
    variance = 2 * median(float(np.mean(part**2)) for part in np.array_split(lucky, parts))

    def seen_in(rounds: np.ndarray) -> Seen:
        baseline, branch = map(float, rounds.mean(axis=0))
        half = STANDARD_ERRORS * math.sqrt(variance / len(rounds))
        ends = branch, max(0.0, branch - half), branch + half
        return Seen((baseline, branch), Interval(*(end / baseline for end in ends)))

    stretches = map(seen_in, [times[len(times) // 2 :], *np.array_split(times, parts)])
    return max(stretches, key=lambda seen: seen.interval.low)


def growth_per_call(points: Sequence[Sequence[int]]) -> float:
    """Return the bytes that each call adds, or NaN if unknown. A leak may start halfway."""
    # An arena may fill only in the second call, and a slow model may get just one to warm up.
    points = points[1:] if len(points) > GROWTH_STRETCHES + 1 else points
    late = [point for point in points if 2 * point[0] >= points[-1][0]]
    known = [_slope(part) for part in (points, late) if len(part) > GROWTH_STRETCHES]
    return max(known, default=math.nan)


def _slope(points: Sequence[Sequence[int]]) -> float:
    """Return the bytes that each call adds, by whichever counter shows more.

    It is the middle one of the slopes over three stretches, so one step up counts for nothing.
    """
    first, last = points[0][0], points[-1][0]
    ends = [0]
    for part in range(1, GROWTH_STRETCHES):
        due = first + part * (last - first) / GROWTH_STRETCHES
        free = range(ends[-1] + 1, len(points) - GROWTH_STRETCHES + part)
        ends.append(min((abs(points[index][0] - due), index) for index in free)[1])
    stretches = list(pairwise(points[index] for index in [*ends, -1]))
    counters = (counter for counter in (1, 2) if points[0][counter])
    return max(median((b[c] - a[c]) / (b[0] - a[0]) for a, b in stretches) for c in counters)
