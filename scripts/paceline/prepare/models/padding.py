"""The padding of made-up batches."""

import numpy as np


def padded_mask(batch: int, sequence: int) -> np.ndarray:
    """Pad rows unevenly, even a single row, so that a runtime that ignores the mask is caught."""
    eighths = np.array([7]) if batch == 1 else 8 - np.arange(batch) % 5
    lengths = np.maximum(1, sequence * eighths // 8)
    return (np.arange(sequence) < lengths[:, None]).astype(np.int64)
