"""Watch one step, for what can explain a wrong gradient."""

from __future__ import annotations

import functools
import traceback
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch

from paceline.runtimes.torch.training.dropout import WithoutDropout, count_dropout
from paceline.runtimes.torch.training.steps import Batch, Trainer, backward, seed
from paceline.support.paths import PACKAGE

CUTS = (torch.Tensor.detach, torch.Tensor.detach_, torch.detach, torch.Tensor.data.__get__)


class _Watching(WithoutDropout):
    def __init__(self) -> None:
        super().__init__()
        self.dropout: Counter[str] = Counter()
        self.detached: dict[str, str] = {}

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        count_dropout(self.dropout, function, args, kwargs or {})
        if function in CUTS and args[0].requires_grad:
            ours = (str(PACKAGE), *torch.__path__)
            frames = [f for f in traceback.extract_stack() if not f.filename.startswith(ours)]
            for frame in frames[-1:]:
                self.detached[str(frame.line)] = f"{Path(frame.filename).name}, line {frame.lineno}"
        return super().__torch_function__(function, _, args, kwargs)


def probe(trainer: Trainer, batch: Batch) -> tuple[dict[str, Any], np.ndarray]:
    """Give fields of TrainingFacts, and the gradient's size at each position of the last layer."""
    order, last, sizes = list[str](), list[Any](), [np.zeros(0)]

    def keep(_: Any, __: Any, output: Any) -> None:
        if isinstance(output, torch.Tensor) and output.requires_grad and output.ndim > 1:
            last[:] = [output]

    def arrive(name: str, _: Any) -> None:
        order.append(name)

    seed()
    state = torch.get_rng_state()
    with ExitStack() as hooks:
        for layer in trainer.module.modules():
            if next(layer.children(), None) is None:
                hooks.enter_context(layer.register_forward_hook(keep))
        with _Watching() as watched:
            loss = trainer.loss(batch)
    is_random = not torch.equal(state, torch.get_rng_state())
    custom = _custom_backwards(trainer.module, loss)
    with ExitStack() as hooks, WithoutDropout():
        for name, weight in trainer.module.named_parameters():
            if weight.requires_grad:
                hook = weight.register_post_accumulate_grad_hook(functools.partial(arrive, name))
                hooks.enter_context(hook)
        for output in last:
            output.register_hook(lambda gradient: sizes.append(gradient.norm(dim=-1).numpy()))
        backward(loss)
    facts = {"order": order, "dropout": watched.dropout, "detached": watched.detached}
    return facts | {"custom": custom, "is_random": is_random}, sizes[-1]


def _custom_backwards(module: Any, loss: Any) -> dict[str, list[str]]:
    """For each parameter, name the user's own backward functions between it and the loss."""
    names = {id(weight): name for name, weight in module.named_parameters()}
    passed: dict[Any, frozenset[str]] = {loss.grad_fn: frozenset()}
    waiting = [loss.grad_fn]
    while waiting:
        node = waiting.pop()
        is_custom = isinstance(node, torch.autograd.function.BackwardCFunction)
        onward = passed[node] | ({node.name()} if is_custom else set())
        for earlier, _ in node.next_functions:
            if earlier and not (earlier in passed and onward <= passed[earlier]):
                passed[earlier] = onward | passed.get(earlier, frozenset())
                waiting.append(earlier)
    leaves = ((names.get(id(getattr(node, "variable", None))), own) for node, own in passed.items())
    return {name: sorted(own) for name, own in leaves if name and own}
