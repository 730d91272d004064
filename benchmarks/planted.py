"""Graphs with changes of a known size."""

import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH = 256
# Each kind of step has an operator, its attributes, its first input's shape and its second input.
SIDE_WORK = {
    # Both threads multiply, within their own caches.
    "compute": ("MatMul", {}, (64, WIDTH), np.eye(WIDTH, dtype="f")),
    # Rows are fetched in random order from 4 MiB, which fits the last cache and no earlier one.
    "cache": ("Gather", {"axis": 0}, (1 << 16, 16), np.random.default_rng(0).permutation(1 << 16)),
    # One thread works while the other waits.
    "serial": ("CumSum", {"exclusive": 1}, (1, 1 << 15), np.array(0)),
}
FIRST_STEPS = {"compute": 60, "cache": 10, "serial": 40}


def chain(path: Path, layers: float, rows: int = 128) -> Path:
    """Save a chain of identity MatMul and Abs layers. A fractional layer is a narrower MatMul."""
    nodes, weights, last = [], [], "x"
    for index in range(int(layers)):
        weights.append(numpy_helper.from_array(np.eye(WIDTH, dtype="f"), f"w{index}"))
        output = "y" if index == int(layers) - 1 else f"a{index}"
        nodes.append(helper.make_node("MatMul", [last, f"w{index}"], [f"m{index}"], f"mm{index}"))
        nodes.append(helper.make_node("Abs", [f"m{index}"], [output], f"abs{index}"))
        last = output
    outputs = [helper.make_tensor_value_info("y", TensorProto.FLOAT, [rows, WIDTH])]
    if columns := round(layers % 1 * WIDTH):
        weights.append(numpy_helper.from_array(np.eye(WIDTH, columns, dtype="f"), "narrow"))
        nodes.append(helper.make_node("MatMul", ["y", "narrow"], ["z"], "extra"))
        outputs.append(helper.make_tensor_value_info("z", TensorProto.FLOAT, [rows, columns]))
    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, [rows, WIDTH])]
    graph = helper.make_graph(nodes, "chain", inputs, outputs, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), path)
    return path


def lrn(path: Path) -> Path:
    """Save a graph of one LRN node, which ONNX Runtime 1.21 made several times slower."""
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, [1, 96, 55, 55]) for n in "xy")
    graph = helper.make_graph([helper.make_node("LRN", ["x"], ["y"], size=5)], "lrn", [x], [y])
    opsets = [helper.make_opsetid("", 18)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)
    return path


def with_slow_power(source: Path, path: Path, hidden_size: int, copies: int) -> Path:
    """Raise the first output to the power 1. Each copy adds a few percent and changes no value."""
    return with_last_steps(source, path, "Pow", np.ones(hidden_size, "f"), copies)


def with_last_steps(source: Path, path: Path, operator: str, other: np.ndarray, steps: int) -> Path:
    """Pass the first output through so many nodes, each with `other` as its second input."""
    model = onnx.load(source)
    output = model.graph.output[0].name
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = ["step0" if name == output else name for name in names]
    model.graph.initializer.append(numpy_helper.from_array(other, "other"))
    for before, after in pairwise([*(f"step{index}" for index in range(steps)), output]):
        model.graph.node.append(helper.make_node(operator, [before, "other"], [after], after))
    onnx.save(model, path)
    return path


def with_side_work(source: Path, folder: Path, kind: str, steps: int) -> Path:
    """Copy a compiled graph, adding a separate chain of nodes that ends in a new output.

    A compiled graph is loaded with optimisation off, so the chain is not folded away.
    """
    model = onnx.load(source, load_external_data=False)
    operator, attributes, first, second = SIDE_WORK[kind]
    given = {"side0": np.ones(first, "f"), "side": second}
    model.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in given.items())
    for step in range(steps):
        names = [f"side{step}", "side"], [f"side{step + 1}"]
        model.graph.node.append(helper.make_node(operator, *names, f"side{step}", **attributes))
    model.graph.node.append(helper.make_node("Size", [f"side{steps}"], ["side_size"], "side_size"))
    model.graph.output.append(helper.make_tensor_value_info("side_size", TensorProto.INT64, []))
    shutil.copytree(source.parent, folder, dirs_exist_ok=True)
    onnx.save(model, folder / source.name)
    return folder / source.name
