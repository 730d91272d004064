"""Operators that sum up, or choose, along axes."""

from typing import Any

import torch

from paceline.diagnose.faults.pytorch.elements import without_nan
from paceline.diagnose.faults.pytorch.table import Function, Table, Tensor, listed, require


def reduction(function: Function, takes_integers: bool = False) -> Function:
    def reduce(
        x: Tensor, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        over = listed(axes)
        require((over or not noop_with_empty_axes) and (takes_integers or x.is_floating_point()))
        # A sum of halves can overflow on the way to a result that fits.
        wide = x.float() if x.dtype == torch.float16 else x
        return function(wide, dim=over or list(range(x.ndim)), keepdim=bool(keepdims)).to(x.dtype)

    return reduce


def product(x: Tensor, dim: list[int], keepdim: bool) -> Tensor:
    for axis in sorted((axis % x.ndim for axis in dim), reverse=True):
        x = x.prod(axis, keepdim)
    return x


def place_of(function: Function) -> Function:
    """PyTorch gives the first of equal values, as ONNX does unless it is asked for the last."""

    def place(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        if select_last_index:
            return x.shape[axis] - 1 - function(x.flip(axis), axis, bool(keepdims))
        return function(x, axis, bool(keepdims))

    return without_nan(place)


def top_k(
    x: Tensor, k: Tensor, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, ...]:
    """ONNX puts equal values in the order of their indices, which only a stable sort promises."""
    require(sorted)
    ordered = torch.sort(x, dim=axis, descending=bool(largest), stable=True)
    return tuple(part.narrow(axis, 0, int(k)) for part in ordered)


def cumulative_sum(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    require(not exclusive)
    flipped = [int(axis)] if reverse else []
    return x.flip(flipped).cumsum(int(axis), dtype=x.dtype).flip(flipped)


TABLE: Table = {
    "ArgMax": place_of(torch.argmax),
    "ArgMin": place_of(torch.argmin),
    "CumSum": cumulative_sum,
    "ReduceL1": reduction(lambda x, **how: x.abs().sum(**how), takes_integers=True),
    "ReduceL2": reduction(torch.linalg.vector_norm),
    "ReduceLogSum": reduction(lambda x, **how: x.sum(**how).log()),
    "ReduceLogSumExp": reduction(torch.logsumexp),
    "ReduceMax": without_nan(reduction(torch.amax, takes_integers=True)),
    "ReduceMean": reduction(torch.mean),
    "ReduceMin": without_nan(reduction(torch.amin, takes_integers=True)),
    "ReduceProd": reduction(product, takes_integers=True),
    "ReduceSum": reduction(torch.sum, takes_integers=True),
    "ReduceSumSquare": reduction(lambda x, **how: x.square().sum(**how), takes_integers=True),
    "TopK@10": without_nan(top_k),
}
