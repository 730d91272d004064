"""Find the nodes that turn floats into a choice, where the least rounding can change the answer."""

import contextlib
from dataclasses import dataclass

import onnx
from onnx import TensorProto

from paceline.diagnose.pieces import Outline

COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
# Each of these decides by this many of its first inputs. A cast does if it is to a whole number.
SCORES_READ = {
    **dict.fromkeys([*COMPARISONS, "NonMaxSuppression"], 2),
    **dict.fromkeys(["ArgMax", "ArgMin", "Hardmax", "TopK", "MaxPool"], 1),
    **dict.fromkeys(["Ceil", "Floor", "Round", "Sign", "NonZero", "QuantizeLinear"], 1),
    **dict.fromkeys(["Cast", "CastLike", "TreeEnsembleClassifier", "TreeEnsembleRegressor"], 1),
}
# The first output of these holds the values that were chosen, and only the second is the choice.
WITH_VALUES = ("TopK", "MaxPool")
# The last output of these holds the places of the best scores.
RANKINGS = ("ArgMax", "ArgMin", "TopK")
# These pass values on without rounding them, so every correct runtime gives the same.
EXACT = {
    "Abs", "Clip", "Compress", "Concat", "DepthToSpace", "Dropout", "Expand", "Flatten", "Gather",
    "GatherElements", "GatherND", "GlobalMaxPool", "Identity", "Max", "MaxPool", "Min", "Neg",
    "Pad", "ReduceMax", "ReduceMin", "Relu", "Reshape", "Slice", "SpaceToDepth", "Split", "Squeeze",
    "Tile", "TopK", "Transpose", "Trilu", "Unsqueeze", "Where",
}  # fmt: skip
CASTS = ("Cast", "CastLike")
WIDE_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE)
FLOATS = (*WIDE_FLOATS, TensorProto.FLOAT16)


@dataclass(frozen=True)
class Score:
    """A tensor that a node decides by. `node` is its place in the graph, and `slot` the input's."""

    node: int
    slot: int
    name: str
    # Arithmetic made it, so correct runtimes may differ in it.
    is_computed: bool


def scores_in(graph: Outline) -> list[Score]:
    """List the scores in running order. Those whose type cannot be inferred are among them."""
    steps = set(graph.steps) - graph.static - graph.of_shapes
    if not any(graph.nodes[index].op_type in SCORES_READ for index in steps):
        return []
    types, computed, scores = _element_types(graph), set[str](), list[Score]()

    def may_be_float(name: str) -> bool:
        return name not in types or types[name] in FLOATS

    for index in graph.steps:
        node, decides = graph.nodes[index], _decides(graph, index, types)
        if decides and index in steps:
            read = enumerate(node.input[: SCORES_READ[node.op_type]])
            scores += [Score(index, i, n, n in computed) for i, n in read if may_be_float(n)]
        widens = node.op_type in CASTS and types.get(node.output[0]) in WIDE_FLOATS
        if node.op_type in EXACT or widens:
            rounds = not computed.isdisjoint(node.input)
        else:
            rounds = not decides and bool(graph.reads[index])
        if rounds:
            computed.update(filter(may_be_float, graph.made_by(index)))
    return scores


def _decides(graph: Outline, index: int, types: dict[str, int]) -> bool:
    node = graph.nodes[index]
    if node.op_type in CASTS:
        kind = TensorProto.DataType.Name(types.get(node.output[0], TensorProto.FLOAT))
        return "INT" in kind or kind == "BOOL"
    if node.op_type in WITH_VALUES:
        return any(map(graph.is_read, node.output[1:]))
    if node.op_type == "QuantizeLinear":
        # Inside a graph, a step of a quantised value is the error that the tolerance is for.
        return node.output[0] in graph.outputs
    return node.op_type in SCORES_READ


def _element_types(graph: Outline) -> dict[str, int]:
    model = onnx.ModelProto()
    model.CopyFrom(graph.model)
    del model.graph.node[:]
    model.graph.node.extend(graph.nodes)
    with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        model = onnx.shape_inference.infer_shapes(model)
    own = model.graph
    types = {
        v.name: v.type.tensor_type.elem_type for v in (*own.input, *own.value_info, *own.output)
    }
    types |= {weight.name: weight.data_type for weight in own.initializer}
    # Inference stops at a runtime's own operators, but a cast says what it gives.
    casts = (node for node in graph.nodes if node.op_type == "Cast")
    types |= {node.output[0]: a.i for node in casts for a in node.attribute if a.name == "to"}
    return {name: kind for name, kind in types.items() if kind}
