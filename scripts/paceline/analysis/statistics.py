"""From raw samples to intervals and verdicts. Pure functions; docs/method.md explains them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

import numpy as np
from scipy.special import stdtrit

from paceline.store.records import WorkerSamples

Verdict = Literal["slower", "faster", "same", "inconclusive"]
Pair = dict[int, WorkerSamples]

# A heat runs an interim analysis, and may stop early, at each of these numbers of pairs.
INTERIM_PAIRS = (3, 4, 5, 6, 7, 8, 12, 18, 27, 41, 62, 93, 140, 210, 315)
# A heat stops as if the run had this many times more comparisons, so its verdict survives growth.
STOP_HEADROOM = 4
WARM_LEAD_IN = 1.05
PAIR_TRIM = 0.2
FEWEST_PAIRS_TO_TRIM = 8
FEWEST_PAIRS_FOR_MISHAP, MISHAP_SHARE = 8, 0.75
FEWEST_PAIRS_TO_ADVISE = 5
MOST_PAIRS_TO_ADVISE = 5000
ROUND_TRIM = 0.3


@dataclass(frozen=True)
class Interval:
    ratio: float
    low: float
    high: float

    def verdict(self, threshold: float) -> Verdict:
        if self.low > 1 and self.ratio > 1 + threshold:
            return "slower"
        if self.high < 1 and self.ratio < 1 - threshold:
            return "faster"
        if 1 - threshold < self.low and self.high < 1 + threshold:
            return "same"
        return "inconclusive"

    def inverted(self) -> "Interval":
        return Interval(1 / self.ratio, 1 / self.high, 1 / self.low if self.low else math.inf)

    def is_clear(self, threshold: float) -> bool:
        """Return True if neither threshold is inside it, so more samples would not matter."""
        return not any(self.low <= edge <= self.high for edge in (1 - threshold, 1 + threshold))


@dataclass(frozen=True)
class Finding:
    interval: Interval
    # The equivalence test's bounds hold for this comparison alone, so they are narrower.
    bounds: Interval
    verdict: Verdict


def between(pair: Pair, baseline: int, branch: int) -> Pair:
    """Pick two of a heat's sides, and renumber them as 0 (baseline) and 1 (branch)."""
    return {0: pair[baseline], 1: pair[branch]}


def round_log_ratios(pair: Pair) -> np.ndarray:
    """Return log(branch / baseline) of each turn's median, or of each call if lead-ins are warm."""
    baseline, branch = (np.array(pair[index].turns, dtype=float) for index in (0, 1))
    if pair[0].spans:
        # The calls of such a turn differ, and a median would miss a client that waits through it.
        return np.log(branch.mean(axis=1) / baseline.mean(axis=1))
    if baseline.shape == branch.shape and all(map(lead_ins_are_warm, pair.values())):
        return np.log(branch / baseline).ravel()
    baseline, branch = (np.array([median(turn) for turn in pair[index].kept()]) for index in (0, 1))
    return np.log(branch / baseline)


def interval(log_ratios: Sequence[float], alpha: float) -> Interval:
    center, spread = _center_and_spread(log_ratios)
    if len(log_ratios) < 2:
        return Interval(math.exp(center), 0.0, math.inf)
    return _around(center, _half_width(spread, len(log_ratios), alpha))


def ratio_of_totals(totals: np.ndarray, alpha: float) -> Interval:
    """Estimate the ratio of total times from [pair, side] totals, untrimmed so stalls count.

    The standard error is the jackknife's. An effect that only one pair shows then stays within
    about one standard error of zero, however large it is and however long that pair was.
    """
    whole, count = totals.sum(axis=0), len(totals)
    center = math.log(whole[1] / whole[0])
    if count < 2:
        return Interval(math.exp(center), 0.0, math.inf)
    without = np.log((whole[1] - totals[:, 1]) / (whole[0] - totals[:, 0]))
    error = math.sqrt((count - 1) * float(without.var()))
    return _around(center, float(stdtrit(count - 1, 1 - alpha / 2)) * error)


def without_mishap(totals: np.ndarray) -> np.ndarray:
    """Leave out the one pair that holds most of the scatter, as a stall of the machine makes."""
    if len(totals) < FEWEST_PAIRS_FOR_MISHAP:
        return totals
    residuals = (totals[:, 1] - np.median(totals[:, 1] / totals[:, 0]) * totals[:, 0]) ** 2
    is_mishap = residuals.max() > MISHAP_SHARE * residuals.sum()
    return np.delete(totals, residuals.argmax(), axis=0) if is_mishap else totals


def pairs_to_settle(log_ratios: Sequence[float], threshold: float, alpha: float) -> int | None:
    """Estimate how many pairs would give a verdict if the ratio and the scatter stay the same."""
    if len(log_ratios) < INTERIM_PAIRS[0]:
        return FEWEST_PAIRS_TO_ADVISE
    center, spread = _center_and_spread(log_ratios)
    count = len(log_ratios)
    while (count := math.ceil(count * 1.25)) <= MOST_PAIRS_TO_ADVISE:
        # Without the margin of 1.5, the longer heat would settle only half of the time.
        found = _around(center, 1.5 * _half_width(spread, count, alpha))
        if found.verdict(threshold) != "inconclusive":
            return count
    return None


def scatter(log_ratios: np.ndarray) -> float:
    """Return a robust standard deviation."""
    return float(1.4826 * np.median(np.abs(log_ratios - np.median(log_ratios))))


def lead_ins_are_warm(*workers: WorkerSamples) -> bool:
    """Return True if the lone lead-in calls (half the samples) are fast enough to count too."""
    firsts = (turn[0] / turn[-1] for samples in workers for turn in samples.turns)
    return all(samples.lead_in == 1 for samples in workers) and median(firsts) < WARM_LEAD_IN


def _around(center: float, half: float) -> Interval:
    # Past e^50 the interval says nothing, and exp would overflow.
    half = min(half, 50.0)
    return Interval(math.exp(center), math.exp(center - half), math.exp(center + half))


def _trimmed_count(count: int) -> int:
    return int(PAIR_TRIM * count) if count >= FEWEST_PAIRS_TO_TRIM else 0


def _center_and_spread(values: Sequence[float]) -> tuple[float, float]:
    """Return the trimmed mean, and the spread that Yuen's standard error uses for it."""
    ordered, cut = np.sort(values), _trimmed_count(len(values))
    kept = ordered[cut : len(ordered) - cut]
    if len(kept) < 2:
        return float(kept[0]), math.inf
    winsorized = np.clip(ordered, kept[0], kept[-1])
    squares = float(np.sum((winsorized - winsorized.mean()) ** 2))
    return float(kept.mean()), math.sqrt(len(ordered) * squares / (len(kept) * (len(kept) - 1)))


def _half_width(spread: float, count: int, alpha: float) -> float:
    freedom = max(1, count - 2 * _trimmed_count(count) - 1)
    return float(stdtrit(freedom, 1 - alpha / 2)) * spread / math.sqrt(count)


def trimmed_mean(values: np.ndarray) -> np.ndarray:
    """Average along the first axis without the extremes. Three values give the middle one."""
    cut = int(ROUND_TRIM * (len(values) + 1)) if len(values) > 2 else 0
    return np.sort(values, axis=0)[cut : len(values) - cut].mean(axis=0)
