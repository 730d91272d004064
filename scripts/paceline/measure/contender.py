"""One side of a heat: what to load, and a process that has loaded it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from paceline.branches.environment import interpreter
from paceline.measure.affinity import pin_threads
from paceline.measure.machine import free_memory
from paceline.measure.process import Worker, WorkerError
from paceline.records import CompileFacts, VerifyFacts
from paceline.store import INPUTS, Artifact
from paceline.worker.protocol import DeviceSettings

MEMORY_MARGIN = 1.1


class ContenderError(Exception):
    def __init__(self, seat: int, reason: str) -> None:
        super().__init__(reason)
        self.seat = seat


@dataclass(frozen=True)
class Contender:
    seat: int
    python: str
    device: DeviceSettings
    model: str
    inputs: str
    peak_memory_bytes: int
    timeout_s: float

    def start(self) -> Worker:
        return Worker(self.python, self.timeout_s)

    def pin(self, worker: Worker, cpus: list[int]) -> None:
        pin_threads(worker.pid, cpus)

    @contextmanager
    def at_fault(self) -> Iterator[None]:
        try:
            yield
        except WorkerError as error:
            raise ContenderError(self.seat, str(error)) from error


def contenders_of(meeting: Artifact[Any]) -> list[Contender]:
    """Those whose verification ran. One that did not leaves its rival to run alone."""
    contenders = []
    for seat in meeting.job.needs:
        if (verified := meeting.need(seat)).ok:
            compiled = verified.need("compile")
            contender = Contender(
                seat=int(seat),
                python=interpreter(compiled.need("environment")),
                device=verified.spec.device,
                model=str(compiled.folder / compiled.facts(CompileFacts).file),
                inputs=str(verified.need("inputs").folder / INPUTS),
                peak_memory_bytes=verified.facts(VerifyFacts).peak_memory_bytes,
                timeout_s=meeting.spec.timeout_s,
            )
            contenders.append(contender)
    return contenders


def fit_together(contenders: list[Contender]) -> bool:
    needed = sum(contender.peak_memory_bytes for contender in contenders)
    return len(contenders) < 2 or MEMORY_MARGIN * needed < free_memory()
