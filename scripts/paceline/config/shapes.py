"""Shapes: their grids, labels and limits."""

import itertools
import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

MOST_CELLS = 20_000
# This limits each input tensor, to 4 GiB in fp32.
MOST_INPUT_ELEMENTS = 1 << 30
MOST_NAMED_SHAPES = 4
SHORT_NAMES = {"batch": "b", "sequence": "s", "new_tokens": "n"}


def expand_grids(shapes: Any) -> Any:
    """Expand lists of sizes into every combination. Malformed entries are left to validation."""
    if not isinstance(shapes, list | dict):
        return shapes
    expanded: list[Any] = []
    for shape in [shapes] if isinstance(shapes, dict) else shapes:
        if not isinstance(shape, dict):
            expanded.append(shape)
            continue
        sizes = [size if isinstance(size, list) and size else [size] for size in shape.values()]
        if len(expanded) + math.prod(map(len, sizes)) > MOST_CELLS:
            raise ValueError(f"this is past the limit of {MOST_CELLS:,} cells in a run")
        expanded += [dict(zip(shape, chosen, strict=True)) for chosen in itertools.product(*sizes)]
    return expanded


def shape_label(shape: Mapping[str, int], phase: str = "") -> str:
    known = [f"{short}{shape[key]}" for key, short in SHORT_NAMES.items() if key in shape]
    others = [f"{key}={shape[key]}" for key in sorted(shape) if key not in SHORT_NAMES]
    return "_".join([*(known + others or ["fixed"]), *filter(None, [phase])])


def mixed_label(shapes: Sequence[Mapping[str, int]]) -> str:
    """Label several shapes. A long list is cut, and a checksum then tells it from others."""
    labels = list(map(shape_label, shapes))
    if len(labels) > MOST_NAMED_SHAPES:
        checksum = f"{zlib.crc32(' '.join(labels).encode()):08x}"
        labels = [labels[0], f"{len(labels) - 2}more-{checksum}", labels[-1]]
    return "+".join(labels)


def size_problem(what: str, elements: int) -> str | None:
    if elements <= MOST_INPUT_ELEMENTS:
        return None
    return f"{what} has {elements:,} elements, past the limit of {MOST_INPUT_ELEMENTS:,} an input"
