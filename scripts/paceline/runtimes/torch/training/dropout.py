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
        kwargs = kwargs or {}
        if function in PROBABILITY:
            position, name = PROBABILITY[function]
            if len(args) > position:
                args = (*args[:position], 0.0, *args[position + 1 :])
            else:
                kwargs = {**kwargs, name: 0.0}
        elif function in RECURRENT:
            args = tuple(0.0 if isinstance(each, float) else each for each in args)
        return function(*args, **kwargs)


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
