"""The sizes of a ready graph's inputs, from its own signature."""

import math
from collections.abc import Mapping

from paceline.config.shapes import size_problem
from paceline.config.tasks import TEXT_AXES
from paceline.store.records import TensorInfo
from paceline.support.errors import PacelineError

AXIS_OF = {"batch": 0, "sequence": 1}


def concrete_shapes(inputs: list[TensorInfo], shape: Mapping[str, int]) -> dict[str, list[int]]:
    """Size each input. Every size in `shape` must land on an axis, or its label would lie."""
    used: set[str] = set()
    shapes = {}
    for tensor in inputs:
        if tensor.dims is None:
            raise PacelineError(
                f"input `{tensor.name}` has no shape: give the model an `input_file`"
            )
        sizes = shapes[tensor.name] = list[int]()
        for axis, dim in enumerate(tensor.dims):
            if isinstance(dim, int):
                if shape.get(key := _usual_name("", axis, tensor)) == dim:
                    used.add(key)
                sizes.append(dim)
                continue
            name = dim or f"{tensor.name}:{axis}"
            key = name if name in shape else _usual_name(dim, axis, tensor)
            if key not in shape:
                raise PacelineError(
                    f"axis {axis} of input `{tensor.name}` is dynamic: "
                    f"give the model `shapes` with a size for `{key or name}`, or an `input_file`"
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


def usual_shape(inputs: list[TensorInfo]) -> dict[str, int]:
    """Give the default sizes of a batch and a sequence, if the graph has such dynamic axes."""
    axes = ((dim, axis, tensor) for tensor in inputs for axis, dim in enumerate(tensor.dims or []))
    names = {_usual_name(dim, axis, tensor) for dim, axis, tensor in axes if isinstance(dim, str)}
    return {name: size for name, size in TEXT_AXES.items() if size and name in names}


def _usual_name(dim: str, axis: int, tensor: TensorInfo) -> str:
    if "batch" in dim.lower():
        return "batch"
    if "seq" in dim.lower():
        return "sequence"
    if axis and len(tensor.dims or []) > 3:
        return ""  # Past its batch, a picture has channels and no sequence.
    return next((name for name, at in AXIS_OF.items() if at == axis), "")
