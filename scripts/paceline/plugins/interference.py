"""What a worker needs to check its own answers: other inputs, and a distance."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from paceline.plugins.runtime import Session
from paceline.plugins.scenario import Arrays, put_all


def shifted(inputs: Arrays) -> Arrays:
    """Shift values by one place, which keeps them in range: all floats, and the largest tensor."""
    varied = {
        name: array
        for name, array in inputs.items()
        if isinstance(array, np.ndarray) and array.size and (array != array.flat[0]).any()
    }
    sizes = {name: (array.size, len(np.unique(array))) for name, array in varied.items()}
    largest = max(sizes, key=sizes.__getitem__, default="")
    chosen = (n for n in varied if n == largest or is_measured(varied[n]))
    return {**inputs, **{name: np.roll(varied[name], 1) for name in chosen}}


def is_measured(value: Any) -> bool:
    """Floats that are all whole numbers are a mask, a count or a setting."""
    is_float = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    return is_float and bool((value != np.round(value)).any())


def other_inputs(session: Session, inputs: Arrays) -> Arrays:
    other = shifted(inputs)
    try:
        session.run(put_all(session, other))
    except Exception as error:
        print(f"all clients get the same inputs, as the graph refuses shifted ones: {error}")
        return inputs
    return other


def distance(found: Any, wanted: Any) -> float:
    """Return the largest relative difference, or infinity if the two differ in any other way."""
    if isinstance(wanted, dict):
        is_alike = isinstance(found, dict) and found.keys() == wanted.keys()
        return distance([found[k] for k in wanted], [*wanted.values()]) if is_alike else math.inf
    if isinstance(wanted, list):
        is_alike = isinstance(found, list) and len(found) == len(wanted)
        return max(map(distance, found, wanted), default=0.0) if is_alike else math.inf
    found, wanted = np.asarray(found), np.asarray(wanted)
    is_float = wanted.dtype.kind in "fc"
    if found.shape != wanted.shape or found.dtype != wanted.dtype:
        return math.inf
    if np.array_equal(found, wanted, equal_nan=is_float):
        return 0.0
    if not is_float:
        return math.inf
    differs = (found != wanted) & ~(np.isnan(found) & np.isnan(wanted))
    gap = np.abs(found[differs].astype(np.result_type(found, float)) - wanted[differs]).max()
    scale = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0)) or 1.0
    return math.inf if np.isnan(gap) else float(gap / scale)
