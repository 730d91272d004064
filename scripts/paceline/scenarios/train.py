"""Training steps: forward pass, loss, backward pass and optimiser."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from paceline.plugins import Option, Refusal, Scenario, Session, Workload
from paceline.plugins.records import LOSS_MODES
from paceline.plugins.scenario import TRAIN, Arrays
from paceline.plugins.training import PHASES, Spans, Training


class Train(Scenario):
    name = TRAIN
    options = {
        "optimizer": Option("adamw", "torch's optimiser.", ("adamw", "adamw-fused", "adam", "sgd")),
        "accumulate": Option(1, "The micro-batches of a step.", least=1),
        "checkpointing": Option(False, "Compute activations again in the backward pass."),
        "loss": Option(LOSS_MODES[0], "How a language model's losses are aggregated.", LOSS_MODES),
        "rows": Option("padded", "A language model's rows.", ("padded", "masked", "packed")),
    }
    trains = True
    times = PHASES

    def start(self, session: Session, inputs: Arrays, options: Mapping[str, Any]) -> Workload:
        if not isinstance(session, Training):
            raise Refusal("the runtime declares `trains`, but its session is no Training")
        return Steps(session, inputs)


class Steps(Workload):
    session: Training
    _spans: Spans

    def ready(self) -> None:
        self.session.rewind()

    def call(self) -> None:
        self._spans = super().call()
        self.note_without(())

    def note_without(self, stops: Sequence[tuple[int, int]]) -> None:
        totals = dict.fromkeys(PHASES, 0)
        for phase, start, end in self._spans:
            stopped = sum(max(0, min(end, until) - max(start, since)) for since, until in stops)
            totals[phase] += end - start - stopped
        for phase, ns in totals.items():
            self.note(phase, ns)
