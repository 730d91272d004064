"""What a kind of model, a runtime and the scenario `train` tell each other."""

from __future__ import annotations

import json
from abc import abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from paceline.plugins.requests import Request
from paceline.plugins.runtime import Session

# A kind's export in the format `module` is this file, which says how to build the module.
DESCRIPTION = "module.json"
FORWARD, BACKWARD, OPTIMIZER = PHASES = ("forward_time", "backward_time", "optimizer_time")
# What a few steps taught a module is stored under these words, each followed by a tensor's name.
START, GRADIENT, CHANGE, BUFFER = "start", "gradient", "change", "buffer"
LOSS, LATER_LOSSES = "loss", "later losses"
# A reference also has the gradient's size at each position of the last layer's output.
POSITIONS = "positions"
# Beside its `expected.npz`, it has its first step with dropout on, and with the batch in one piece
# and in micro-batches.
DROPPED, WHOLE, ACCUMULATED = "dropped.npz", "whole.npz", "accumulated.npz"

# Each phase that ended, with the `time.perf_counter_ns` of its start and its end.
Spans = list[tuple[str, int, int]]


class Trainable(NamedTuple):
    module: Any
    # It takes the module, or its compiled form, and a batch by name. It returns a scalar tensor.
    loss: Callable[[Any, dict[str, Any]], Any]
    # The losses of micro-batches add up to the batch's. Otherwise they are averaged, by their rows.
    adds_up: bool = True


class Training(Session):
    """A module that is being trained.

    The call that `prepare` gives makes one step, and returns its Spans. `run` makes a few with
    dropout off, and returns what they taught.
    """

    @abstractmethod
    def rewind(self) -> None:
        """Make the next step do the same work as the last one."""

    @abstractmethod
    def save_reference(self, inputs: dict[str, Any], folder: Path) -> dict[str, Any]:
        """Store what `run` would give in fp64, and return the fields of TrainingFacts."""


def describe(request: Request, builder: str, **details: Any) -> str:
    """Write an export. `builder` names a function from its contents and folder to a Trainable."""
    described = {"builder": builder, "options": request.spec.training, **details}
    (request.folder / DESCRIPTION).write_text(json.dumps(described), encoding="utf-8")
    return DESCRIPTION


def rows_of(shapes: Mapping[str, Any]) -> int:
    """Give a batch's rows: the first size that most of its tensors have, or the first one's."""
    firsts = [shape[0] for shape in shapes.values() if len(shape)]
    return int(max(firsts, key=firsts.count, default=1))


def micro_batches(batch: dict[str, Any], count: int) -> list[tuple[dict[str, Any], float]]:
    """Split a batch, and give each part's share of its rows. Other tensors go whole to each."""
    rows = rows_of({name: tensor.shape for name, tensor in batch.items()})
    edges = [rows * index // count for index in range(count + 1)]
    return [
        (
            {n: t[start:end] if t.shape[:1] == (rows,) else t for n, t in batch.items()},
            (end - start) / rows,
        )
        for start, end in zip(edges, edges[1:])
    ]
