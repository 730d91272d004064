"""One loaded model, on which each call takes the next of the model's shapes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from time import perf_counter_ns
from typing import Any

from paceline.plugins import Pace, Scenario, Session, Turn, Workload
from paceline.plugins.scenario import Arrays, put_all

TURN_S = 0.005


class MixedShapes(Scenario):
    name = "mixed_shapes"
    mixes_shapes = issues_turns = True

    def start(self, session: Session, inputs: Arrays, options: Mapping[str, Any]) -> Workload:
        return ShapeCycle(session, [inputs])

    def start_mixed(
        self, session: Session, inputs: Sequence[Arrays], options: Mapping[str, Any]
    ) -> Workload:
        return ShapeCycle(session, inputs)

    def turn_calls(self, options: Mapping[str, Any], pace: Pace) -> int:
        """A turn holds every shape equally often, so that all turns do the same work."""
        return pace.shapes * math.ceil(TURN_S / pace.call_s / pace.shapes)


class ShapeCycle(Workload):
    def __init__(self, session: Session, inputs: Sequence[Arrays]) -> None:
        self.session = session
        self._every = [put_all(session, arrays) for arrays in inputs]
        self._index = -1

    def ready(self) -> None:
        """Prepare each call afresh, since a runtime may hold only one set of inputs."""
        self._advance()
        self._infer = self.session.prepare(self.feeds)

    def outputs(self) -> Arrays:
        self._advance()
        return super().outputs()

    def turn(self, count: int, seed: int, logs: Path) -> Turn:
        # The first call only refills the caches. It has the last shape, so the next is a change.
        self._index, latencies = len(self._every) - 2, []
        for _ in range(count + 1):
            self.ready()
            start = perf_counter_ns()
            self._infer()
            latencies.append(perf_counter_ns() - start)
        return Turn(latencies=latencies[1:], span_ns=sum(latencies[1:]), untimed=1, warning="")

    def _advance(self) -> None:
        self._index = (self._index + 1) % len(self._every)
        self.feeds = self._every[self._index]
