"""Watch a PyTorch module run, to see which rows of its weights lead to its outputs."""

import functools
import operator
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from paceline.analysis.weights import Weight, as_rows

Tensors = Mapping[str, torch.Tensor]
# It takes a mask with the shape of an operator's argument, and sets the elements that are read.
Marker = Callable[[torch.Tensor], object]


def traced(weights: Tensors, calls: Iterable[Callable[[], Tensors]]) -> list[Weight]:
    """Make each call, and describe the weights. A call that cannot be watched reaches none."""
    kept = {name: t for name, t in weights.items() if t.numel() and t.layout == torch.strided}
    for tensor in kept.values():
        tensor.data = tensor.data.contiguous()
    found = [unreached(name, tensor) for name, tensor in kept.items()]
    reached = {weight.name: weight.reached for weight in found}
    for call in calls:
        reads = _Reads(kept)
        try:
            with torch.no_grad(), reads:
                outputs = call()
        except Exception:
            traceback.print_exc()
            continue
        reads.mark(outputs.values(), reached)
    return found


def unreached(name: str, tensor: torch.Tensor) -> Weight:
    tensor = tensor.detach()
    tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    is_foreign = tensor.is_floating_point() and tensor.dtype != torch.float64
    values = as_rows((tensor.float() if is_foreign else tensor).numpy())
    return Weight(name, values, np.zeros(len(values), bool))


class _Reads(TorchDispatchMode):
    """Each read of a weight gets a bit, and each buffer holds the bits of all that led to it."""

    def __init__(self, weights: Tensors) -> None:
        super().__init__()
        self._weights, self._names_at = weights, defaultdict(list)
        for name, tensor in weights.items():
            self._names_at[_buffer(tensor)].append(name)
        self._reads: list[tuple[str, torch.Tensor, Marker | None]] = []
        self._sources: dict[int, int] = {}
        # These reads led to a Python value, which may have steered the module.
        self._steering = 0

    def __torch_dispatch__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        name, schema = function.overloadpacket.__name__, function._schema
        given, made = _tensors_in((args, kwargs)), _tensors_in(result)
        if function.is_view and {*map(_buffer, made)} <= {*map(_buffer, given)}:
            return result
        table, marker = _lookup(name, args)
        # An expert that is given no token makes an empty tensor, or adds one to the sum.
        is_blind = name.endswith("_like") or name.startswith("new_")
        read = (t for t in given if t.numel() and not is_blind)
        bits = _union(self._read(t, marker if t is table else None) for t in read)
        arguments = zip(schema.arguments, args, strict=False)
        written = [value for each, value in arguments if each.is_write]
        for tensor in (t for t in (*made, *_tensors_in(written)) if t.numel()):
            self._sources[_buffer(tensor)] = bits
        if not made:
            self._steering |= bits
        return result

    def mark(self, outputs: Iterable[torch.Tensor], reached: Mapping[str, np.ndarray]) -> None:
        """Set the rows that were read whole on the way to these outputs."""
        bits = self._steering | _union(self._read(output, None) for output in outputs)
        masks: dict[str, torch.Tensor] = {}
        for index, (name, view, marker) in enumerate(self._reads):
            weight = self._weights[name]
            if not bits >> index & 1 or reached[name].all():
                continue
            is_whole = view.numel() == weight.numel() and all(view.stride()) and not marker
            start = view.storage_offset() - weight.storage_offset()
            if is_whole or view.dtype != weight.dtype:
                reached[name][:] = True
                continue
            if name not in masks:
                masks[name] = torch.zeros(weight.numel(), dtype=torch.bool)
            part = masks[name].as_strided(view.shape, view.stride(), start)
            marker(part) if marker else part.numpy().fill(True)
        for name, mask in masks.items():
            reached[name][mask.reshape(len(reached[name]), -1).all(dim=1).numpy()] = True

    def _read(self, tensor: torch.Tensor, marker: Marker | None) -> int:
        bits = self._sources.get(_buffer(tensor), 0)
        for name in self._names_at.get(_buffer(tensor), ()):
            (first, last), (start, end) = _span(tensor), _span(self._weights[name])
            if start <= first and last <= end:
                bits |= 1 << len(self._reads)
                self._reads.append((name, tensor, marker))
        return bits


def _lookup(name: str, args: Any) -> tuple[torch.Tensor | None, Marker | None]:
    """If the operator reads only part of an argument, return that argument and its marker."""
    if name.lstrip("_").startswith("embedding"):
        rows = args[1].flatten().long().clone()
        return args[0], lambda mask: mask.index_fill_(0, rows, True)
    if name == "index_select":
        rows = args[2].flatten().long().clone()
        return args[0], lambda mask: mask.index_fill_(args[1], rows, True)
    if name == "gather":
        places = args[2].clone()
        return args[0], lambda mask: mask.scatter_(args[1], places, True)
    if name == "index":
        indices = tuple(slice(None) if each is None else each.clone() for each in args[1])
        return args[0], lambda mask: mask.__setitem__(indices, True)
    # One product serves all of a mixture's experts, and is told where each one's tokens end.
    if "grouped_mm" in name and args[1].ndim == 3 and _tensors_in(args[2:3]):
        rows = args[2].diff(prepend=args[2].new_zeros(1)).nonzero().flatten()
        return args[1], lambda mask: mask.index_fill_(0, rows, True)
    return None, None


def _tensors_in(value: Any) -> list[torch.Tensor]:
    tensors = (leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor))
    return [tensor for tensor in tensors if tensor.layout == torch.strided]


def _buffer(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage().data_ptr())


def _span(tensor: torch.Tensor) -> tuple[int, int]:
    """Give the addresses of its first and last elements. One buffer may hold many weights."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    length = sum((size - 1) * stride for size, stride in steps) * tensor.element_size()
    return tensor.data_ptr(), tensor.data_ptr() + length


def _union(bits: Iterable[int]) -> int:
    return functools.reduce(operator.or_, bits, 0)
