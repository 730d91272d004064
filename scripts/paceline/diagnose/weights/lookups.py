"""The ONNX operators that read only some rows of a table, and which rows those are."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import onnx

BLOCK_QUANTISED = "GatherBlockQuantized"
# It takes the values of the graph's tensors and the table's rank, and gives an axis and its rows.
Rows = Callable[[Mapping[str, np.ndarray], int], tuple[int, np.ndarray | slice] | None]


@dataclass(frozen=True)
class Lookup:
    table: str
    # The values of these tensors choose the rows.
    keys: list[str]
    rows: Rows


def lookups_of(node: onnx.NodeProto) -> Iterator[Lookup]:
    given = [*node.input, *[""] * 9]
    settings = {each.name: each.i for each in node.attribute}
    if node.op_type in ("Gather", BLOCK_QUANTISED):
        yield _indexed(given[0], given[1], settings.get("axis", settings.get("gather_axis", 0)))
    elif node.op_type == "GatherND" and not settings.get("batch_dims"):
        yield Lookup(given[0], [given[1]], lambda values, _: (0, values[given[1]][..., 0]))
    elif node.op_type == "Slice" and given[1]:
        yield _sliced(given[0], given[1:5])
    elif node.op_type.endswith("EmbedLayerNormalization"):
        yield _indexed(given[2], given[0])
        if given[4]:
            yield _indexed(given[4], given[1])
        if given[8] and not node.op_type.startswith("Q"):
            yield _indexed(given[3], given[8])
        else:
            yield Lookup(given[3], given[:1], lambda v, _: (0, slice(v[given[0]].shape[1])))


def _indexed(table: str, indices: str, axis: int = 0) -> Lookup:
    return Lookup(table, [indices], lambda values, rank: (axis % rank, values[indices]))


def _sliced(table: str, settings: list[str]) -> Lookup:
    def rows(values: Mapping[str, np.ndarray], rank: int) -> tuple[int, slice] | None:
        starts, ends, axes, steps = (values[name].tolist() if name else None for name in settings)
        if not (starts and ends and len(starts) == 1):
            return None
        return (axes or [0])[0] % rank, slice(starts[0], ends[0], (steps or [1])[0])

    return Lookup(table, list(filter(None, settings)), rows)
