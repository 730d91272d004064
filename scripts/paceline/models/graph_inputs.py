"""Seeded inputs for a ready graph, from its own signature."""

import math
import zlib
from collections.abc import Mapping

import numpy as np

from paceline.errors import PacelineError
from paceline.models.padding import padded_mask
from paceline.plan.shapes import size_problem
from paceline.records import TensorInfo

AXIS_OF = {"batch": 0, "sequence": 1}


def concrete_shapes(inputs: list[TensorInfo], shape: Mapping[str, int]) -> dict[str, list[int]]:
    """Every size in `shape` must land on an axis: otherwise its label would be a lie."""
    used: set[str] = set()
    shapes = {}
    for tensor in inputs:
        if tensor.dims is None:
            raise PacelineError(f"input `{tensor.name}` has no shape in the graph: give it one")
        sizes = shapes[tensor.name] = list[int]()
        for axis, dim in enumerate(tensor.dims):
            if isinstance(dim, int):
                used.update(k for k, at in AXIS_OF.items() if at == axis and shape.get(k) == dim)
                sizes.append(dim)
                continue
            name = dim or f"{tensor.name}:{axis}"
            key = name if name in shape else _usual_name(dim, axis)
            if key not in shape:
                raise PacelineError(
                    f"axis {axis} of input `{tensor.name}` is dynamic: "
                    f"give the model `shapes` with a size for `{key or name}`"
                )
            used.add(key)
            sizes.append(shape[key])
        if problem := size_problem(f"input `{tensor.name}`", math.prod(sizes)):
            raise PacelineError(problem)
    if unused := sorted(shape.keys() - used):
        signature = ", ".join(f"{tensor.name} {tensor.dims}" for tensor in inputs)
        raise PacelineError(
            f"no axis of the graph can take {unused[0]} = {shape[unused[0]]}; "
            f"its inputs are: {signature}"
        )
    return shapes


def seeded_input(tensor: TensorInfo, sizes: list[int], table_rows: int | None) -> np.ndarray:
    """Seeded by name, so that graphs with the same inputs get the same values."""
    random = np.random.default_rng(zlib.crc32(tensor.name.encode()))
    dtype = np.dtype(tensor.dtype)
    values: np.ndarray
    if dtype.kind not in "fiub" or dtype.isbuiltin != 1:
        raise PacelineError(f"Paceline cannot feed input `{tensor.name}`, of type {tensor.dtype}")
    if tensor.name == "attention_mask" and len(sizes) == 2:
        values = padded_mask(*sizes)
    elif dtype.kind == "f":
        values = random.standard_normal(sizes)
    else:
        # An integer may be an index, and 0 and 1 are in range of nearly anything.
        values = random.integers(table_rows or 2, size=sizes)
    return np.asarray(values).astype(dtype)


def _usual_name(dim: str, axis: int) -> str:
    if "batch" in dim.lower():
        return "batch"
    if "seq" in dim.lower():
        return "sequence"
    return next((name for name, at in AXIS_OF.items() if at == axis), "")
