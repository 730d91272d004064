"""One side of a heat: what to load, and a process that has loaded it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from paceline.measure.affinity import pin_threads
from paceline.measure.machine import free_memory
from paceline.measure.process import Worker, WorkerError
from paceline.measure.references import fed_inputs
from paceline.measure.stack import Stack, compiled_file, stack_of
from paceline.records import InputFacts, VerifyFacts
from paceline.store import Artifact
from paceline.worker.protocol import DeviceSettings, Identity

MEMORY_MARGIN = 1.1


class ContenderError(Exception):
    def __init__(self, seat: int, reason: str) -> None:
        super().__init__(reason)
        self.seat = seat


@dataclass(frozen=True)
class Contender:
    seat: int
    stack: Stack
    device: DeviceSettings
    model: str
    inputs: str
    peak_memory_bytes: int
    timeout_s: float
    phase: str = field(default="", kw_only=True)
    # After this many calls it does the same work again: a decode's steps differ.
    period: int = field(default=1, kw_only=True)

    def start(self) -> Worker:
        return self.stack.start(self.timeout_s)

    def load(self, worker: Worker, trace_folder: str | None = None) -> Identity:
        return worker.load(self.device, self.model, self.inputs, trace_folder, self.phase)

    def pin(self, worker: Worker, cpus: list[int]) -> None:
        pin_threads(worker.pid, cpus[: self.device["threads"]])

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
            compiled, inputs = verified.need("compile"), verified.need("inputs")
            phase = verified.spec.phase
            contender = Contender(
                seat=int(seat),
                stack=stack_of(compiled),
                device=verified.spec.device,
                model=compiled_file(compiled),
                inputs=str(fed_inputs(verified)),
                peak_memory_bytes=verified.facts(VerifyFacts).peak_memory_bytes,
                timeout_s=meeting.spec.timeout_s,
                phase=phase,
                period=inputs.facts(InputFacts).decode_steps if phase == "decode" else 1,
            )
            contenders.append(contender)
    return contenders


def fit_together(contenders: list[Contender]) -> bool:
    needed = sum(contender.peak_memory_bytes for contender in contenders)
    return len(contenders) < 2 or MEMORY_MARGIN * needed < free_memory()
