"""Turn dropout off in a module that stays in training mode.

Its masks differ between devices, compilers and harmless rewrites, even from the same seed.
"""

from __future__ import annotations

from collections import Counter
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

ATTENTION, MULTI_HEAD = (
    functional.scaled_dot_product_attention,
    functional.multi_head_attention_forward,
)
# Each function maps to the position and the name of its argument that gives the probability.
PROBABILITY = {
    **dict.fromkeys([functional.dropout, functional.dropout1d, functional.dropout2d], (1, "p")),
    **dict.fromkeys([functional.dropout3d, functional.alpha_dropout, torch.dropout], (1, "p")),
    functional.feature_alpha_dropout: (1, "p"),
    ATTENTION: (4, "dropout_p"),
    MULTI_HEAD: (10, "dropout_p"),
}
RECURRENT = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)


class WithoutDropout(TorchFunctionMode):
    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = _at_zero(function, args, kwargs or {})
        return function(*args, **kwargs)


def compile_without_dropout(graph: Any, example: list[Any], options: dict[str, Any]) -> Any:
    """A backend for torch.compile, which traces a checkpointed block outside of WithoutDropout."""
    from torch import _inductor

    for part in (part for part in graph.modules() if isinstance(part, torch.fx.GraphModule)):
        for node in part.graph.nodes:
            node.args, node.kwargs = _at_zero(node.target, node.args, node.kwargs)
        part.recompile()
    return _inductor.compile(graph, example, options)


def _at_zero(function: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
    if function in RECURRENT:
        return tuple(0.0 if isinstance(each, float) else each for each in args), kwargs
    if function not in PROBABILITY:
        return args, kwargs
    position, name = PROBABILITY[function]
    if len(args) > position:
        return (*args[:position], 0.0, *args[position + 1 :]), kwargs
    return args, {**kwargs, name: 0.0}


def count_dropout(counts: Counter[str], function: Any, args: Any, kwargs: dict[str, Any]) -> None:
    """Add the values that a call would drop from to those of its probability."""
    if function in RECURRENT:
        chance, size = next((each for each in args if isinstance(each, float)), 0), args[0].numel()
    elif function in PROBABILITY and kwargs.get("training", kwargs.get("train", True)):
        position, name = PROBABILITY[function]
        chance = args[position] if len(args) > position else kwargs.get(name, 0)
        tensors = [*args, *(kwargs[n] for n in ("input", "query", "key") if n in kwargs)]
        first, others = tensors[0], tensors[1:]
        size = first.numel()
        if function is ATTENTION:
            size = size // first.shape[-1] * others[0].shape[-2]
        elif function is MULTI_HEAD:
            size = size // first.shape[-1] * args[4] * len(others[0])
    else:
        return
    if chance:
        counts[f"{chance:g}"] += size
