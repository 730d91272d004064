"""Make the jobs that lead up to a verified cell."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, cast

from paceline.config.devices import TRAINER, Device
from paceline.config.keys import Branch, Config, Model, short_name
from paceline.config.options import options_section
from paceline.config.packages import (
    EXPORTER,
    OWN_CODE,
    requirements_for,
)
from paceline.config.shapes import shape_label
from paceline.config.tasks import (
    DEFAULT_TASK,
    ENCODER_DECODER_TASKS,
    FROM_TEXT,
    GENERATION,
    ONE_PASS,
    generates,
)
from paceline.plan.cells import Cell
from paceline.plan.digests import digest, plugin_digest
from paceline.plan.jobs import (
    BASELINE_ENVIRONMENT,
    BASELINE_EXPORT,
    AnySpec,
    Corpus,
    Job,
    Run,
    role_at,
)
from paceline.plan.stacks import Pins, StackBuilder
from paceline.plugins import DeviceSettings, ModelKind
from paceline.plugins.loading import Plugin, Plugins
from paceline.plugins.records import MODULE, ONNX
from paceline.plugins.requests import Export, Inputs, KindCode, Source, Use
from paceline.plugins.scenario import SINGLE, TRAIN

ANY_ERROR = 1e9
REFERENCE_DEVICE = Device(name="reference")
# This takes `setup` commands and options, and returns a Run's `surroundings` and `unseen_setup`.
Surroundings = Callable[[tuple[str, ...], Mapping[str, Any]], tuple[str, str | None]]


class JobBuilder(StackBuilder):
    def __init__(self, config: Config, pins: Pins, around: Surroundings | None = None) -> None:
        self.around: Surroundings = around or (lambda *_: ("", None))
        super().__init__(config, pins)
        self._verified: set[Job[Run]] = set()

    def equip(self, cell: Cell, baseline_model: Model, is_on_baseline: bool = True) -> None:
        """Give a cell its jobs. `is_on_baseline` is false at a shape that the baseline lacks."""
        model, device, first = cell.model, cell.device, self.config.branches[0]
        cell.has_baselines_model = is_on_baseline and self._is_same(model, baseline_model)
        fed: dict[str, Job[AnySpec]] = {
            role_at(role, index): job
            for index, shape in enumerate(cell.shapes)
            for role, job in self._fed(cell, shape, baseline_model, is_on_baseline).items()
        }
        is_built = baseline_model.kind.is_code and is_on_baseline
        if (baseline_model.kind.is_ready or is_built) and not cell.training:
            cell.baseline_export = self._export(baseline_model, {}, first, device)
        compiled = self._compile(cell, cast("Job[Inputs]", fed["inputs"]))
        spec = dataclasses.replace(compiled.spec, timeout_s=self.config.timing.timeout_s)
        scenario = cell.issuer
        options = options_section(scenario).model_validate(cell.scenario_options).model_dump()
        packages = {"packages": self._packages_of(scenario)} if scenario.packages else {}
        if device.takes_callables:
            packages["runtime's packages"] = self._packages_of(device.plugin)
        advisory = {} if cell.training else self._advisory(cell, compiled)
        cell.verify = self.add(
            "verify",
            [compiled.stem.removesuffix(shape_label(cell.shape)), cell.shape_label],
            dataclasses.replace(
                spec,
                scenario=scenario.name,
                scenario_options=options,
                plugin_code=self.code_of(device.loaded.scenarios[cell.scenario], device.loaded),
                held_to=[],
                surroundings=self.around((), options)[0],
            ),
            {"compile": compiled, **fed, **packages, **advisory},
            tolerates=frozenset(r for r in (*fed, *advisory) if not r.startswith("inputs")),
            device=device,
            cores=device.cores_for(scenario.clients(options)),
            # A group requests the sum of its parallel jobs, so only one verify joins its compile.
            group="" if compiled in self._verified else compiled.group,
        )
        self._verified.add(compiled)
        if self.task(model) == GENERATION and not cell.training:
            runner = first if self._is_same(model, baseline_model) else cell.branch
            is_alike = self.task(baseline_model) == GENERATION and not model.may_differ
            truth = self._corpus(*((baseline_model, first) if is_alike else (model, runner)))
            # A ready file's own losses would only be those of its cell again.
            corpus = truth if model.kind.is_ready else self._corpus(model, runner)
            needs: dict[str, Job[AnySpec]] = {"compile": compiled, "corpus": corpus}
            cell.quality = self.add("quality", [compiled.stem], spec, needs, device=device)
            cell.quality_reference = truth
        # No fault is searched for in an error that will not count.
        unheld = ANY_ERROR if model.evaluate and device.precision != "fp32" else 0.0
        cell.verify.spec.held_to.append((cell.given_tolerance or unheld, model.may_differ))

    def bound(self, model: Model, branch: Branch) -> Model:
        """A factory is another model wherever its code differs, so that is made its revision."""
        if not model.kind.is_code:
            return model
        return model.model_copy(update={"revision": self.environment(branch, OWN_CODE).digest})

    def gives_callable(self, cell: Cell, baseline_model: Model | None) -> bool | None:
        """Ask a factory by the very export that this cell would have, if that can be done."""
        trial = copy.copy(self)
        trial.jobs, trial._pinned = dict(self.jobs), dict(self._pinned)
        cell.has_baselines_model = trial._is_same(cell.model, baseline_model or cell.model)
        fed = trial._fed(cell, {}, baseline_model or cell.model, True)
        return self.pins.gives_callable(cast("Job[Export]", fed["inputs"].needs["export"]))

    def task(self, model: Model) -> str:
        """Return the model's task, or an empty string if its kind has none."""
        if "task" not in model.kind.keys:
            return model.kind.task
        download = self.download(model)
        return model.task or (DEFAULT_TASK if download.problem else download.spec.task)

    def generation_task(self, model: Model) -> str:
        """Return the task in which an encoder-decoder generates, or "" for any other model."""
        task = self.task(model)
        if not task or self.download(model).problem or task == GENERATION:
            return ""
        if task in ENCODER_DECODER_TASKS:
            return task
        return self.download(model).spec.generation or (FROM_TEXT if task == ONE_PASS else "")

    def is_known(self, model: Model) -> bool:
        """Say whether the task is certain. It is a guess if the model's files were not found."""
        return bool(model.task or not self.task(model) or not self.download(model).problem)

    def has_one_export(self, model: Model, shapes: list[dict[str, int]], device: Device) -> bool:
        """Say whether the same exported model serves all these shapes."""
        first, *others = (self._export_spec(model, shape, device, True) for shape in shapes)
        return all(other == first for other in others)

    def default_shape(self, model: Model) -> dict[str, int]:
        """Return the shape of a model that names none, from its inputs' file or its Hub graph."""
        if model.file and not model.input_file and not (download := self.download(model)).problem:
            return download.spec.usual_shape
        return self.shape_of_file(model)

    def shape_of_file(self, model: Model) -> dict[str, int]:
        has_arrays = model.input_file and model.input_file.lower().endswith(".npz")
        return self.pins.shape_of_arrays(str(model.input_file)) if has_arrays else {}

    def code_of(self, plugin: Plugin, among: Plugins | None = None) -> str:
        return plugin_digest((among or self.config.loaded).source_of[plugin])

    def _fed(
        self, cell: Cell, shape: dict[str, int], baseline_model: Model, is_on_baseline: bool
    ) -> dict[str, Job[AnySpec]]:
        """Return the jobs that give one shape's inputs and the answers to check against."""
        model, first = cell.model, self.config.branches[0]
        truths: dict[str, Job[AnySpec]] = {}
        if cell.training:
            truths["reference"] = own = self._trained(model, shape, cell.branch, cell)
            theirs = self._trained(baseline_model, shape, first, cell) if is_on_baseline else own
            truths |= {"baseline": theirs} if theirs is not own else {}
            return {"inputs": own.needs["inputs"], **truths}
        if is_on_baseline and not cell.has_baselines_model:
            fed = self._inputs(baseline_model, shape, first, cell)
            truths["baseline"] = self._reference(baseline_model, shape, fed, first)
        # Only the branch's own packages are sure to open a model that the branch brings.
        runner = first if self._is_same(model, baseline_model) else cell.branch
        maker = cell.branch if model.kind.is_code else runner
        inputs = self._inputs(model, shape, maker, cell, like=truths.get("baseline"))
        truths["reference"] = self._reference(model, shape, inputs, runner)
        return {"inputs": inputs, **truths}

    def _trained(self, model: Model, shape: dict[str, int], branch: Branch, cell: Cell) -> Job[Run]:
        """Return the job that trains the module in fp64, with the branch's own packages."""
        precision = "fp32" if cell.device.precision == "fp32" else "bf16"
        settings = {"runtime": TRAINER, "precision": precision, "threads": cell.device.threads}
        device = Device.model_validate({"name": "reference", **settings})
        spec = self._run(branch, device, device.settings(), self.config.timing.compile_timeout_s)
        needs = self._stack(branch, device, trains=True)
        needs["export"] = self._export(model, {}, branch, device, training=cell.training)
        needs["inputs"] = self._inputs(model, shape, branch, cell)
        words = [short_name(model.id), shape_label(shape, TRAIN)]
        spec = dataclasses.replace(spec, scenario=TRAIN)
        return self.add("reference", words, spec, needs, cores=device.threads)

    def _advisory(self, cell: Cell, compiled: Job[Run]) -> dict[str, Job[AnySpec]]:
        """Return the baseline's graph and reference runtime, where the run has them anyway."""
        first, runtime = self.config.branches[0], REFERENCE_DEVICE.runtime
        found: dict[str, Job[AnySpec] | None] = {BASELINE_EXPORT: cell.baseline_export}
        if not cell.has_baselines_model and cell.baseline and cell.baseline.verify:
            found[BASELINE_EXPORT] = cell.baseline.verify.needs["compile"].needs["export"]
        has_runtime = any(device.runtime == runtime for device in self.config.devices_of(first))
        is_opaque = cell.device.takes_callables or cell.device.plugin.serves
        if has_runtime and not (cell.kind.is_ready or is_opaque):
            found[BASELINE_ENVIRONMENT] = self.environment(first, runtime)
        own = compiled.needs.values()
        return {role: job for role, job in found.items() if job and job not in own}

    def _graph(self, model: Model, cell: Cell) -> str:
        has_two = self.task(model) in ENCODER_DECODER_TASKS
        return self.config.loaded.scenarios[cell.scenario].encoder_decoder_graph if has_two else ""

    def _is_same(self, model: Model, other: Model) -> bool:
        """Say whether two models must give the same answers, however they are exported."""
        if self.download(model) is not self.download(other):
            return False
        has_same_inputs = self.task(model) or model.input_file == other.input_file
        return self.task(model) == self.task(other) and bool(has_same_inputs)

    def download(self, model: Model) -> Job[Source]:
        def make() -> Job[Source]:
            own = Source(digest([model.factory, model.revision]))
            source = own if model.kind.is_code else self.pins.source(model)
            words = [short_name(model.id)]
            return self.add("download", words, source, {}, weights_bytes=source.size_bytes)

        request = f"{model.id}@{model.revision} {model.trust_remote_code} {model.weights}"
        request += "".join(f" {part}" for part in (model.file, model.lock) if part)
        return self._add_pinned("download", request, make)

    def _export(
        self,
        model: Model,
        shape: dict[str, int],
        branch: Branch,
        device: Device,
        is_mixed: bool = False,
        graph: str = "",
        like: Job[AnySpec] | None = None,
        training: dict[str, Any] | None = None,
    ) -> Job[Export]:
        spec = self._export_spec(model, shape, device, is_mixed, bool(like), training)
        kind, needs = model.kind_for(spec.format), self._opening(model, branch)
        pins_others = set(requirements_for(EXPORTER, branch.pip, self._builds)) - set(spec.packages)
        if kind.is_code or (kind.uses_torch and pins_others and not training):
            needs["exporter"] = self.environment(branch, OWN_CODE if kind.is_code else EXPORTER)
        if converter := kind.converters.get(spec.format):
            needs |= {"programs": self._converter(converter), "library": self._library(spec.format)}
        needs |= {"like": like} if like else {}
        written = f"opset{spec.opset}" if spec.opset else spec.format * (spec.format != ONNX)
        words = [short_name(model.id), *filter(None, [graph, written])]
        spec = dataclasses.replace(spec, graph=graph)
        return self.add("export", words, spec, needs, tolerates=frozenset(["like"]))

    def _export_spec(
        self,
        model: Model,
        shape: dict[str, int],
        device: Device,
        is_mixed: bool,
        has_baseline: bool = False,
        training: dict[str, Any] | None = None,
    ) -> Export:
        runtime, precision = device.plugin, device.precision.replace("tf32", "fp32")
        wanted = MODULE if training else runtime.model_format
        kind, opset = model.kind_for(wanted), model.opset or runtime.default_opset
        task = self.task(model)
        use = Use(wanted, opset, precision, task, shape, is_mixed, has_baseline)
        return dataclasses.replace(
            kind.export_spec(model, use),
            kind=self._code_of_kind(kind, model),
            is_ready=kind.is_ready,
            training=training or {},
            packages=self.pins.host_packages() if kind.uses_torch else (),
        )

    def _opening(self, model: Model, branch: Branch) -> dict[str, Job[AnySpec]]:
        """Return the jobs that give a model's files, and the packages that can open them."""
        download = self.download(model)
        needs: dict[str, Job[AnySpec]] = {"download": download}
        if not download.problem and (name := download.spec.library):
            needs["library"] = self._library(name)
        if model.kind.packages:
            needs["exporter"] = self.environment(branch, f"kind {model.kind.name}")
        return needs

    def _code_of_kind(self, kind: ModelKind, model: Model) -> KindCode:
        return KindCode(kind.name, self.code_of(kind, model.loaded), model.loaded.source_of[kind])

    def _inputs(
        self,
        model: Model,
        shape: dict[str, int],
        branch: Branch,
        cell: Cell,
        like: Job[AnySpec] | None = None,
    ) -> Job[Inputs]:
        training, task = cell.training, self.task(model)
        kind = model.kind_for(MODULE if training else cell.device.plugin.model_format)
        spec = Inputs(
            shape,
            self._code_of_kind(kind, model),
            task or None,
            tuple(model.inputs) if model.inputs and task else None,
            self.pins.host_packages() if kind.uses_torch else (),
            self.pins.user_file(model.input_file) if model.input_file else None,
            self._graph(model, cell),
            is_padded=not cell.device.plugin.serves,
            training=training,
        )
        needs: dict[str, Job[AnySpec]]
        if kind.is_code:
            # One job builds, runs and exports it, so that all see the same weights.
            export = self._export(model, {}, branch, cell.device, like=like, training=training)
            needs = {"export": export}
        else:
            needs = self._opening(model, branch)
            needs = (
                {"export": self._export(model, {}, branch, cell.device)} if kind.is_ready else needs
            )
            if like and (generates(task) or not (task or spec.file)):
                needs["like"] = like
        words = [short_name(model.id), shape_label(shape), *filter(None, [spec.graph])]
        return self.add("inputs", words, spec, needs, tolerates=frozenset(["like"]))

    def _corpus(self, model: Model, runner: Branch) -> Job[Corpus]:
        quality = self.config.quality
        file = self.pins.user_file(quality.data) if quality.data else None
        if model.kind.is_ready:
            engine, needs = self._reference_stack(model, runner)
            spec, cores = Corpus(quality.max_length, (), file, engine), engine.device["threads"]
            return self.add("corpus", [short_name(model.id)], spec, needs, cores=cores)
        spec = Corpus(quality.max_length, self.pins.host_packages(), file)
        return self.add("corpus", [short_name(model.id)], spec, {"download": self.download(model)})

    def _reference(
        self, model: Model, shape: dict[str, int], inputs: Job[Inputs], runner: Branch
    ) -> Job[Inputs | Run]:
        """Return the job whose outputs count as the model's correct answers."""
        if not model.kind.is_ready:
            return inputs
        spec, needs = self._reference_stack(model, runner)
        needs["inputs"] = inputs
        words, cores = [short_name(model.id), shape_label(shape)], spec.device["threads"]
        return self.add("reference", words, spec, needs, cores=cores)

    def _reference_stack(self, model: Model, runner: Branch) -> tuple[Run, dict[str, Job[AnySpec]]]:
        """Give the settings and the jobs with which a ready file is run for its right answers."""
        runtime, devices = (
            model.loaded.runtimes[model.usual_runtime],
            self.config.devices_of(runner),
        )
        alike = [device for device in devices if device.runtime == runtime.name]
        device = Device.model_validate({"name": "reference", "runtime": runtime.name})
        runner = runner if alike else Branch(name="stock")
        if runtime.serves:
            # One thread is too slow for a language model, and a device's `setup` may give a server.
            threads, setup = max(d.threads for d in devices), alike[0].setup if alike else []
            device = device.model_copy(update={"threads": threads, "setup": setup})
        spec = dataclasses.replace(
            self._run(runner, device, device.settings(), self.config.timing.timeout_s),
            scenario="decode" if runtime.serves else SINGLE,
        )
        return spec, self._stack(runner, device) | {
            "export": self._export(model, {}, runner, device)
        }

    def _run(
        self, branch: Branch, device: Device, settings: DeviceSettings, timeout_s: float
    ) -> Run:
        commands = branch.commands((*branch.setup, *device.setup))
        found, unseen = self.around(commands, settings["options"])
        return Run(
            settings,
            device.resources.site(),
            commands[len(branch.commands(branch.setup)) :],
            timeout_s=timeout_s,
            surroundings=found,
            unseen_setup=unseen,
            plugin_code=self.code_of(device.plugin, device.loaded),
        )

    def _compile(self, cell: Cell, inputs: Job[Inputs]) -> Job[Run]:
        device, timeout_s = cell.device, self.config.timing.compile_timeout_s
        export: Job[AnySpec]
        if cell.kind.is_code:
            export = inputs.needs["export"]
        else:
            how = bool(cell.mixed), self._graph(cell.model, cell)
            export = self._export(
                cell.model, cell.shapes[0], cell.branch, device, *how, training=cell.training
            )
        stack = self._stack(cell.branch, device, bool(cell.training))
        settings = device.settings(cell.kind.is_ready)
        needs: dict[str, Job[AnySpec]] = {"export": export, **stack}
        choices = [
            settings["options"][name]
            for name, option in device.plugin.options.items()
            if option.choices and settings["options"][name] != option.default
        ]
        installed = stack.get("programs", stack["environment"])
        words = [export.stem, installed.stem, *choices, device.target, device.precision]
        varies = cell.phase or cell.mixed
        is_fixed = device.shapes == "fixed" or (device.shapes == "fixed if possible" and not varies)
        if is_fixed or cell.training:
            needs["inputs"] = inputs
            words.append(shape_label(cell.shape))
        spec = self._run(cell.branch, device, settings, timeout_s)
        return self.add("compile", words, spec, needs, device=device, group="prepare")
