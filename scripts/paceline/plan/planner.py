"""Lay out the cells of a config and the jobs that they need."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol

from paceline.credentials import redact
from paceline.errors import PacelineError
from paceline.plan.config import (
    DEFAULT_OPSET,
    Branch,
    Config,
    Device,
    Git,
    Model,
    shape_label,
    short_name,
)
from paceline.plan.digests import code_digest, digest, slug
from paceline.plan.jobs import Build, Environment, Export, Heat, Inputs, Job, Run, Source
from paceline.plan.packages import EXPORTER, package_name, requirements_for, runtime_of

NEWEST_TORCHSCRIPT_OPSET = 20
REFERENCE_DEVICE = Device(name="reference")


class Pins(Protocol):
    """All that planning must know of the world. A method may raise PacelineError."""

    def source(self, model: Model) -> Source: ...

    def environment(self, branch: Branch, purpose: str) -> Environment: ...

    def build(self, git: Git) -> Build: ...

    def host_packages(self) -> tuple[str, ...]: ...

    def hardware(self, device: Device) -> str: ...


@dataclass(eq=False)
class Cell:
    model: Model
    shape: dict[str, int]
    branch: Branch
    device: Device
    verify: Job[Run]
    baseline: "Cell | None" = None
    # The heats and profiles that it takes part in; its own figures come from the first.
    meetings: list["Meeting"] = field(default_factory=list)

    @property
    def seat(self) -> int:
        """Its index among the contenders of its meetings."""
        return 1 if self.baseline else 0

    @property
    def labels(self) -> dict[str, str]:
        return {
            "model": self.model.name,
            "shape": shape_label(self.shape),
            "branch": self.branch.name,
            "device": self.device.name,
        }


@dataclass(frozen=True)
class Meeting:
    time: Job[Heat]
    profile: Job[Run]


@dataclass(frozen=True)
class Plan:
    config: Config
    cells: list[Cell]
    jobs: dict[tuple[str, str], Job[Any]]  # by stage and name, each after its needs

    @property
    def digest(self) -> str:
        """Of all that the tables and reports show."""
        config = redact(self.config.model_dump_json())
        return digest([config, sorted(self.jobs), code_digest("report")])


def make_plan(config: Config, pins: Pins) -> Plan:
    return _Planner(config, pins).plan()


class _Planner:
    def __init__(self, config: Config, pins: Pins) -> None:
        self.config = config
        self.pins = pins
        self.jobs: dict[tuple[str, str], Job[Any]] = {}
        self.memo: dict[tuple[str, ...], Job[Any]] = {}

    def plan(self) -> Plan:
        config, baseline = self.config, self.config.branches[0]
        models = {branch.name: config.models_of(branch) for branch in config.branches}
        cells: list[Cell] = []
        for index, baseline_model in enumerate(models[baseline.name]):
            baselines: dict[tuple[str, str], Cell] = {}
            for branch in config.branches:
                model = models[branch.name][index]
                for shape in model.shape_list():
                    for device in config.devices_of(branch):
                        verify = self.verify(model, baseline_model, shape, branch, device)
                        key = (shape_label(shape), device.name)
                        cells.append(Cell(model, shape, branch, device, verify, baselines.get(key)))
                        if branch is baseline:
                            baselines[key] = cells[-1]
        comparisons = sum(1 for cell in cells if cell.baseline)
        for cell in cells:
            if cell.baseline:
                self.meet([cell.baseline, cell], comparisons)
        for cell in cells:
            if not cell.meetings:
                self.meet([cell], comparisons)
        return Plan(config, cells, self.jobs)

    def add(
        self,
        stage: str,
        words: Iterable[str],
        spec: object,
        needs: dict[str, Job[Any]],
        **details: Any,
    ) -> Job[Any]:
        upstream = {role: job.digest for role, job in needs.items()}
        key = digest([stage, code_digest(stage), spec, upstream])
        name = f"{slug(*words)}-{key}"
        weights = max((job.weights_bytes for job in needs.values()), default=0)
        details.setdefault("weights_bytes", weights)
        job = Job(stage, name, key, spec, needs, **details)
        return self.jobs.setdefault((stage, name), job)

    def add_pinned(self, stage: str, request: str, make: Callable[[], Job[Any]]) -> Job[Any]:
        """What cannot be pinned becomes a job that fails, so that it blocks only its own cells."""
        if (stage, request) not in self.memo:
            try:
                job = make()
            except PacelineError as error:
                problem = redact(str(error))
                job = self.add(stage, ["unresolved"], redact(request), {}, problem=problem)
            self.memo[stage, request] = job
        return self.memo[stage, request]

    def download(self, model: Model) -> Job[Source]:
        def make() -> Job[Source]:
            source = self.pins.source(model)
            words = [short_name(model.id)]
            return self.add("download", words, source, {}, weights_bytes=source.size_bytes)

        request = f"{model.id}@{model.revision} {model.trust_remote_code}"
        return self.add_pinned("download", request, make)

    def environment(self, branch: Branch, purpose: str) -> Job[Environment]:
        def make() -> Job[Environment]:
            spec = self.pins.environment(branch, purpose)
            named = [p for p in spec.packages if runtime_of(package_name(p)) == purpose]
            needs = {}
            if branch.git and purpose != EXPORTER:
                needs["build"] = self.build(branch.git)
                named = [purpose, _stem(needs["build"])]
            return self.add("environment", named or [purpose], spec, needs)

        request = branch.model_dump_json(include={"pip", "python", "git"})
        return self.add_pinned("environment", f"{purpose} {request}", make)

    def build(self, git: Git) -> Job[Build]:
        def make() -> Job[Build]:
            spec = self.pins.build(git)
            return self.add("build", [spec.commit[:10]], spec, {})

        return self.add_pinned("build", git.model_dump_json(), make)

    def export(self, model: Model, branch: Branch) -> Job[Export]:
        needs: dict[str, Job[Any]] = {"download": self.download(model)}
        words = [short_name(model.id)]
        if model.is_graph:
            return self.add("export", words, Export(model.opset), needs)
        opset = model.opset or DEFAULT_OPSET
        # The dynamo exporter cannot go below 18, and its graphs fuse less.
        exporter = "torchscript" if opset <= NEWEST_TORCHSCRIPT_OPSET else "dynamo"
        spec = Export(
            opset=opset,
            task=model.task,
            inputs=tuple(model.inputs) if model.inputs else None,
            exporter=model.exporter or exporter,
            attention=model.attention,
            packages=self.pins.host_packages(),
        )
        if set(requirements_for(EXPORTER, branch.pip)) - set(spec.packages):
            needs["exporter"] = self.environment(branch, EXPORTER)
        return self.add("export", [*words, f"opset{opset}"], spec, needs)

    def inputs(
        self, model: Model, shape: dict[str, int], branch: Branch, like: Job[Inputs] | None = None
    ) -> Job[Inputs]:
        words = [short_name(model.id), shape_label(shape)]
        if not model.is_graph:
            names = tuple(model.inputs) if model.inputs else None
            spec = Inputs(shape, model.task, names, self.pins.host_packages())
            return self.add("inputs", words, spec, {"download": self.download(model)})
        needs: dict[str, Job[Any]] = {"export": self.export(model, branch)}
        if like and like.needs.get("export") is not needs["export"]:
            needs["like"] = like
        return self.add("inputs", words, Inputs(shape), needs, tolerates=frozenset(["like"]))

    def run_spec(self, device: Device, timeout_s: float) -> Run:
        return Run(device.settings(), self.pins.hardware(device), timeout_s)

    def reference(self, model: Model, shape: dict[str, int], inputs: Job[Inputs]) -> Job[Any]:
        """The job whose outputs are the truth for the baseline's model."""
        if not model.is_graph:
            return inputs
        baseline = self.config.branches[0]
        needs: dict[str, Job[Any]] = {
            "export": self.export(model, baseline),
            "inputs": inputs,
            "environment": self.environment(baseline, REFERENCE_DEVICE.runtime),
        }
        spec = self.run_spec(REFERENCE_DEVICE, self.config.timing.timeout_s)
        return self.add("reference", [short_name(model.id), shape_label(shape)], spec, needs)

    def verify(
        self,
        model: Model,
        baseline_model: Model,
        shape: dict[str, int],
        branch: Branch,
        device: Device,
    ) -> Job[Run]:
        timing = self.config.timing
        export, environment = self.export(model, branch), self.environment(branch, device.runtime)
        words = [_stem(export), _stem(environment), device.target, device.precision]
        compiled = self.add(
            "compile",
            words,
            self.run_spec(device, timing.compile_timeout_s),
            {"export": export, "environment": environment},
            threads=device.threads,
        )
        if model.is_graph:
            baseline_inputs = self.inputs(baseline_model, shape, self.config.branches[0])
            inputs = self.inputs(model, shape, branch, like=baseline_inputs)
            reference = self.reference(baseline_model, shape, baseline_inputs)
        else:
            inputs = reference = self.inputs(model, shape, branch)
        return self.add(
            "verify",
            [*words, shape_label(shape)],
            self.run_spec(device, timing.timeout_s),
            {"compile": compiled, "inputs": inputs, "reference": reference},
            tolerates=frozenset(["reference"]),
            threads=device.threads,
        )

    def meet(self, cells: list[Cell], comparisons: int) -> None:
        timing, last = self.config.timing, cells[-1]
        needs = {str(seat): cell.verify for seat, cell in enumerate(cells)}
        details = {"tolerates": frozenset(needs), "threads": last.device.threads}
        heat = Heat(
            timing.threshold, timing.budget_s, timing.confidence, timing.timeout_s, comparisons
        )
        words = [_stem(last.verify)]
        meeting = Meeting(
            time=self.add("time", words, heat, needs, **details),
            profile=self.add("profile", words, last.verify.spec, needs, **details),
        )
        for cell in cells:
            cell.meetings.append(meeting)


def _stem(job: Job[Any]) -> str:
    return job.name.removesuffix(f"-{job.digest}")
