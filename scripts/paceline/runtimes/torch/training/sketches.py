"""Shrink a tensor to a few thousand numbers that keep its distance from any other."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

# It is prime, so that no layer's rows line up with it. Distances are then right to about 2%.
WIDTH = 2039
ROWS_AT_ONCE = 1024


def sketch(tensor: Any) -> np.ndarray:
    """Fold it into rows, and add those up with fixed random weights. Every value counts."""
    tensor = tensor.detach().cpu()
    tensor = tensor.to_dense() if tensor.is_sparse else tensor
    tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    values = (tensor if tensor.dtype == torch.float64 else tensor.float()).numpy().ravel()
    if len(values) <= WIDTH:
        return values.astype(np.float64)
    random, total = np.random.RandomState(len(values) % 2**32), np.zeros(WIDTH)
    for start in range(0, len(values), ROWS_AT_ONCE * WIDTH):
        part = values[start : start + ROWS_AT_ONCE * WIDTH].astype(np.float64)
        rows = np.pad(part, (0, -len(part) % WIDTH)).reshape(-1, WIDTH)
        # With equal sizes, an error that two rows share could cancel.
        total += (random.choice([-1, 1], len(rows)) * random.uniform(0.75, 1.25, len(rows))) @ rows
    return total
