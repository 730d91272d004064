"""What a check for callers that disturb each other needs: other inputs, and a distance."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from paceline.plugins.runtime import Session
from paceline.plugins.scenario import Arrays, put_all


def other_inputs(session: Session, inputs: Arrays) -> Arrays:
    """Shift the values of the largest varied tensor by one place, which keeps them in range."""
    varied = {
        name: array
        for name, array in inputs.items()
        if isinstance(array, np.ndarray) and array.size and (array != array.flat[0]).any()
    }
    if not varied:
        return inputs
    name = max(varied, key=lambda name: (varied[name].size, len(np.unique(varied[name]))))
    shifted = {**inputs, name: np.roll(varied[name], 1)}
    try:
        session.run(put_all(session, shifted))
    except Exception as error:
        print(f"all clients get the same inputs, as the graph refuses shifted ones: {error}")
        return inputs
    return shifted


def distance(found: Any, wanted: Any) -> float:
    """Return the largest relative difference, or infinity if the two differ in any other way."""
    if isinstance(wanted, dict):
        is_alike = isinstance(found, dict) and found.keys() == wanted.keys()
        return distance([found[k] for k in wanted], [*wanted.values()]) if is_alike else math.inf
    if isinstance(wanted, list):
        is_alike = isinstance(found, list) and len(found) == len(wanted)
        return max(map(distance, found, wanted), default=0.0) if is_alike else math.inf
    found, wanted = np.asarray(found), np.asarray(wanted)
    is_float = wanted.dtype.kind == "f"
    if found.shape != wanted.shape or found.dtype != wanted.dtype:
        return math.inf
    if np.array_equal(found, wanted, equal_nan=is_float):
        return 0.0
    if not is_float:
        return math.inf
    differs = (found != wanted) & ~(np.isnan(found) & np.isnan(wanted))
    gap = np.abs(found[differs].astype(float) - wanted[differs]).max()
    scale = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0)) or 1.0
    return math.inf if np.isnan(gap) else float(gap / scale)
