"""Score predictions against labels, and compare two models on the same records.

The interval is the jackknife's, widened as Wilson's is, since a rare change may not have shown
yet.
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Literal

import numpy as np

Score = Callable[[np.ndarray, np.ndarray], float]
MOST_GROUPS = 200
# Another order of the classes is suspected if it would gain this much, on at least so many records.
GAIN_OF_ANOTHER_ORDER, RECORDS_TO_SUSPECT = 0.25, 20


def built_in_score(name: str, classes: int) -> Score:
    from scipy import stats
    from sklearn import metrics

    if name == "spearman":
        return lambda labels, found: stats.spearmanr(labels, found).statistic
    if name == "accuracy":
        return metrics.accuracy_score
    average = "binary" if classes == 2 else "macro"
    return lambda labels, found: metrics.f1_score(labels, found, average=average, zero_division=0)


@dataclass(frozen=True)
class Paired:
    value: float
    other: float
    # The true difference lies between these two.
    low: float
    high: float

    @property
    def difference(self) -> float:
        return self.value - self.other

    def verdict(self, threshold: float) -> Literal["worse", "better", "same", "inconclusive"]:
        if abs(self.difference) > threshold and (self.high < 0 or self.low > 0):
            return "worse" if self.difference < 0 else "better"
        return "same" if max(-self.low, self.high) <= threshold else "inconclusive"

    def holds(self, threshold: float, margin: float) -> bool:
        return self.verdict(threshold) != "worse" and -self.low < margin


def paired(score: Score, labels: Any, found: Any, others: Any, confidence: float) -> Paired:
    """The error is the jackknife's, widened as Wilson's interval is for a rare event.

    Where no prediction changed the jackknife sees no error, though the next record's may change.
    """
    count, z = len(labels), NormalDist().inv_cdf(0.5 + confidence / 2)
    groups, variance = np.random.default_rng(0).permutation(count) % MOST_GROUPS, 0.0
    with warnings.catch_warnings(action="ignore"):
        values = [float(score(labels, each)) for each in (found, others)]
        if count > 2 and not np.array_equal(found, others):
            kept = (groups != group for group in np.unique(groups))
            rest = [score(labels[k], found[k]) - score(labels[k], others[k]) for k in kept]
            variance = float(np.var(rest)) * (len(rest) - 1)
    difference, unseen = values[0] - values[1], z**2 / count
    error = z * math.sqrt(variance) if math.isfinite(variance) else math.inf
    below = above = unseen / 2 + math.hypot(error, unseen / 2)
    # A change that stands out, as by McNemar's corrected test, is no rare event on that side.
    if abs(difference) > (near := error + 1 / count):
        below, above = (below, near) if difference < 0 else (near, above)
    return Paired(values[0], values[1], difference - below, difference + above)


def better_order(labels: np.ndarray, found: np.ndarray, classes: int) -> tuple[list[int], float]:
    """Give the label that each output fits best, and its accuracy, if that is far higher."""
    from scipy.optimize import linear_sum_assignment

    counts = np.zeros((classes, classes))
    np.add.at(counts, (found, labels), 1)
    outputs, best = linear_sum_assignment(counts, maximize=True)
    fit, own = counts[outputs, best].sum() / len(labels), np.trace(counts) / len(labels)
    # A model that always gives one class gains by any order that makes that the commonest.
    guess = counts.sum(axis=0).max() / len(labels)
    is_clear = len(labels) >= RECORDS_TO_SUSPECT and fit > max(own, guess) + GAIN_OF_ANOTHER_ORDER
    return (best.tolist(), float(fit)) if is_clear else ([], 0.0)
