"""From the raw samples of one process pair to the log ratios of its rounds."""

from statistics import median

import numpy as np

from paceline.store.records import WorkerSamples

Pair = dict[int, WorkerSamples]

WARM_LEAD_IN = 1.05
ROUND_TRIM = 0.3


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


def lead_ins_are_warm(*workers: WorkerSamples) -> bool:
    """Return True if the lone lead-in calls (half the samples) are fast enough to count too."""
    firsts = (turn[0] / turn[-1] for samples in workers for turn in samples.turns)
    return all(samples.lead_in == 1 for samples in workers) and median(firsts) < WARM_LEAD_IN


def trimmed_mean(values: np.ndarray) -> np.ndarray:
    """Average along the first axis without the extremes. Three values give the middle one."""
    cut = int(ROUND_TRIM * (len(values) + 1)) if len(values) > 2 else 0
    return np.sort(values, axis=0)[cut : len(values) - cut].mean(axis=0)


def scatter(log_ratios: np.ndarray) -> float:
    """Return a robust standard deviation."""
    return float(1.4826 * np.median(np.abs(log_ratios - np.median(log_ratios))))
