"""The ratio of two sides' 99th percentiles.

A ratio lies in its interval if dividing the branch's times by it would leave both sides equal
shares of their slowest 1%, within the error that the scatter between pairs gives.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.special import stdtrit

from paceline.analysis.estimates import Interval
from paceline.analysis.rounds import Pair, lead_ins_are_warm

TAIL = 0.01
# Each candidate ratio puts so much more of the branch in the tail, and so much less of the other.
SHIFTS = np.linspace(-TAIL, TAIL, 81)


class Tails:
    def __init__(self, pairs: Sequence[Pair]) -> None:
        is_warm = lead_ins_are_warm(*(samples for pair in pairs for samples in pair.values()))
        self._times = [
            [np.sort(pair[side].turns if is_warm else pair[side].kept(), None) for pair in pairs]
            for side in (0, 1)
        ]
        pooled = [np.concatenate(times) for times in self._times]
        self._counts = list(map(len, pooled))
        self._limits = [
            np.quantile(times, np.clip(1 - TAIL + sign * SHIFTS, 0, 1))
            for times, sign in zip(pooled, (1, -1), strict=True)
        ]
        self.calls = min(self._counts)
        self.p99_ns = [float(limits[len(SHIFTS) // 2]) for limits in self._limits]

    def interval(self, alpha: float) -> Interval:
        """Keep the ratios that would leave the two sides equal shares of their common tail."""
        ratio, count = self.p99_ns[1] / self.p99_ns[0], len(self._times[0])
        if count < 2:
            return Interval(ratio, 0.0, math.inf)
        kept = np.flatnonzero(
            2 * np.abs(SHIFTS) <= stdtrit(count - 1, 1 - alpha / 2) * self._errors
        )
        # They fall as the shift grows. Each bound is the first that is ruled out, if any is.
        ratios = [math.inf, *(self._limits[1] / self._limits[0]).tolist(), 0.0]
        return Interval(ratio, ratios[kept[-1] + 2], ratios[kept[0]])

    @cached_property
    def _errors(self) -> np.ndarray:
        """Return the standard error of the difference in shares, for each candidate.

        A machine's stalls come in bursts, so it is taken from the scatter between pairs, or from
        independent calls if that is larger.
        """
        gaps = self._excess(1) - self._excess(0)
        independent = sum(TAIL * (1 - TAIL) / count for count in self._counts)
        return np.sqrt(np.maximum(len(gaps) * gaps.var(axis=0, ddof=1), independent))

    def _excess(self, side: int) -> np.ndarray:
        """Return each pair's calls past each limit beyond its due, as a share of all the calls."""
        times, limits, count = self._times[side], self._limits[side], self._counts[side]
        late = np.array([len(own) - own.searchsorted(limits, "right") for own in times])
        due = np.outer([len(own) / count for own in times], late.sum(axis=0))
        return (late - due) / count
