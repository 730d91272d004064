"""Operators that make, move or pick values, and compute none."""

import math
from typing import Any

import torch
from torch.nn import functional

from paceline.diagnose.faults.pytorch.table import Table, Tensor, listed, require

PAD_MODES = {"reflect": "reflect", "edge": "replicate", "wrap": "circular"}


def constant(**attributes: Any) -> Tensor:
    [(kind, value)] = attributes.items()
    return value if kind == "value" else torch.tensor(value)


def filled(shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    return (torch.zeros(()) if value is None else value.reshape(())).expand(listed(shape))


def reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    sizes = listed(shape)
    return x.reshape(sizes if allowzero else [size or x.shape[i] for i, size in enumerate(sizes)])


def squeeze(x: Tensor, axes: Any = None) -> Tensor:
    if axes is None:
        return x.squeeze()
    require(over := listed(axes))
    return x.squeeze(over)


def unsqueeze(x: Tensor, axes: Any = None) -> Tensor:
    added = listed(axes)
    for axis in sorted(axis % (x.ndim + len(added)) for axis in added):
        x = x.unsqueeze(axis)
    return x


def from_the_start(indices: Tensor, size: int) -> Tensor:
    return torch.where(indices < 0, indices + size, indices).long()


def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis %= x.ndim
    picked = x.index_select(axis, from_the_start(indices, x.shape[axis]).reshape(-1))
    return picked.reshape([*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]])


def sliced(
    x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> Tensor:
    over, strides = listed(axes) or range(len(starts)), listed(steps) or [1] * len(starts)
    for axis, start, end, step in zip(over, listed(starts), listed(ends), strides, strict=True):
        # Going backwards from before the first value, ONNX keeps that value and Python does not.
        require(step > 0 or start >= -x.shape[axis])
        places = range(x.shape[axis])[start:end:step]
        x = x.index_select(axis, torch.tensor(places, dtype=torch.int64))
    return x


def split(
    x: Tensor, split: Any = None, *, axis: int = 0, num_outputs: int = 0
) -> tuple[Tensor, ...]:
    sizes = listed(split)
    return tuple(x.split(sizes, axis) if sizes else x.chunk(num_outputs, axis))


def padded(x: Tensor, pads: list[int], mode: str = "constant", value: float = 0) -> Tensor:
    """`pads` has the starts and then the ends, of the last axes."""
    pairs = list(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True))
    if mode == "constant":
        return functional.pad(x, [size for pair in reversed(pairs) for size in pair], value=value)
    require(min(pads) >= 0)
    for axis, pair in enumerate(pairs, x.ndim - len(pairs)):
        last = x.movedim(axis, -1)
        rows = functional.pad(last.reshape(1, -1, last.shape[-1]), pair, PAD_MODES[mode])
        x = rows.reshape(*last.shape[:-1], -1).movedim(-1, axis)
    return x


def pad(
    x: Tensor,
    pads: Tensor,
    value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    over, sizes = listed(axes) or range(x.ndim), [0] * 2 * x.ndim
    for axis, start, end in zip(over, *pads.reshape(2, -1).tolist(), strict=True):
        sizes[axis % x.ndim], sizes[x.ndim + axis % x.ndim] = start, end
    return padded(x, sizes, mode, 0 if value is None else value.item())


def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    if mode == "DCR":
        x = x.unflatten(1, (blocksize**2, -1)).transpose(1, 2).flatten(1, 2)
    return functional.pixel_shuffle(x, blocksize)


TABLE: Table = {
    "Concat": lambda *inputs, axis: torch.cat(inputs, axis),
    "Constant": constant,
    "ConstantOfShape": filled,
    "DepthToSpace": depth_to_space,
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, listed(shape))),
    "Flatten": lambda x, *, axis=1: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])),
    "Gather": gather,
    "GatherElements": lambda x, indices, *, axis=0: x.gather(
        axis, from_the_start(indices, x.shape[axis])
    ),
    "Identity": lambda x: x,
    "Pad": lambda x, *, pads, mode="constant", value=0.0: padded(x, pads, mode, value),
    "Pad@11": pad,
    "Reshape": reshape,
    "Shape": lambda x, *, start=0, end=None: torch.tensor(x.shape[start:end], dtype=torch.int64),
    "Size": lambda x: torch.tensor(x.numel()),
    "Slice@10": sliced,
    "Split": split,
    "Squeeze": squeeze,
    "Tile": lambda x, repeats: x.repeat(listed(repeats)),
    "Transpose": lambda x, *, perm=None: x.permute(perm or list(range(x.ndim))[::-1]),
    "Trilu": lambda x, k=0, *, upper=1: (torch.triu if upper else torch.tril)(x, int(k or 0)),
    "Unsqueeze": unsqueeze,
}
