"""Read and tidy ONNX files."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import TensorProto

from paceline.plugins.precisions import TOLERANCES
from paceline.store.records import TensorInfo
from paceline.support.errors import PacelineError
from paceline.support.formats import what_it_is

OLDEST_USEFUL_IR = 8
# Each entry is an IR version's highest element type number, and that version (onnx.proto).
IR_OF_TYPES = (
    (TensorProto.BFLOAT16, 8),
    (TensorProto.FLOAT8E5M2FNUZ, 9),
    (TensorProto.INT4, 10),
    (TensorProto.FLOAT4E2M1, 11),
    (TensorProto.FLOAT8E8M0, 12),
    (TensorProto.INT2, 13),
)
# These fields change what a model means. Each maps to the IR version that introduced it.
IR_OF_FIELDS = {
    "attribute_proto": 9,
    "overload": 10,
    "configuration": 11,
    "device_configurations": 11,
}
QUANTIZED_OPERATORS = ("Quantize", "Dequantize", "QLinear", "Integer", "NBits", "QAttention")
# These have 4 bits, unless an attribute says otherwise.
BLOCK_QUANTIZED_OPERATORS = ("NBits", "Bnb4", "GatherBlockQuantized")
PRECISION_OF_TYPE: dict[int, str] = {
    TensorProto.FLOAT16: "fp16",
    TensorProto.BFLOAT16: "bf16",
    **dict.fromkeys(range(TensorProto.FLOAT8E4M3FN, TensorProto.FLOAT8E5M2FNUZ + 1), "fp8"),
    **dict.fromkeys([TensorProto.UINT4, TensorProto.INT4], "int4"),
    TensorProto.FLOAT4E2M1: "fp4",
    **dict.fromkeys([TensorProto.UINT2, TensorProto.INT2], "int2"),
}


def read_graph(path: Path) -> onnx.ModelProto:
    """Read an ONNX model without its external weights."""
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.HasField("graph") or not model.opset_import:
        cause = (
            what_it_is(path) or "it is cut short, damaged, or of a format that is not known here"
        )
        raise PacelineError(f"{path} is not an ONNX model: {cause}")
    return model


def external_files(path: Path) -> list[str]:
    tensors = (part for part in messages_in(read_graph(path)) if isinstance(part, TensorProto))
    names = {e.value for t in tensors for e in t.external_data if e.key == "location"}
    for name in names:
        if PurePath(name).is_absolute() or ".." in PurePath(name).parts:
            raise PacelineError(f"{path} keeps weights in {name}, outside its own folder")
    return sorted(names)


def opset_of(model: onnx.ModelProto) -> int:
    """Return the standard opset's version, or 0 for a graph with no standard operators."""
    return max((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), default=0)


def lowest_lossless_ir(model: onnx.ModelProto) -> int:
    """Find the oldest IR that fits. Writers stamp their newest, which older runtimes refuse."""
    try:
        opsets = [o for o in model.opset_import if o.domain in ("", "ai.onnx", "ai.onnx.ml")]
        needed = [OLDEST_USEFUL_IR, onnx.helper.find_min_ir_version_for(opsets)]
    except ValueError:
        return model.ir_version
    for element in _element_types(messages_in(model)):
        needed.append(next((ir for top, ir in IR_OF_TYPES if element <= top), model.ir_version))
    for part in messages_in(model):
        if not isinstance(part, TensorProto):
            needed += [IR_OF_FIELDS.get(field.name, 0) for field, _ in part.ListFields()]
    return min(model.ir_version, max(needed))


def operator_counts(model: onnx.ModelProto) -> dict[str, int]:
    nodes = (part for part in messages_in(model) if isinstance(part, onnx.NodeProto))
    return dict(Counter(node.op_type for node in nodes).most_common())


def precision_of(model: onnx.ModelProto) -> str:
    """Return the coarsest precision built into any part of the graph that an output needs."""
    parts = [part for live in _live_parts(model) for part in messages_in(live)]
    found = {PRECISION_OF_TYPE.get(element, "fp32") for element in _element_types(parts)}
    for node in (part for part in parts if isinstance(part, onnx.NodeProto)):
        if any(mark in node.op_type for mark in BLOCK_QUANTIZED_OPERATORS):
            bits = next((a.i for a in node.attribute if a.name == "bits"), 4)
            found.add("fp4" if "Bnb4" in node.op_type else {2: "int2", 8: "int8"}.get(bits, "int4"))
        elif any(mark in node.op_type for mark in QUANTIZED_OPERATORS):
            found.add("int8")
    return max(found | {"fp32"}, key=list(TOLERANCES).index)


def weights_precision(model: onnx.ModelProto) -> str:
    """Return the precision that most of its weights have, or "" if it has none of any size."""
    sizes: Counter[int] = Counter()
    for tensor in (tensor for tensor in model.graph.initializer if len(tensor.dims) > 1):
        sizes[tensor.data_type] += math.prod(tensor.dims)
    known = PRECISION_OF_TYPE | {TensorProto.FLOAT: "fp32"}
    return next((known.get(element, "") for element, _ in sizes.most_common(1)), "")


def input_infos(model: onnx.ModelProto) -> list[TensorInfo]:
    weights = {tensor.name for tensor in model.graph.initializer}
    return [_tensor_info(value) for value in model.graph.input if value.name not in weights]


def _tensor_info(value: onnx.ValueInfoProto) -> TensorInfo:
    kind, is_optional = value.type, value.type.HasField("optional_type")
    kind = kind.optional_type.elem_type if is_optional else kind
    is_sequence = kind.HasField("sequence_type")
    kind = kind.sequence_type.elem_type if is_sequence else kind
    if not kind.HasField("tensor_type"):
        raise PacelineError(
            f"input `{value.name}` is no tensor or sequence of tensors, so Paceline cannot feed it"
        )
    tensor = kind.tensor_type
    dims: list[int | str] = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param
        for dim in tensor.shape.dim
    ]
    return TensorInfo(
        name=value.name,
        dtype=onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type or TensorProto.FLOAT).name,
        dims=dims if tensor.HasField("shape") else None,
        is_sequence=is_sequence,
        is_optional=is_optional,
    )


def _live_parts(model: onnx.ModelProto) -> list[Message]:
    """List the outputs, and the nodes, weights and inputs that they depend on."""
    graph = model.graph
    makers: dict[str, Message] = {part.name: part for part in (*graph.input, *graph.initializer)}
    makers |= {name: node for node in graph.node for name in node.output}
    live, waiting = [*graph.output, *model.functions], [output.name for output in graph.output]
    while waiting:
        if (maker := makers.pop(waiting.pop(), None)) is not None:
            live.append(maker)
            nodes = (part for part in messages_in(maker) if isinstance(part, onnx.NodeProto))
            waiting += [name for node in nodes for name in node.input if name]
    return live


def _element_types(parts: Iterable[Message]) -> set[int]:
    types = set()
    for part in parts:
        if isinstance(part, TensorProto):
            types.add(part.data_type)
        elif isinstance(part, onnx.TypeProto.Tensor | onnx.TypeProto.SparseTensor):
            types.add(part.elem_type)
        elif isinstance(part, onnx.NodeProto):
            types.update(a.i for a in part.attribute if a.name in ("to", "output_dtype"))
    return types


def messages_in(message: Message) -> Iterator[Message]:
    """Yield the message and every message within it, including subgraphs and functions."""
    yield message
    # Listing a tensor's fields would copy its bytes.
    if not isinstance(message, TensorProto):
        for field, value in message.ListFields():
            if field.message_type:
                for child in [value] if isinstance(value, Message) else value:
                    yield from messages_in(child)
