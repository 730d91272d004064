"""Seeded values for a ready graph's inputs, in the styles that are tried until one works.

- An integer input that indexes a table, directly or through a Cast or a Reshape, ranges over all
  the table's rows. A `uint8` ranges to 255, and other integers to 99. Masks and counts are 0 or 1,
  and `attention_mask` has padding.
- An input that an operator reads as a setting, such as a shape or a list of axes, gets a value
  that is valid there.
- Floats are standard normal. If the graph then fails, or gives NaN, infinity or a constant, other
  ranges are tried: floats between 0 and 1 or above 1, and narrower integers.
"""

import itertools
import math
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from paceline.store.records import MadeUp
from paceline.support.arrays import FOREIGN_TYPES

# Most operators that reject normal values accept one of the other two ranges.
FLOAT_RANGES = {"normal": None, "fraction": (0.1, 0.9), "above one": (1.1, 3.0)}
INTEGER_STYLES = ("wide", "positive", "bits", "ones", "count", "zeros")
WORDS = "The quick brown fox jumps over a lazy dog on Monday 12 times".split()  # noqa: SIM905


class Style(NamedTuple):
    floats: str = "normal"
    integers: str = "wide"


def styles_for(inputs: Mapping[str, MadeUp]) -> list[Style]:
    """List the styles that give these inputs different values, the most telling first."""
    free = [spec.dtype for spec in inputs.values() if spec.values is None]
    floats = list(FLOAT_RANGES)[: None if any(map(_is_float, free)) else 1]
    integers = INTEGER_STYLES[: None if any(map(is_whole, free)) else 1]
    return [Style(f, i) for i, f in itertools.product(integers, floats)]


def made_up(inputs: Mapping[str, MadeUp], style: Style, seed: int = 0) -> dict[str, Any]:
    """Make values seeded by input name, so that graphs with the same inputs get the same ones."""
    values: dict[str, Any] = {}
    for name, spec in inputs.items():
        random = np.random.default_rng(zlib.crc32(name.encode()) + seed)
        tensors = [_tensor(name, spec, style, random) for _ in range(spec.items or 1)]
        if seed and _is_mask(name, spec):
            # Runtimes have another path for a batch with no padding.
            tensors = list(map(np.ones_like, tensors))
        values[name] = tensors if spec.items else tensors[0]
    return values


def narrowed(inputs: Mapping[str, MadeUp], style: Style) -> list[str]:
    """List the inputs that should range widely, but are only 0 or 1 in this style."""
    if style.integers not in ("bits", "ones", "zeros"):
        return []
    return [n for n, s in inputs.items() if s.values is None and s.limit > 2 < math.prod(s.shape)]


def padded_mask(batch: int, sequence: int) -> np.ndarray:
    """Pad rows unevenly, even a single row, so that a runtime that ignores the mask is caught."""
    eighths = np.array([7]) if batch == 1 else 8 - np.arange(batch) % 5
    lengths = np.maximum(1, sequence * eighths // 8)
    return (np.arange(sequence) < lengths[:, None]).astype(np.int64)


def dtype_of(name: str) -> np.dtype:
    if name not in FOREIGN_TYPES:
        return np.dtype(name)
    import ml_dtypes

    return np.dtype(getattr(ml_dtypes, name))


def is_whole(name: str) -> bool:
    return "int" in name or name == "bool"


def _tensor(name: str, spec: MadeUp, style: Style, random: "np.random.Generator") -> np.ndarray:
    dtype, shape = dtype_of(spec.dtype), spec.shape
    values: Any
    if spec.values is not None:
        values = np.resize(spec.values, shape)
    elif dtype.kind == "O":
        return np.asarray(random.choice(WORDS, shape))
    elif _is_mask(name, spec):
        values = padded_mask(*shape)
    elif _is_float(spec.dtype):
        bounds = FLOAT_RANGES[style.floats]
        values = random.uniform(*bounds, shape) if bounds else random.standard_normal(shape)
    else:
        values = _integers(spec, style.integers, random)
    return np.asarray(values).astype(dtype)


def _integers(spec: MadeUp, style: str, random: "np.random.Generator") -> np.ndarray:
    if style == "count":
        return np.arange(math.prod(spec.shape)).reshape(spec.shape) % max(spec.limit, 8)
    ranges = {
        "wide": (0, spec.limit),
        "positive": (1, max(2, spec.limit)),
        "bits": (0, 2),
        "ones": (1, 2),
        "zeros": (0, 1),
    }
    return np.asarray(random.integers(*ranges[style], size=spec.shape))


def _is_mask(name: str, spec: MadeUp) -> bool:
    return name == "attention_mask" and len(spec.shape) == 2


def _is_float(name: str) -> bool:
    return "float" in name or "complex" in name
