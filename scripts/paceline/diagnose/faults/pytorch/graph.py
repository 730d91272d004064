"""Run a graph on PyTorch's operators alone. Nothing falls back to other code."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

from paceline.diagnose.faults.pytorch import elements, layers, layout, reductions, windows
from paceline.diagnose.faults.pytorch.table import Function
from paceline.plugins.scenario import Arrays
from paceline.prepare.models.graphs import opset_of
from paceline.support.errors import PacelineError

OPERATORS = elements.TABLE | layers.TABLE | layout.TABLE | reductions.TABLE | windows.TABLE
# Before this opset, operators did not broadcast as NumPy does.
OLDEST_OPSET = 7


def computed(model: onnx.ModelProto, feeds: Arrays, folder: Path) -> Arrays:
    """The nodes must be in running order. `folder` has the external weights."""

    def read(tensor: onnx.TensorProto) -> np.ndarray:
        return numpy_helper.to_array(tensor, str(folder))

    values = {weight.name: read(weight) for weight in model.graph.initializer} | feeds
    for node in model.graph.node:
        function = _function_of(node, opset_of(model))
        try:
            inputs = [_tensor(values[name]) if name else None for name in node.input]
            made = function(*inputs, **{a.name: _attribute(a, read) for a in node.attribute})
            made = made if isinstance(made, tuple) else (made,)
            values |= {name: made[i].numpy() for i, name in enumerate(node.output) if name}
        except Exception as error:
            print(f"PyTorch did not compute {node.op_type}: {error!r}"[:500], flush=True)
            raise PacelineError(f"it has no exact counterpart of this {node.op_type}") from error
    return {output.name: values[output.name] for output in model.graph.output}


def _function_of(node: onnx.NodeProto, opset: int) -> Function:
    keys = [*(f"{node.op_type}@{since}" for since in range(opset, 0, -1)), node.op_type]
    key = next((key for key in keys if key in OPERATORS), None)
    if not key or node.domain not in ("", "ai.onnx") or opset < OLDEST_OPSET:
        raise PacelineError(f"it has no counterpart of {node.op_type}")
    return OPERATORS[key]


def _tensor(value: np.ndarray) -> torch.Tensor:
    if not isinstance(value, np.ndarray):
        raise TypeError("the input is no tensor")
    return torch.from_numpy(np.require(value, requirements=["C", "W"]))


def _attribute(attribute: onnx.AttributeProto, read: Callable[..., np.ndarray]) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return _tensor(read(value))
    return value.decode() if isinstance(value, bytes) else value
