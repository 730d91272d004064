"""Named values in an .npz file: tensors, and the sequences, maps and absent values of ONNX."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

# NumPy lacks these element types. Each name in ml_dtypes maps to (ONNX type number, bits).
FOREIGN_TYPES = {
    "bfloat16": (16, 16),
    "float8_e4m3fn": (17, 8),
    "float8_e4m3fnuz": (18, 8),
    "float8_e5m2": (19, 8),
    "float8_e5m2fnuz": (20, 8),
    "uint4": (21, 4),
    "int4": (22, 4),
    "float4_e2m1fn": (23, 4),
    "float8_e8m0fnu": (24, 8),
    "uint2": (25, 2),
    "int2": (26, 2),
}


def save_arrays(path: str | os.PathLike[str], arrays: Mapping[str, Any]) -> None:
    tensors: list[np.ndarray] = []

    def outline(value: Any) -> Any:
        if value is None:
            return None
        if isinstance(value, list):
            return [outline(item) for item in value]
        if isinstance(value, dict):
            return {"keys": list(value), "values": outline(np.array(list(value.values())))}
        tensors.append(_storable(np.asarray(value)))
        return len(tensors) - 1

    layout = json.dumps([outline(value) for value in arrays.values()])
    # Tensor names are free text, and some ("file") clash with savez's own keywords.
    np.savez(path, *tensors, names=np.array(list(arrays), dtype=str), layout=layout)


def load_arrays(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Load the values. A type that NumPy lacks comes as raw bits, in a field named after it."""
    with np.load(path) as stored:

        def filled(part: Any) -> Any:
            if isinstance(part, list):
                return [filled(item) for item in part]
            if isinstance(part, dict):
                return dict(zip(part["keys"], filled(part["values"])))
            return None if part is None else stored[f"arr_{part}"]

        names = stored["names"].tolist()
        layout = json.loads(str(stored["layout"])) if "layout" in stored else range(len(names))
        return dict(zip(names, map(filled, layout)))


def from_bytes(content: bytes, type_name: str, shape: list[int]) -> np.ndarray:
    """Unpack a type that NumPy lacks. Types under 8 bits are packed, the first in the low bits."""
    bits, values = FOREIGN_TYPES[type_name][1], np.frombuffer(content, np.uint8)
    if bits < 8:
        shifted = values[:, None] >> np.arange(0, 8, bits, dtype=np.uint8)
        values = (shifted & (1 << bits) - 1).astype(np.uint8).ravel()
    return values.view(_bits_of(type_name))[: math.prod(shape)].reshape(shape).copy()


def to_bytes(array: np.ndarray) -> bytes:
    """Pack an array into bytes, as the reverse of `from_bytes`."""
    bits = FOREIGN_TYPES[foreign_type(array)][1]
    if bits >= 8:
        return array.tobytes()
    values = np.frombuffer(array.tobytes(), np.uint8) & (1 << bits) - 1
    groups = np.pad(values, (0, -len(values) % (8 // bits))).reshape(-1, 8 // bits)
    return (groups << np.arange(0, 8, bits, dtype=np.uint8)).sum(axis=1, dtype=np.uint8).tobytes()


def foreign_type(value: Any) -> str:
    """Return the type's name for a tensor of a type that NumPy lacks, and otherwise ""."""
    return value.dtype.names[0] if isinstance(value, np.ndarray) and value.dtype.names else ""


def _bits_of(type_name: str) -> np.dtype:
    return np.dtype([(type_name, "u2" if FOREIGN_TYPES[type_name][1] > 8 else "u1")])


def _storable(array: np.ndarray) -> np.ndarray:
    if array.dtype.name in FOREIGN_TYPES:
        return array.view(_bits_of(array.dtype.name))
    return array.astype(str) if array.dtype == object else array
