"""A module with its options: one step of it, and what a few steps teach it."""

from __future__ import annotations

import functools
import itertools
import json
import random
from collections.abc import Callable, Iterator
from pathlib import Path
from time import perf_counter_ns
from typing import Any

import numpy as np
import torch
from torch.utils.checkpoint import checkpoint

from paceline.plugins import training
from paceline.plugins.records import Refusal
from paceline.plugins.training import BACKWARD, FORWARD, OPTIMIZER, Spans, micro_batches
from paceline.runtimes.torch.training.dropout import WithoutDropout
from paceline.runtimes.torch.training.sketches import sketch
from paceline.support.factories import imported

Batch = dict[str, Any]
CHECKED_STEPS, CHECKED_RATE = 3, 1e-4
# With Adam's usual 1e-8, a gradient that is only rounding would move its weight by a whole step.
ADAM_EPS = 1e-6
OPTIMIZERS: dict[str, Callable[..., Any]] = {
    "adamw": functools.partial(torch.optim.AdamW, eps=ADAM_EPS),
    "adamw-fused": functools.partial(torch.optim.AdamW, eps=ADAM_EPS, fused=True),
    "adam": functools.partial(torch.optim.Adam, eps=ADAM_EPS),
    "sgd": functools.partial(torch.optim.SGD, momentum=0.9),
}


def seed() -> None:
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


class Trainer:
    def __init__(self, description: Path, place: Any, precision: str) -> None:
        described = json.loads(description.read_bytes())
        self.options, self._place, self._precision = described["options"], place, precision
        seed()
        built = imported(described["builder"])(described, description.parent)
        self.module, self._loss, self._adds_up = built
        if not any(weight.requires_grad for weight in self.module.parameters()):
            raise Refusal("the module has no parameter that requires a gradient")
        # A compiler gives `learned` another form of the module than the one that is timed.
        self.forward = self.checked = self.module.to(place).train()
        if self.options["checkpointing"]:
            _recompute(self.module)

    def optimizer(self, rate: float) -> Any:
        trained = [weight for weight in self.module.parameters() if weight.requires_grad]
        return OPTIMIZERS[self.options["optimizer"]](trained, lr=rate)

    def loss(self, batch: Batch) -> Any:
        with torch.autocast(self._place.type, torch.bfloat16, self._precision == "bf16"):
            loss = self._loss(self.forward, batch)
        if not loss.requires_grad:
            raise Refusal("no gradient leads from the loss to any parameter: look for a `detach`")
        return loss

    def gradients(self, batch: Batch, spans: Spans, parts: int = 0) -> Any:
        """Add the batch's gradients to the parameters', and return its loss."""
        total = 0.0
        for part, share in micro_batches(batch, parts or self.options["accumulate"]):
            began = perf_counter_ns()
            loss = self.loss(part)
            loss = loss if self._adds_up or share == 1 else loss * share
            spans.append((FORWARD, began, began := self._finished()))
            backward(loss)
            total = total + loss.detach()
            spans.append((BACKWARD, began, self._finished()))
        return total

    def step(self, batch: Batch, optimizer: Any, spans: Spans) -> Any:
        loss = self.gradients(batch, spans)
        began = perf_counter_ns()
        optimizer.step()
        optimizer.zero_grad()
        spans.append((OPTIMIZER, began, self._finished()))
        return loss

    def first_step(self, batch: Batch, parts: int = 0) -> dict[str, Any]:
        """Give the loss and the gradients, which are left on the parameters."""
        self.module.zero_grad()
        seed()
        loss = self.gradients(copied(batch), [], parts)
        return {training.LOSS: sketch(loss)} | {
            f"{training.GRADIENT} {name}": None if weight.grad is None else sketch(weight.grad)
            for name, weight in self.module.named_parameters()
        }

    def learned(self, batch: Batch) -> dict[str, Any]:
        """Give what a few steps with dropout off teach the module, and then undo them."""
        before, optimizer = self.state(self.tensors()), self.optimizer(CHECKED_RATE)
        timed, self.forward = self.forward, self.checked
        with WithoutDropout():
            found = self.first_step(batch)
            optimizer.step()
            optimizer.zero_grad()
            later = [self.step(copied(batch), optimizer, []) for _ in range(CHECKED_STEPS - 1)]
        self.forward = timed
        found[training.LATER_LOSSES] = sketch(torch.stack(later))
        for name, weight in self.module.named_parameters():
            found[f"{training.START} {name}"] = sketch(before[name])
            found[f"{training.CHANGE} {name}"] = sketch(weight.detach().cpu() - before[name])
        # The module computes the buffers that it does not save.
        saved = self.module.state_dict()
        for name, buffer in (both for both in self.module.named_buffers() if both[0] in saved):
            found[f"{training.BUFFER} {name}"] = sketch(buffer)
        self.restore(before)
        return found

    def tensors(self) -> Iterator[tuple[str, Any]]:
        return itertools.chain(self.module.named_parameters(), self.module.named_buffers())

    def state(self, tensors: Iterator[tuple[str, Any]]) -> dict[str, Any]:
        return {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors}

    def restore(self, state: dict[str, Any]) -> None:
        for name, tensor in self.tensors():
            if name in state and state[name].shape == tensor.shape:
                tensor.data.copy_(state[name])

    def _finished(self) -> int:
        if self._place.type == "cuda":
            torch.cuda.synchronize(self._place)
        return perf_counter_ns()


def backward(loss: Any) -> None:
    """Given a tensor, torch would leave WithoutDropout, which recomputed activations need too."""
    edge = torch.autograd.graph.get_gradient_edge(loss)
    torch.autograd.backward([edge], [torch.ones_like(loss)])


def copied(batch: Batch) -> Batch:
    """A module may write into its inputs."""
    return {name: tensor.clone() for name, tensor in batch.items()}


def _recompute(module: Any) -> None:
    if hasattr(module, "gradient_checkpointing_enable"):
        module.gradient_checkpointing_enable()
        return
    blocks = [b for b in _blocks_of(module) if next(b.parameters(), None) is not None]
    if not blocks:
        raise Refusal("`checkpointing` needs a module that has layers with parameters")
    for block in blocks:
        block.forward = functools.partial(checkpoint, block.forward, use_reentrant=False)


def _blocks_of(module: Any) -> list[Any]:
    """List the items of its outermost lists of layers or, if it has none, its children."""
    lists, waiting = [], [module]
    while waiting:
        if isinstance(each := waiting.pop(), (torch.nn.ModuleList, torch.nn.Sequential)):
            lists.append(each)
        else:
            waiting += each.children()
    return list(dict.fromkeys(block for each in lists or [module] for block in each.children()))
