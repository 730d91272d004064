"""Compute in fp64 all that a module computes in fp32, from the same random numbers."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

# From one seed, these draw other numbers in fp64 than in fp32.
DRAWS = ("rand", "normal", "uniform", "bernoulli", "exponential")


class InFloat64(TorchDispatchMode):
    """`module.double()` alone leaves casts, such as `logits.float()`, and new tensors in fp32."""

    def __torch_dispatch__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, schema = kwargs or {}, function._schema
        if function.overloadpacket.__name__.startswith(DRAWS):
            drawn = function(*_cast(args, torch.float32), **_cast(kwargs, torch.float32))
            return args[0].copy_(drawn) if schema.is_mutable else _cast(drawn, torch.float64)
        if function.is_view:
            return function(*args, **kwargs)
        if schema.is_mutable:
            return function(args[0], *_cast(args[1:], torch.float64), **kwargs)
        result = function(*_cast(args, torch.float64), **_cast(kwargs, torch.float64))
        return _cast(result, torch.float64)


def _cast(values: Any, dtype: Any) -> Any:
    other = torch.float32 if dtype == torch.float64 else torch.float64

    def cast(value: Any) -> Any:
        if isinstance(value, torch.Tensor) and value.dtype == other:
            return value.to(dtype)
        return dtype if value is other else value

    return tree_map(cast, values)
