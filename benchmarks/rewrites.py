"""Seeded changes to a graph: faults, and rewrites that keep its answers."""

import random
from collections.abc import Callable

import numpy as np
import onnx
from onnx import helper, numpy_helper

Change = Callable[[onnx.GraphProto, random.Random], str]
# These can be replaced by Identity, because their output has the shape of their first input.
DROPPABLE = ("Relu", "Erf", "Tanh", "Softmax", "LayerNormalization", "Sigmoid", "Add", "Mul", "Div")
SWAPS = {"Add": "Sub", "Mul": "Add", "Div": "Mul", "Relu": "Abs", "Erf": "Tanh", "Tanh": "Sigmoid"}
SWAPS |= {"Softmax": "LogSoftmax", "Sigmoid": "Tanh"}


def changed_weight(graph: onnx.GraphProto, rng: random.Random) -> str:
    """Add noise to one number, one row or all of a weight, at 0.001 to 1 times its spread."""
    weight = rng.choice([w for w in graph.initializer if w.data_type == w.FLOAT and w.dims])
    values, size = numpy_helper.to_array(weight).copy(), 10 ** rng.uniform(-3, 0)
    where = tuple(rng.randrange(length) for length in values.shape[: rng.choice([0, 0, 1, 9])])
    noise = np.random.default_rng(rng.getrandbits(32)).standard_normal(np.shape(values[where]))
    values[where] += size * (values.std() or 1) * noise
    weight.CopyFrom(numpy_helper.from_array(values, weight.name))
    return f"{weight.name}{list(where)} by {size:.1g}"


def dropped_node(graph: onnx.GraphProto, rng: random.Random) -> str:
    node = rng.choice([node for node in graph.node if node.op_type in DROPPABLE])
    node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output[:1], node.name))
    return node.name


def swapped_node(graph: onnx.GraphProto, rng: random.Random) -> str:
    node = rng.choice([node for node in graph.node if node.op_type in SWAPS])
    node.op_type = SWAPS[node.op_type]
    return f"{node.name} to {node.op_type}"


def changed_attribute(graph: onnx.GraphProto, rng: random.Random) -> str:
    node, attribute = rng.choice(
        [
            (node, attribute)
            for node in graph.node
            for attribute in node.attribute
            if attribute.name in ("epsilon", "alpha", "beta")
            or (node.op_type, attribute.name) == ("Softmax", "axis")
            or (attribute.name == "pads" and any(attribute.ints))
        ]
    )
    if attribute.name == "axis":
        attribute.i = -2
    elif attribute.name == "pads":
        attribute.ints[0], attribute.ints[2] = attribute.ints[0] + 1, attribute.ints[2] - 1
    elif attribute.name == "epsilon":
        attribute.f = 10 ** rng.uniform(-4, -1)
    else:
        attribute.f *= 1 + 10 ** rng.uniform(-3, 0)
    return f"{attribute.name} of {node.name}"


def permuted_output(graph: onnx.GraphProto, rng: random.Random) -> str:
    """Reorder an output's last axis, moving either one neighbouring pair or every element."""
    output = rng.choice([o for o in graph.output if _width(o) > 1] or [None])
    if output is None:
        return swapped_node(graph, rng)
    order, at = list(range(_width(output))), rng.randrange(_width(output) - 1)
    order[at : at + 2] = at + 1, at
    if is_whole := rng.random() < 0.5:
        order = order[1:] + order[:1]
    graph.initializer.append(numpy_helper.from_array(np.array(order), "order"))
    _insert(graph, output.name, [("Gather", ["order"], {"axis": -1})])
    return f"{output.name}, {'all' if is_whole else 'one pair'}"


def clipped_input(graph: onnx.GraphProto, rng: random.Random) -> str:
    """Clip a picture at a size that standard normal values never reach."""
    if not (floats := [i for i in graph.input if i.name == "pixel_values"]):
        return changed_row(graph, rng)
    name, limit = floats[0].name, rng.uniform(6, 12)
    for node in graph.node:
        node.input[:] = ["clipped" if each == name else each for each in node.input]
    for end, value in (("low", -limit), ("high", limit)):
        graph.initializer.append(numpy_helper.from_array(np.array(value, "f4"), end))
    graph.node.insert(0, helper.make_node("Clip", [name, "low", "high"], ["clipped"]))
    return f"{name} at {limit:.1f}"


