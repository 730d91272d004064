"""Log ratios with their standard errors, from the values of a heat's pairs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import chdtri, stdtrit

Verdict = Literal["slower", "faster", "same", "inconclusive"]

# About one process in ten is several percent slow all its life, so each end is trimmed.
PAIR_TRIM, FEWEST_PAIRS_TO_TRIM = 0.2, 8
# Borrowed noise brings a heat's degrees of freedom up to this many, and then fades out.
MOST_FREEDOM = 10
# A calm heat borrows no more noise than would leave its pairs this chance of lying so close.
CHANCE_OF_CALM = 0.001
FEWEST_PAIRS_FOR_MISHAP, MISHAP_SHARE = 8, 0.75
# Past e^50 an interval says nothing, and exp would overflow.
WIDEST = 50.0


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
class Estimate:
    log_ratio: float
    error: float
    freedom: float
    # The method may bias it by this much, which no number of pairs averages out.
    slack: float = 0.0

    def interval(self, alpha: float) -> Interval:
        center = self.log_ratio
        if not self.freedom:
            return Interval(math.exp(center), 0.0, math.inf)
        half = min(-float(stdtrit(self.freedom, alpha / 2)) * self.error, WIDEST)
        # The bias is a share of the change, so it fades as an end comes near to no change.
        inner = half + (self.slack * (1 - half / abs(center)) if half < abs(center) else 0)
        below, above = (inner, half + self.slack) if center > 0 else (half + self.slack, inner)
        return Interval(math.exp(center), math.exp(center - below), math.exp(center + above))


def typical(values: Sequence[float], borrowed: Sequence[float] = (), least: float = 0) -> Estimate:
    """Estimate the trimmed mean. `borrowed` holds earlier pairs' deviations from their own.

    They count only while these values scatter no more than they did, or than the variance `least`.
    """
    center, variance, freedom = _yuen(values)
    if freedom and (lent := min(MOST_FREEDOM - freedom, len(borrowed) // 2)) > 0:
        most = variance * freedom / float(chdtri(freedom, 1 - CHANCE_OF_CALM))
        expected = min(max(_yuen(borrowed)[1], least), most)
        if variance <= expected:
            variance = (freedom * variance + lent * expected) / (freedom + lent)
            freedom += lent
    return Estimate(center, math.sqrt(variance / len(values)), freedom)


def deviations(values: Sequence[float]) -> list[float]:
    """Give what a heat lends. Values lie nearer to their own mean than to the truth."""
    center, count = _yuen(values)[0], len(values)
    return [(value - center) * math.sqrt(count / (count - 1)) for value in values]


def ratio_of_totals(totals: np.ndarray) -> Estimate:
    """Estimate the ratio of total times from [pair, side] totals, untrimmed so stalls count.

    The standard error is the jackknife's. An effect that only one pair shows then stays within
    about one standard error of zero, however large it is and however long that pair was.
    """
    whole, freedom = totals.sum(axis=0), len(totals) - 1
    others = whole - totals if freedom else totals
    variance = freedom * float(np.log(others[:, 1] / others[:, 0]).var())
    return Estimate(math.log(whole[1] / whole[0]), math.sqrt(variance), freedom)


def without_mishap(totals: np.ndarray) -> np.ndarray:
    """Leave out the one pair that holds most of the scatter, as a stall of the machine makes."""
    if len(totals) < FEWEST_PAIRS_FOR_MISHAP:
        return totals
    residuals = (totals[:, 1] - np.median(totals[:, 1] / totals[:, 0]) * totals[:, 0]) ** 2
    is_mishap = residuals.max() > MISHAP_SHARE * residuals.sum()
    return np.delete(totals, residuals.argmax(), axis=0) if is_mishap else totals


def geometric_mean(parts: Sequence[Estimate]) -> Estimate:
    """Combine independent estimates, with the degrees of freedom of Welch and Satterthwaite."""
    count, variance = len(parts), sum(part.error**2 for part in parts)
    doubt = sum(part.error**4 / part.freedom if part.freedom else math.inf for part in parts)
    return Estimate(
        sum(part.log_ratio for part in parts) / count,
        math.sqrt(variance) / count,
        variance**2 / doubt if doubt else math.inf,
        sum(part.slack for part in parts) / count,
    )


def _yuen(values: Sequence[float]) -> tuple[float, float, int]:
    """Return the trimmed mean, a value's variance as Yuen's test takes it, and its freedom."""
    ordered, cut = np.sort(values), int(PAIR_TRIM * len(values))
    cut *= len(values) >= FEWEST_PAIRS_TO_TRIM
    kept = ordered[cut : len(ordered) - cut]
    winsorized, freedom = np.clip(ordered, kept[0], kept[-1]), len(kept) - 1
    variance = float(winsorized.var()) * len(ordered) ** 2 / (len(kept) * max(1, freedom))
    return float(kept.mean()), variance, freedom
