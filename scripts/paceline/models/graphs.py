"""Read and tidy ONNX files."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePath

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import TensorProto

from paceline.errors import PacelineError
from paceline.records import TensorInfo

OLDEST_USEFUL_IR = 8
# The IR that brought each element type, by the highest type number in it (onnx.proto).
IR_OF_TYPES = (
    (TensorProto.BFLOAT16, 8),
    (TensorProto.FLOAT8E5M2FNUZ, 9),
    (TensorProto.INT4, 10),
    (TensorProto.FLOAT4E2M1, 11),
    (TensorProto.FLOAT8E8M0, 12),
    (TensorProto.INT2, 13),
)
# Fields that change what a model means, and the IR that brought each.
IR_OF_FIELDS = {
    "attribute_proto": 9,
    "overload": 10,
    "configuration": 11,
    "device_configurations": 11,
}
QUANTIZED_OPERATORS = ("Quantize", "Dequantize", "QLinear", "Integer", "NBits", "QAttention")


def read_graph(path: Path) -> onnx.ModelProto:
    """Without its external weights."""
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.HasField("graph") or not model.opset_import:
        raise PacelineError(f"{path} is not an ONNX model: is it cut short, or a Git LFS pointer?")
    return model


def external_files(path: Path) -> list[str]:
    tensors = (part for part in _parts(read_graph(path)) if isinstance(part, TensorProto))
    names = {e.value for t in tensors for e in t.external_data if e.key == "location"}
    for name in names:
        if PurePath(name).is_absolute() or ".." in PurePath(name).parts:
            raise PacelineError(f"{path} keeps weights in {name}, outside its own folder")
    return sorted(names)


def opset_of(model: onnx.ModelProto) -> int:
    """0 for a graph with no standard operators."""
    return max((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), default=0)


def lowest_lossless_ir(model: onnx.ModelProto) -> int:
    """Writers stamp their own newest IR, which older runtimes refuse for no reason."""
    try:
        opsets = [o for o in model.opset_import if o.domain in ("", "ai.onnx", "ai.onnx.ml")]
        needed = [OLDEST_USEFUL_IR, onnx.helper.find_min_ir_version_for(opsets)]
    except ValueError:
        return model.ir_version
    for element in _element_types(model):
        needed.append(next((ir for top, ir in IR_OF_TYPES if element <= top), model.ir_version))
    for part in _parts(model):
        if not isinstance(part, TensorProto):
            needed += [IR_OF_FIELDS.get(field.name, 0) for field, _ in part.ListFields()]
    return min(model.ir_version, max(needed))


def operator_counts(model: onnx.ModelProto) -> dict[str, int]:
    nodes = (part for part in _parts(model) if isinstance(part, onnx.NodeProto))
    return dict(Counter(node.op_type for node in nodes).most_common())


def precision_of(model: onnx.ModelProto) -> str:
    """The coarsest arithmetic that the graph has built in."""
    if any(mark in name for name in operator_counts(model) for mark in QUANTIZED_OPERATORS):
        return "int8"
    types = _element_types(model)
    if TensorProto.BFLOAT16 in types:
        return "bf16"
    return "fp16" if TensorProto.FLOAT16 in types else "fp32"


def input_infos(model: onnx.ModelProto) -> list[TensorInfo]:
    weights = {tensor.name for tensor in model.graph.initializer}
    return [_tensor_info(value) for value in model.graph.input if value.name not in weights]


def lookup_table_sizes(model: onnx.ModelProto) -> dict[str, int]:
    """For each tensor that indexes the rows of a weight, as token ids do, how many rows it has."""
    rows = {weight.name: weight.dims[0] for weight in model.graph.initializer if weight.dims}
    sizes: dict[str, int] = {}
    for node in model.graph.node:
        if node.op_type == "Gather" and node.input[0] in rows:
            table, index = rows[node.input[0]], node.input[1]
            if not any(attribute.name == "axis" and attribute.i for attribute in node.attribute):
                sizes[index] = min(table, sizes.get(index, table))
    return sizes


def _tensor_info(value: onnx.ValueInfoProto) -> TensorInfo:
    if not value.type.HasField("tensor_type"):
        raise PacelineError(f"input `{value.name}` is not a tensor, so Paceline cannot feed it")
    tensor = value.type.tensor_type
    dims: list[int | str] = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param
        for dim in tensor.shape.dim
    ]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    return TensorInfo(name=value.name, dtype=dtype, dims=dims if tensor.HasField("shape") else None)


def _element_types(model: onnx.ModelProto) -> set[int]:
    types = set()
    for part in _parts(model):
        if isinstance(part, TensorProto):
            types.add(part.data_type)
        elif isinstance(part, onnx.TypeProto.Tensor | onnx.TypeProto.SparseTensor):
            types.add(part.elem_type)
        elif isinstance(part, onnx.NodeProto) and part.op_type == "Cast":
            types.update(attribute.i for attribute in part.attribute if attribute.name == "to")
    return types


def _parts(message: Message) -> Iterator[Message]:
    """The message and all within it, subgraphs and functions too."""
    yield message
    # Listing a tensor's fields would copy its bytes.
    if not isinstance(message, TensorProto):
        for field, value in message.ListFields():
            if field.message_type:
                for child in [value] if isinstance(value, Message) else value:
                    yield from _parts(child)