def changed_row(graph: onnx.GraphProto, rng: random.Random) -> str:
    """Give one token, which hardly any input has, another's embedding."""
    read = {node.input[0] for node in graph.node if node.op_type == "Gather"}
    if not (tables := [w for w in graph.initializer if w.name in read and len(w.dims) == 2]):
        return changed_weight(graph, rng)
    table = max(tables, key=lambda weight: weight.dims[0])
    values = numpy_helper.to_array(table).copy()
    row, other = rng.sample(range(len(values)), 2)
    values[row] = values[other]
    table.CopyFrom(numpy_helper.from_array(values, table.name))
    return f"row {row}"


def idle_nodes(graph: onnx.GraphProto, rng: random.Random) -> str:
    """Insert nodes that undo each other, after an operator that computes in floats."""
    node = rng.choice([n for n in graph.node if n.op_type in ("MatMul", "Conv", "Gemm")])
    factor = rng.uniform(0.3, 3)
    graph.initializer.append(numpy_helper.from_array(np.array(factor, "f4"), "factor"))
    double, single = {"to": onnx.TensorProto.DOUBLE}, {"to": onnx.TensorProto.FLOAT}
    steps = rng.choice(
        [
            [("Identity", [], {})],
            [("Neg", [], {}), ("Neg", [], {})],
            [("Transpose", [], {}), ("Transpose", [], {})],
            [("Cast", [], double), ("Cast", [], single)],
            [("Mul", ["factor"], {}), ("Div", ["factor"], {})],
            [("Add", ["factor"], {}), ("Sub", ["factor"], {})],
        ]
    )
    _insert(graph, node.output[0], steps)
    return f"{steps[0][0]} after {node.name}"


def rescaled_weight(graph: onnx.GraphProto, rng: random.Random) -> str:
    """Scale a product's weight and scale its result back, so that every rounding differs."""
    weights = {w.name: w for w in graph.initializer if w.data_type == w.FLOAT}
    products = [n for n in graph.node if n.op_type in ("MatMul", "Conv", "Gemm")]
    node, factor = rng.choice([n for n in products if n.input[1] in weights]), rng.uniform(0.3, 3)
    constants = {"factor": np.array(factor, "f4")}
    constants["scaled"] = numpy_helper.to_array(weights[node.input[1]]) * constants["factor"]
    graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in constants.items())
    node.input[1] = "scaled"
    if len(node.input) > 2:
        scale = helper.make_node("Mul", [node.input[2], "factor"], ["scaled bias"])
        graph.node.insert(list(graph.node).index(node), scale)
        node.input[2] = "scaled bias"
    _insert(graph, node.output[0], [("Div", ["factor"], {})])
    return node.name


def swapped_operands(graph: onnx.GraphProto, rng: random.Random) -> str:
    nodes = [node for node in graph.node if node.op_type in ("Add", "Mul") and rng.random() < 0.5]
    for node in nodes:
        node.input.reverse()
    return f"{len(nodes)} nodes"


def reordered_ends(graph: onnx.GraphProto, rng: random.Random) -> str:
    """Shuffle the inputs and outputs, which keep their names, and rename every node."""
    for ends in (graph.input, graph.output):
        shuffled = [onnx.ValueInfoProto.FromString(end.SerializeToString()) for end in ends]
        rng.shuffle(shuffled)
        del ends[:]
        ends.extend(shuffled)
    for node in graph.node:
        node.name = f"{rng.getrandbits(64):x}"
    return ""


FAULTS: list[Change] = [
    changed_weight,
    dropped_node,
    swapped_node,
    changed_attribute,
    permuted_output,
    clipped_input,
    changed_row,
]
HARMLESS: list[Change] = [idle_nodes, rescaled_weight, swapped_operands, reordered_ends]


def _width(output: onnx.ValueInfoProto) -> int:
    return output.type.tensor_type.shape.dim[-1].dim_value


def _insert(graph: onnx.GraphProto, tensor: str, steps: list[tuple[str, list[str], dict]]) -> None:
    """Insert nodes after the one that makes a tensor. The last of them takes over its name."""
    index, maker = next((i, n) for i, n in enumerate(graph.node) if tensor in n.output)
    names = [*(f"{tensor} {step}" for step in range(len(steps))), tensor]
    maker.output[list(maker.output).index(tensor)] = names[0]
    for step, (operator, others, attributes) in enumerate(steps):
        node = helper.make_node(operator, [names[step], *others], [names[step + 1]], **attributes)
        graph.node.insert(index + 1 + step, node)
