"""What a worker does to show that its answers can be trusted."""

from __future__ import annotations

import copy
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from paceline.plugins.interference import distance, is_measured, shifted
from paceline.plugins.scenario import Arrays, Workload
from paceline.support.arrays import load_arrays

MOST_REPEATS = 1000


def write_into(held: Arrays, given: Arrays) -> Arrays:
    """Keep the arrays, so that a runtime which remembers an answer by its address is caught."""
    for name, value in given.items():
        own = held.get(name)
        are_arrays = isinstance(own, np.ndarray) and isinstance(value, np.ndarray)
        if are_arrays and _fits(own, value):
            np.copyto(held[name], value)
        else:
            held[name] = value
    return held


def unseen_like(inputs: Arrays) -> Arrays:
    """Floats shrink a little too, since a few values that only move soon come round again."""
    return {
        name: np.asarray(0.99 * value, value.dtype) if is_measured(value) else value
        for name, value in shifted(inputs).items()
    }


def changed_in(held: Arrays, file: str) -> list[str]:
    return [name for name, value in load_arrays(file).items() if distance(held[name], value)]


def least_steady(workload: Workload, verified: list[Arrays], seconds: float) -> list[Arrays]:
    """Find, at each shape, a wrong answer that comes now and then or only from the timed call."""
    deadline = time.monotonic() + seconds
    worst: list[tuple[float, Arrays]] = [(-1.0, {}) for _ in verified]
    for repeat in range(MOST_REPEATS):
        for shape, wanted in enumerate(verified):
            is_timed = repeat % 2 and len(verified) == 1
            answer = (_of_timed_call(workload, wanted) if is_timed else None) or workload.outputs()
            if (away := distance(answer, wanted)) > worst[shape][0]:
                # A runtime may write its next outputs over these.
                worst[shape] = away, copy.deepcopy(answer)
        if repeat and time.monotonic() > deadline:
            break
    return [answer for _, answer in worst]


def _of_timed_call(workload: Workload, like: Arrays) -> Arrays | None:
    """The timed call need not return its outputs by name, so this is only for those that do."""
    workload.ready()
    returned = workload.call()
    if isinstance(returned, Mapping) and returned.keys() == like.keys():
        return {name: workload.session.get(tensor) for name, tensor in returned.items()}
    return None


def _fits(own: Any, value: Any) -> bool:
    return bool(own.flags.writeable and (own.shape, own.dtype) == (value.shape, value.dtype))
