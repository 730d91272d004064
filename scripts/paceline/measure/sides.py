"""One side of a heat: what to load, and a process that has loaded it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from paceline.measure.affinity import confine, pin_threads
from paceline.measure.machine import free_memory
from paceline.measure.process import Worker, WorkerError
from paceline.measure.references import at_each_shape, fed_inputs
from paceline.measure.stack import Stack, compiled_file, runtime_of, scenario_of, stack_of
from paceline.plan.jobs import Heat, Run
from paceline.plugins import Scenario
from paceline.plugins.records import EXAMPLE, DeviceSettings, Identity
from paceline.plugins.requests import Export, Source
from paceline.plugins.scenario import SINGLE
from paceline.prepare.models.download import model_path
from paceline.store.artifacts import MANIFEST, Artifact
from paceline.store.records import CompileFacts, ExportFacts, InputFacts, VerifyFacts
from paceline.support.files import files_under

MEMORY_MARGIN = 1.1


class SideError(Exception):
    def __init__(self, index: int, reason: str) -> None:
        super().__init__(reason)
        self.index = index


class Shipped(NamedTuple):
    """The file of a cell that a user would ship."""

    path: Path
    # The cell was compiled for one shape alone.
    is_fixed: bool

    @property
    def files(self) -> list[Path]:
        """List the file and all that lies beside it, such as its weights or its engines."""
        folder = self.path.parent
        names = (Path(name) for name in files_under(folder))
        return [folder / name for name in names if name.parts[0] not in (MANIFEST, EXAMPLE)]


@dataclass(frozen=True)
class Side:
    index: int
    stack: Stack
    device: DeviceSettings
    model: str
    inputs: str
    peak_memory_bytes: int
    timeout_s: float
    scenario: str = field(default=SINGLE, kw_only=True)
    scenario_options: dict[str, Any] = field(default_factory=dict, kw_only=True)
    # Its scenario runs this many inferences before the first call.
    setup_calls: int = field(default=0, kw_only=True)
    # The work repeats after this many calls. It is above 1 for decoding and mixed shapes.
    period: int = field(default=1, kw_only=True)

    # If the scenario mixes shapes, these are the inputs of all but the first.
    more_inputs: tuple[str, ...] = field(default=(), kw_only=True)
    # This is the scenario, if it issues its turns itself.
    issuer: Scenario | None = field(default=None, kw_only=True)
    # Its clients keep this many cores busy, if that is more than the device's threads.
    least_cores: int = field(default=1, kw_only=True)
    shipped: Shipped | None = field(default=None, kw_only=True)
    # Its scenario notes these beside each call's own time.
    times: Sequence[str] = field(default=(), kw_only=True)
    trains: bool = field(default=False, kw_only=True)
    # Nobody knows how many cores a command's server or a card's driver needs, so they get all.
    is_confined: bool = field(default=True, kw_only=True)

    @property
    def cores(self) -> int:
        return max(self.least_cores, self.device["threads"])

    @property
    def clients(self) -> int:
        return self.issuer.clients(self.scenario_options) if self.issuer else 1

    @property
    def every_input(self) -> list[str]:
        return [self.inputs, *self.more_inputs]

    def start(self) -> Worker:
        return self.stack.start(self.timeout_s)

    def load(self, worker: Worker, trace_folder: str | None = None) -> Identity:
        scenario = self.scenario, self.scenario_options
        return worker.load(self.device, self.model, self.every_input, trace_folder, *scenario)

    def pin(self, worker: Worker, cpus: list[int], is_caller: bool = True) -> None:
        """A server gives its requests to threads of its own choice, so it is only confined."""
        if self.stack.serves or not self.is_confined:
            self.confine(worker, cpus)
        else:
            pin_threads(
                worker.pid, cpus[: self.device["threads"] if is_caller else self.cores], is_caller
            )

    def confine(self, worker: Worker, cpus: list[int]) -> None:
        for pid in (worker.server_processes() or [worker.pid]) if self.is_confined else []:
            confine(pid, cpus[: self.cores])

    @contextmanager
    def at_fault(self) -> Iterator[None]:
        try:
            yield
        except WorkerError as error:
            raise SideError(self.index, str(error)) from error


def sides_of(heat: Artifact[Heat | Run]) -> list[Side]:
    """List the sides whose verification ran. If one side's did not, the other runs alone."""
    sides = []
    for index in heat.job.needs:
        if (verified := heat.need(index, Run)).ok:
            compiled, inputs = verified.need("compile", Run), verified.need("inputs")
            scenario, runtime = scenario_of(verified), runtime_of(verified)
            first, *more = (str(fed_inputs(shape)) for shape in at_each_shape(verified))
            side = Side(
                index=int(index),
                stack=stack_of(compiled, verified),
                device=verified.spec.device,
                model=compiled_file(compiled),
                inputs=first,
                peak_memory_bytes=verified.facts(VerifyFacts).peak_memory_bytes,
                timeout_s=heat.spec.timeout_s,
                scenario=scenario.name,
                scenario_options=verified.spec.scenario_options,
                setup_calls=scenario.setup_calls,
                period=scenario.period(inputs.facts(InputFacts).decode_steps) * (1 + len(more)),
                more_inputs=tuple(more),
                issuer=scenario if scenario.issues_turns else None,
                least_cores=verified.job.threads,
                shipped=_shipped_by(compiled),
                times=scenario.times,
                trains=scenario.trains,
                is_confined=runtime.applies_settings
                and runtime.hardware(verified.spec.device) == "cpu",
            )
            sides.append(side)
    return sides


def fit_together(sides: list[Side]) -> bool:
    needed = sum(side.peak_memory_bytes for side in sides)
    return len(sides) < 2 or MEMORY_MARGIN * needed < free_memory()


def _shipped_by(compiled: Artifact[Run]) -> Shipped:
    facts, export = compiled.facts(CompileFacts), compiled.need("export", Export)
    path = compiled.folder / (facts.shipped or facts.file)
    if facts.ships_source and export.spec.is_ready:
        # Our export has its weights in a file of their own, which a runtime maps and never reads.
        path = model_path(export.need("download", Source))
    elif facts.ships_source:
        path = export.folder / export.facts(ExportFacts).file
    return Shipped(path, "inputs" in compiled.job.needs)
