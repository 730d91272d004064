"""The robust mean that both verdicts and blame take over rounds."""

import numpy as np

ROUND_TRIM = 0.3


def trimmed_mean(values: np.ndarray) -> np.ndarray:
    """Average along the first axis without the extremes. Three values give the middle one."""
    cut = int(ROUND_TRIM * (len(values) + 1)) if len(values) > 2 else 0
    return np.sort(values, axis=0)[cut : len(values) - cut].mean(axis=0)
