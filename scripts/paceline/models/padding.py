"""The padding of made-up batches."""

import numpy as np


def padded_mask(batch: int, sequence: int) -> np.ndarray:
    """Rows of uneven length, even a lone one, so that a runtime that drops the mask is caught."""
    eighths = np.array([7]) if batch == 1 else 8 - np.arange(batch) % 5
    lengths = np.maximum(1, sequence * eighths // 8)
    return (np.arange(sequence) < lengths[:, None]).astype(np.int64)
