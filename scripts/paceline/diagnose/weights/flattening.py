"""Bring what lies inside an ONNX graph's functions and branches up to its top level."""

import itertools
from collections.abc import Mapping

import onnx
from onnx import helper, inliner

from paceline.diagnose.pieces import subgraphs


def with_weights_on_top(model: onnx.ModelProto) -> onnx.ModelProto:
    """Make every constant an initializer of the main graph, and every name unique."""
    model = inliner.inline_local_functions(model) if model.functions else model
    weights: list[onnx.TensorProto] = []
    _lift(model.graph, {}, set(), weights)
    model.graph.initializer.extend(weights)
    # Before this version, each initializer had to be an input too.
    model.ir_version = max(model.ir_version, 4)
    return model


def take_branches(model: onnx.ModelProto, conditions: Mapping[str, bool]) -> None:
    """Replace each If on one of these conditions by the branch that it takes."""
    nodes: list[onnx.NodeProto] = []
    for node in model.graph.node:
        if node.op_type != "If" or node.input[0] not in conditions:
            nodes.append(node)
            continue
        taken = "then_branch" if conditions[node.input[0]] else "else_branch"
        branch = next(each.g for each in node.attribute if each.name == taken)
        ends = zip(branch.output, node.output, strict=True)
        nodes += [*branch.node, *(helper.make_node("Identity", [o.name], [n]) for o, n in ends)]
    del model.graph.node[:]
    model.graph.node.extend(nodes)


def _lift(
    graph: onnx.GraphProto, outer: dict[str, str], taken: set[str], weights: list[onnx.TensorProto]
) -> None:
    own = [part.name for part in (*graph.input, *graph.initializer)]
    own += [name for node in graph.node for name in node.output if name]
    names = dict(outer)
    for name in dict.fromkeys(own):
        choices = itertools.chain([name], (f"{name}#{number}" for number in itertools.count(2)))
        names[name] = next(choice for choice in choices if choice not in taken)
        taken.add(names[name])
    for part in (*graph.input, *graph.initializer, *graph.output, *graph.value_info):
        part.name = names.get(part.name, part.name)
    weights += graph.initializer
    kept = []
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        # Nodes of different branches may share a name, which one graph does not allow.
        node.name = ""
        for inner in subgraphs(node):
            _lift(inner, names, taken, weights)
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            node.attribute[0].t.name = node.output[0]
            weights.append(node.attribute[0].t)
        else:
            kept.append(node)
    del graph.initializer[:], graph.node[:]
    graph.node.extend(kept)
