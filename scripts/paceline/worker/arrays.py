"""Named tensors in an .npz file."""

from __future__ import annotations

import os
from collections.abc import Mapping

import numpy as np


def save_arrays(path: str | os.PathLike[str], arrays: Mapping[str, np.ndarray]) -> None:
    # Tensor names are free text, and some ("file") clash with savez's own keywords.
    np.savez(path, *arrays.values(), names=np.array(list(arrays), dtype=str))


def load_arrays(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    with np.load(path) as stored:
        return {str(name): stored[f"arr_{index}"] for index, name in enumerate(stored["names"])}
