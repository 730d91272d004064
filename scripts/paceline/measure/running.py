"""One side's worker in a process pair. It is paused whenever it is not that side's turn."""

import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from paceline.analysis.soak import GROWTH_STRETCHES
from paceline.measure.process import Worker, WorkerError
from paceline.measure.sides import Side
from paceline.store.records import SlicedCall, WorkerSamples

# Memory is read again once the calls have grown by this factor.
MEMORY_SPACING = 1.1


@dataclass
class Running:
    side: Side
    worker: Worker
    samples: WorkerSamples = field(default_factory=WorkerSamples)
    # This counts its calls since the warm-up, timed or not.
    calls: int = 0

    def has_grown_by(self, size: float) -> bool:
        """It says no until there are enough points to read the growth from."""
        points = self.samples.memory
        return len(points) > GROWTH_STRETCHES and any(
            points[-1][c] - points[0][c] > size for c in (1, 2)
        )

    @contextmanager
    def awake(self) -> Iterator[Worker]:
        with self.side.at_fault():
            self.worker.resume()
            yield self.worker
            self.worker.pause()

    def run(self, count: int) -> list[int]:
        with self.awake() as worker:
            return worker.run(count)

    def take_turn(self, count: int) -> None:
        with self.awake() as worker:
            began = time.perf_counter_ns()
            self.samples.turns.append(turn := worker.run(count))
            if self.side.times:
                self.samples.beside_ns += time.perf_counter_ns() - began - sum(turn)
            self._keep_times()
        self.calls += count

    def sliced(self, slice_ns: int) -> Generator[SlicedCall | None]:
        if self.side.stack.serves:
            return self.worker.sliced_request(slice_ns, self.side.device["threads"])
        return self.worker.sliced_call(slice_ns, bool(self.side.times))

    def issue_turn(self, count: int, seed: int, logs: Path) -> str:
        """Have the scenario issue a turn in its own way, and return its warning."""
        with self.awake() as worker:
            turn = worker.take_turn(count, seed, str(logs / f"seed-{seed}/side-{self.side.index}"))
            self._keep_times()
        self.samples.turns.append(turn["latencies"])
        self.samples.spans.append(turn["span_ns"])
        self.calls += count + turn["untimed"]
        return turn["warning"]

    def _keep_times(self) -> None:
        noted = self.worker.noted_times() if self.side.times else {}
        for name in self.side.times:
            if not noted.get(name):
                raise WorkerError(f"the scenario declares the time `{name}`, but did not note it")
            self.samples.times.setdefault(name, []).append(noted[name])

    def note_memory(self, is_last: bool = False) -> None:
        points = self.samples.memory
        if points and self.calls <= points[-1][0] * (1 if is_last else MEMORY_SPACING):
            return
        with self.awake() as worker:
            resident, allocated = worker.held_memory()
        points.append((self.calls, resident, allocated))
