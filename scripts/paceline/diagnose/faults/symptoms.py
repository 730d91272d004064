"""The faults that a graph can be reduced for. Each says whether a piece still shows it."""

import contextlib
import math
import statistics
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path

from paceline.diagnose.faults.runners import OnWorker
from paceline.diagnose.faults.trials import Trial, Trials
from paceline.measure.process import WorkerError
from paceline.plugins.scenario import Arrays
from paceline.support.errors import PacelineError, are_alike

LEAST_ROUNDS, LEAST_TIMING_S, TURN_NS = 15, 1.0, 5_000_000
STANDARD_ERRORS = 4


@dataclass(frozen=True)
class Sighting:
    """What a piece did. One of the three is set, by the kind of fault."""

    outputs: Arrays = field(default_factory=dict)
    failure: str = ""
    times_ms: tuple[float, float] | None = None


@dataclass
class Symptom(ABC):
    trials: Trials
    runtime: OnWorker

    @abstractmethod
    def sighting(self, trial: Trial) -> Sighting | None:
        """Return what the piece did if it shows the fault."""


@dataclass
class Wrong(Symptom):
    tolerance: float

    def sighting(self, trial: Trial) -> Sighting | None:
        outputs = self.trials.run(trial, self.runtime)
        is_wrong = self.trials.error(outputs, trial.expected) > self.tolerance
        return Sighting(outputs) if is_wrong else None


@dataclass
class Failing(Symptom):
    # The first failure is kept here, so that a cut which fails for another cause does not count.
    first: str = ""

    def sighting(self, trial: Trial) -> Sighting | None:
        try:
            self.trials.run(trial, self.runtime)
        except WorkerError as error:
            self.first = self.first or str(error)
            if are_alike(str(error), self.first):
                return Sighting(failure=str(error))
        return None


@dataclass
class Slower(Symptom):
    """A piece must be as much slower as the whole model, and keep a good part of its lost time.

    These are short readings of one process pair. The caller confirms the last with a real heat.
    """

    baseline: OnWorker
    least_ratio: float
    lost_ms: float = 0.0

    def sighting(self, trial: Trial) -> Sighting | None:
        times = self._rounds(trial)
        log_ratios = [math.log(ours / theirs) for theirs, ours in times]
        middle = statistics.median(log_ratios)
        spread = statistics.median(abs(value - middle) for value in log_ratios)
        before, after = (statistics.median(side) / 1e6 for side in zip(*times, strict=True))
        is_clear = middle > STANDARD_ERRORS * 2 * spread / math.sqrt(len(times))
        if (
            not is_clear
            or middle < math.log(self.least_ratio)
            or 4 * (after - before) < self.lost_ms
        ):
            return None
        self.lost_ms = after - before
        return Sighting(times_ms=(before, after))

    def scratch_of(self, side: int) -> Path:
        (folder := self.trials.scratch / f"side-{side}").mkdir(exist_ok=True)
        return folder

    def _rounds(self, trial: Trial) -> list[list[float]]:
        with contextlib.ExitStack() as stack:
            workers = []
            for side, runner in enumerate((self.baseline, self.runtime)):
                scratch = self.scratch_of(side)
                stack.callback(runner.close)
                workers.append(
                    stack.enter_context(runner.loaded(trial.file.path, trial.file.feeds, scratch))
                )
            calls = math.ceil(TURN_NS / max(min(worker.run(3)) for worker in workers))
            rounds, end = list[list[float]](), time.monotonic() + LEAST_TIMING_S
            for worker in workers:
                worker.pause()
            while len(rounds) < LEAST_ROUNDS or time.monotonic() < end:
                rounds.append([])
                for worker in workers:
                    worker.resume()
                    rounds[-1].append(statistics.median(worker.run(calls)))
                    worker.pause()
        return rounds


def sighted(symptom: Symptom, nodes: list[int]) -> tuple[Trial, Sighting] | None:
    """A piece that cannot be cut out, or run by itself, does not show the fault."""
    try:
        trial = symptom.trials.prepare(symptom.trials.graph.piece(nodes))
        sighting = symptom.sighting(trial)
    except PacelineError:
        return None
    return (trial, sighting) if sighting else None
