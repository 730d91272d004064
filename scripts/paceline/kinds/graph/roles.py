"""What a ready graph does with each input, and so which values it can take."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import onnx

from paceline.prepare.models.graphs import messages_in

# These operators pass on their first input's values, perhaps in another type or order.
CARRIERS = {
    *("Cast", "CastLike", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"),
    *("Slice", "Expand", "Tile", "Split", "Gather", "Pad", "DequantizeLinear"),
}
# These operators give values near those of any of their inputs.
MIXERS = {"Concat", "Where", "Add", "Sub", "Mul", "Abs", "Clip", "Min", "Max"}
# This maps (operator, position of an index input) to the position of the table that it indexes.
TABLES = {
    ("Gather", 1): 0,
    ("GatherElements", 1): 0,
    ("GatherBlockQuantized", 1): 0,
    ("ScatterElements", 1): 0,
    ("EmbedLayerNormalization", 0): 2,
    ("EmbedLayerNormalization", 1): 4,
    ("QEmbedLayerNormalization", 0): 2,
    ("QEmbedLayerNormalization", 1): 4,
}
# An integer input to these operators sets how much work is done, so it must stay small.
COUNTS = {"Loop", "Range", "ConstantOfShape", "NonZero"}
WIDE = 100


@dataclass(frozen=True)
class Use:
    """An input that a node reads as a setting, such as a shape or a list of axes."""

    length: int
    # These are the shapes of the node's first input and output, or empty if they are unknown.
    data: list[int]
    result: list[int]
    axis: int


def _reshaped(use: Use) -> list[int]:
    return use.result or [-1] + [1] * (use.length - 1)


def _parts(use: Use) -> list[int]:
    whole = use.data[use.axis] if use.data else use.length
    return [(whole + index) // use.length for index in range(use.length)]


def _first_axes(use: Use) -> list[int]:
    return list(range(use.length))


def _always(value: float) -> Callable[[Use], list[float]]:
    return lambda _: [value]


# This maps (operator, input position) to a function that gives values which it accepts.
SETTINGS: dict[tuple[str, int], Callable[[Use], list[int] | list[float]]] = {
    ("Reshape", 1): _reshaped,
    ("Expand", 1): lambda use: use.result[-use.length :] or [1],
    ("ConstantOfShape", 0): lambda use: use.result or [2],
    ("Squeeze", 1): lambda use: [axis for axis, size in enumerate(use.data) if size == 1] or [0],
    ("Unsqueeze", 1): _first_axes,
    ("Split", 1): _parts,
    ("SplitToSequence", 1): _parts,
    ("Slice", 1): _always(0),
    ("Slice", 2): _always(2**30),
    ("Slice", 3): _first_axes,
    ("Slice", 4): _always(1),
    ("Pad", 3): _first_axes,
    ("Resize", 2): _always(1),
    ("Upsample", 1): _always(1),
    ("Resize", 3): lambda use: (use.result or use.data)[-use.length :] or [2],
    ("TopK", 1): lambda use: [use.result[use.axis] if use.result else 1],
    ("Tile", 1): _always(1),
    ("Range", 0): _always(0),
    ("Range", 1): lambda use: use.result or [4],
    ("Range", 2): _always(1),
    ("Dropout", 1): _always(0.5),
    ("Dropout", 2): _always(0),
}


class Roles:
    def __init__(self, model: onnx.ModelProto, shapes: Mapping[str, list[int]]) -> None:
        self._shapes: dict[str, list[int]] = {}
        self._readers: dict[str, list[tuple[onnx.NodeProto, int]]] = defaultdict(list)
        self._makers: dict[str, onnx.NodeProto] = {}
        for part in messages_in(model.graph):
            if isinstance(part, onnx.TensorProto) and part.name:
                self._shapes[part.name] = list(part.dims)
            elif isinstance(part, onnx.ValueInfoProto):
                dims = part.type.tensor_type.shape.dim
                if all(dim.HasField("dim_value") for dim in dims):
                    self._shapes.setdefault(part.name, [dim.dim_value for dim in dims])
            elif isinstance(part, onnx.NodeProto):
                self._makers |= dict.fromkeys(part.output, part)
                for position, name in enumerate(part.input):
                    self._readers[name].append((part, position))
        self._shapes |= shapes

    def setting(self, name: str) -> list[int] | list[float] | None:
        """Return valid values if an operator reads this input as a setting, such as a shape."""
        for node, position in self._readers[name]:
            rule = SETTINGS.get((node.op_type, position))
            if node.op_type.startswith("Reduce") and position == 1:
                rule = _first_axes
            if rule and (length := math.prod(self._shapes[name])):
                data, result = self._shape(node.input[0]), self._shapes.get(node.output[0], [])
                axis = _attribute(node, "axis", -1 if node.op_type == "TopK" else 0)
                return rule(Use(length, data, result, axis))
        return None

    def limit(self, name: str, dtype: str) -> int:
        """Return the exclusive upper bound for an integer input, whose values should span it."""
        uses = list(self._uses(name))
        rows = [size for node, position in uses if (size := self._rows(node, position))]
        if rows and dtype != "bool":
            return min(*rows, 2 ** (7 if dtype == "int8" else 8 if dtype == "uint8" else 31))
        is_setting = any(
            node.op_type in COUNTS or (position and node.op_type in CARRIERS | {"Resize", "TopK"})
            for node, position in uses
        )
        if is_setting or dtype == "bool" or "mask" in name.lower():
            return 2
        return {"uint8": 256, "uint4": 16, "int4": 8, "uint2": 4, "int2": 2}.get(dtype, WIDE)

    def _uses(self, name: str) -> Iterator[tuple[onnx.NodeProto, int]]:
        """Yield each node that the input's values reach, with the position where they enter."""
        waiting, seen = [name], {name}
        while waiting:
            for node, position in self._readers[waiting.pop()]:
                yield node, position
                is_carried = node.op_type in MIXERS or (node.op_type in CARRIERS and not position)
                waiting += [out for out in node.output if is_carried and out not in seen]
                seen.update(waiting)

    def _rows(self, node: onnx.NodeProto, position: int) -> int:
        """Count the rows of the table that this position indexes, or 0 if none is known."""
        if (node.op_type, position) not in TABLES:
            return 0
        shape = self._shape(node.input[TABLES[node.op_type, position]])
        return shape[_attribute(node, "axis", 0)] if shape else 0

    def _shape(self, name: str) -> list[int]:
        maker = self._makers.get(name)
        if self._shapes.get(name) or not maker:
            return self._shapes.get(name, [])
        if maker.op_type in ("Cast", "Identity", "DequantizeLinear"):
            return self._shape(maker.input[0])
        return list(maker.attribute[0].t.dims) if maker.op_type == "Constant" else []


def _attribute(node: onnx.NodeProto, name: str, default: int) -> int:
    return next((attribute.i for attribute in node.attribute if attribute.name == name), default)
