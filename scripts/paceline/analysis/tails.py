"""The ratio of two sides' 99th percentiles. docs/metrics.md gives the method."""

import math
from collections.abc import Sequence
from statistics import median

import numpy as np
from scipy.special import stdtrit

from paceline.analysis.statistics import WARM_LEAD_IN, Interval, Pair

TAIL = 0.01


class Tails:
    def __init__(self, pairs: Sequence[Pair]) -> None:
        # Lead-in calls are half of the samples, so they count too unless they are slower.
        firsts = (t[0] / t[-1] for pair in pairs for s in pair.values() for t in s.turns)
        is_single = all(samples.lead_in == 1 for pair in pairs for samples in pair.values())
        is_warm = is_single and median(firsts) < WARM_LEAD_IN
        self._times = [
            [np.ravel(pair[side].turns if is_warm else pair[side].kept()) for pair in pairs]
            for side in (0, 1)
        ]
        self._sorted = [np.sort(np.concatenate(times)) for times in self._times]
        self.calls = min(map(len, self._sorted))
        self.p99_ns = [self._quantile(side, 1 - TAIL) for side in (0, 1)]

    def interval(self, alpha: float) -> Interval:
        """Bound the share of calls that lie past the p99, and read the times at those bounds.

        This is Woodruff's interval. The stalls of a machine come in bursts, so the share's error is
        taken from its scatter between pairs, or from independent calls if that is larger.
        """
        ratio, count = self.p99_ns[1] / self.p99_ns[0], len(self._times[0])
        if count < 2:
            return Interval(ratio, 0.0, math.inf)
        # Each side's own p99 fits the estimate, and the lower of the two fits sides that are alike.
        limits = self.p99_ns, [min(self.p99_ns)] * 2
        gaps = (self._excess(1, b) - self._excess(0, a) for a, b in limits)
        between_pairs = count * max(float(np.var(gap, ddof=1)) for gap in gaps)
        independent = sum(TAIL * (1 - TAIL) / len(times) for times in self._sorted)
        error = math.sqrt(max(between_pairs, independent))
        # Half of the difference between the sides' shares is put on each.
        half = float(stdtrit(count - 1, 1 - alpha / 2)) * error / 2
        if half >= TAIL:
            return Interval(ratio, 0.0, math.inf)
        below, above = 1 - TAIL - half, 1 - TAIL + half
        low = self._quantile(1, below) / self._quantile(0, above)
        return Interval(ratio, low, self._quantile(1, above) / self._quantile(0, below))

    def _excess(self, side: int, limit_ns: float) -> np.ndarray:
        """Return each pair's calls past the limit beyond its due, as a share of all the calls."""
        late = np.array([(times > limit_ns).sum() for times in self._times[side]])
        due = late.sum() * np.array(list(map(len, self._times[side]))) / len(self._sorted[side])
        return (late - due) / len(self._sorted[side])

    def _quantile(self, side: int, share: float) -> float:
        times = self._sorted[side]
        index, part = divmod(share * (len(times) - 1), 1)
        lower, upper = times[int(index)], times[min(int(index) + 1, len(times) - 1)]
        return float(lower + part * (upper - lower))
