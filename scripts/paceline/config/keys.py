"""The config's keys. docs/reference.md and config/schema.json are made from them."""

import datetime
import os
import shlex
from collections.abc import Container, Sequence
from pathlib import PurePath
from typing import Annotated, Any, Literal, cast

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    StrictBool,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from paceline.config.devices import DEFAULT_RUNTIME, FOR_CALLABLES, TRAINER, Device
from paceline.config.evaluation import Evaluate
from paceline.config.sections import (
    Commands,
    Count,
    Fraction,
    Positive,
    Section,
    SectionWithPlugins,
    Text,
)
from paceline.config.shapes import expand_grids
from paceline.config.tasks import TaskName
from paceline.plugins import ModelKind, Runtime
from paceline.plugins.loading import DEFAULT_KIND, load_plugins
from paceline.plugins.metric import SUITE
from paceline.plugins.records import LossMode
from paceline.plugins.scenario import SINGLE

Shape = Annotated[dict[Text, Count], Field(min_length=1)]
Grid = dict[str, int | list[int]]
Shapes = Annotated[
    list[Shape],
    Field(min_length=1),
    BeforeValidator(expand_grids, json_schema_input_type=Grid | list[Grid]),
]
Off = Literal[False]
ID_HELP = "A catalog name, a Hub id, a Hugging Face folder, or an .onnx, .gguf or other file."
THRESHOLDS = TypeAdapter(dict[Text, Positive])


class ModelOverride(Section):
    id: Text | None = Field(None, description=ID_HELP)
    file: Text | None = Field(
        None, description="A ready .onnx graph, or another file, of that Hub id."
    )
    factory: Text | None = Field(
        None, description="`module:function`, which returns a module or a callable, and examples."
    )
    loss: Text | None = Field(
        None, description="`module:function`, which gives a factory's loss from (outputs, inputs)."
    )
    revision: Text | None = Field(None, description="A Hub branch, tag or commit.")
    opset: Annotated[int, Field(strict=True, ge=7)] | None = Field(
        None,
        description="The opset to export at: 18, or 14 for Paddle. A ready graph must already "
        "have it.",
    )
    task: TaskName | None = Field(None, description="Default: from the model's config.")
    inputs: Annotated[list[Text], Field(min_length=1)] | None = Field(
        None, description="The names of the inputs to export."
    )
    input_file: Text | None = Field(
        None, description="Your own inputs: an .npz, or a .txt with one record a line."
    )
    shapes: Shapes | None = Field(
        None,
        description="The sizes to run at. Lists make a grid: `{batch: [1, 8], sequence: 128}`.",
    )
    dynamic_axes: list[Text] | None = Field(
        None,
        description="The sizes that one export serves all of. Default: all but an image's; none "
        "for torch.",
    )
    weights: Literal["pretrained", "random"] = Field(
        "pretrained", description="`random` needs only the model's config."
    )
    exporter: Literal["torchscript", "dynamo"] | None = Field(
        None,
        description="Default: torchscript up to opset 20, dynamo past it. dynamo writes 18 and "
        "later.",
    )
    attention: Literal["eager", "sdpa"] | None = Field(
        None, description="The attention code. Default: eager for ONNX, the model's own for torch."
    )
    trust_remote_code: StrictBool = Field(
        False,
        description="Run the code that the model's `auto_map` names, also in other repositories.",
    )
    may_differ: StrictBool = Field(
        False, description="In a branch's override: its outputs are meant to change."
    )


class ScenarioChoice(Section):
    """A scenario's name, or a mapping of its `name` and its options."""

    model_config = ConfigDict(extra="allow")

    name: Text

    @model_validator(mode="before")
    @classmethod
    def _from_a_bare_name(cls, data: Any) -> Any:
        return {"name": data} if isinstance(data, str) else data

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class Model(ModelOverride, SectionWithPlugins):
    id: Text = Field(description=f"{ID_HELP} Or `suite:NAME`. A `factory` needs none.")
    name: Text = Field("", description="Default: the last part of `id`, without .onnx or .gguf.")
    family: Text | None = Field(None, description="Models that overrides should treat alike.")
    threshold: Fraction | None = Field(None, description="Its own `timing.threshold`.")
    tolerance: Positive | None = Field(None, description="Its own largest rel_error that is `ok`.")
    evaluate: Evaluate | None = Field(None, description="Its quality, on your labelled records.")
    scenarios: list[ScenarioChoice] = Field(
        [ScenarioChoice(name=SINGLE)],
        min_length=1,
        description="How the calls are issued: names, or mappings of `name` and options. "
        "Default: `single`.",
    )
    # A checkout's model is pinned by that commit's own lock.
    _lock: str = PrivateAttr("")

    @model_validator(mode="before")
    @classmethod
    def _id_of_factory(cls, data: Any) -> Any:
        is_bare = isinstance(data, dict) and data.get("factory") and not data.get("id")
        return data | {"id": data["factory"]} if is_bare else data

    @model_validator(mode="after")
    def _name_after_id(self) -> "Model":
        if not self.name:
            self.__dict__["name"] = (
                package_of(self.factory) if self.factory else short_name(self.id)
            )
        return self

    @property
    def usual_runtime(self) -> str:
        return self.kind.runtime or DEFAULT_RUNTIME

    @property
    def lock(self) -> str:
        return self._lock

    @property
    def tokenizer(self) -> str:
        """Name the Hub id or the folder that has its tokenizer, if any does."""
        if self.evaluate and self.evaluate.tokenizer and self.kind.is_ready:
            return self.evaluate.tokenizer
        if self.file or not self.kind.suffixes:
            return self.id
        beside = PurePath(os.path.abspath(os.path.expanduser(self.id))).parent
        folders = [beside, beside.parent] if beside.name == "onnx" else [beside]
        return next((str(f) for f in folders if os.path.isfile(f / "config.json")), "")

    @property
    def chooses_its_cells(self) -> bool:
        """If it does not, an encoder-decoder is timed as it generates, too."""
        return bool("scenarios" in self.model_fields_set or self.task or self.inputs)

    @property
    def takes_shapes(self) -> bool:
        return not (self.factory or (self.input_file or "").lower().endswith(".npz"))

    @property
    def kind(self) -> ModelKind:
        return self.kind_for("")

    def kind_for(self, model_format: str) -> ModelKind:
        """Several kinds may recognise it. One with the format comes first, then a plug-in's."""
        kinds = self.loaded.kinds
        found = [kind for kind in reversed(kinds.values()) if kind.recognises(self)]
        fitting = [kind for kind in found if model_format in kind.formats]
        return (fitting or found or [kinds[DEFAULT_KIND]])[0]

    @property
    def unfit_keys(self) -> list[str]:
        """List the keys that it has a value for, and that its kind does not take."""
        kind, fields = self.kind, ModelOverride.model_fields
        taken = {"id", "may_differ", *kind.keys}
        taken -= {"revision"} if kind.suffixes and not self.file else set()
        return [k for k, f in fields.items() if k not in taken and getattr(self, k) != f.default]


class Git(Section):
    url: Text = Field(description="A URL or a local path.")
    ref: Text = Field(description="A branch, tag or commit.")
    build: Annotated[str, Field(min_length=1)] | None = Field(
        None, description="A shell command that builds it. Default: pip's build, or the runtime's."
    )
    wheel: Text = Field("dist/*.whl", description="Where the build leaves its wheel.")
    programs: Text = Field("build/bin", description="Where a server's build leaves its programs.")


class DeviceOverride(Section):
    threads: Count | None = Field(None, description="It replaces the device's own.")
    options: dict[Text, Any] = Field({}, description="They are laid over the device's own.")


class Checkout(Section):
    """One side of `paceline ci`, whole, as its own commit has it. That command writes this."""

    root: Text = Field(description="The top folder of the side's files.")
    folder: Text = Field(description="The project's folder, in which its `setup` runs.")
    commit: str = Field("", description="It is empty if the files have uncommitted changes.")
    lock: Text = Field(description="The side's paceline.lock, which is only read.")
    files: list[Text] = Field([], description="The config and the pins that this was made from.")
    plugins: list[Text] = Field([], description="The plug-ins that its models and devices use.")
    models: list[Model] = Field(description="They replace the config's.")
    devices: list[Device] | None = Field(None, description="They replace the config's.")
    pinned_by: str = Field("", description="The file that pins its packages.")
    pins: list[Text] = Field([], description="The packages to install, without resolving them.")
    allows: list[Text] = Field([], description="The only versions that it may run.")
    installs: list[Text] = Field([], description="The folders of `root` that are packages.")
    has_code: StrictBool = Field(False, description="Factories run in a copy of its files.")
    keeps_decoding: list[Text] = Field(
        [], description="If these models are encoder-decoders, the change cannot drop their steps."
    )

    @field_validator("models", "devices", mode="wrap")
    @classmethod
    def _with_own_plugins(cls, given: Any, _: Any, info: ValidationInfo) -> Any:
        plugins = load_plugins(info.data.get("plugins", []))
        entries: Any = list[Model] if info.field_name == "models" else list[Device]
        return TypeAdapter(entries).validate_python(given, context=plugins)

    @model_validator(mode="after")
    def _give_models_the_lock(self) -> "Checkout":
        for model in self.models:
            model._lock = self.lock
        return self


class Branch(Section):
    name: Text = Field(description="The label in tables.")
    pip: list[Text] = Field([], description="Requirements, laid over the pins in envs/.")
    conda: list[Text] = Field([], description="conda-forge packages that give a server's programs.")
    python: Text | None = Field(
        None,
        description="An existing interpreter, used as it is. It cannot go with `pip` or `git`.",
    )
    git: Git | None = Field(None, description="Source to build and install.")
    models: dict[Text, ModelOverride] = Field(
        {},
        description="Overrides by name or family, of any key but `name`, `family`, `scenarios`, "
        "`evaluate`, `threshold` and `tolerance`.",
    )
    devices: Annotated[list[Text], Field(min_length=1)] | None = Field(
        None, description="The devices that it runs on. Default: all."
    )
    setup: Commands = Field([], description="Shell commands that set variables for its jobs.")
    device_settings: dict[Text, DeviceOverride] = Field(
        {}, description="Its own threads and options, by the device's name."
    )
    checkout: Checkout | None = Field(None, description="`paceline ci` writes this.")

    @property
    def lock(self) -> str:
        return self.checkout.lock if self.checkout else ""

    def commands(self, setup: Sequence[str]) -> tuple[str, ...]:
        """Give `setup` commands as they are run, which for a checkout is in its own folder."""
        is_elsewhere = setup and self.checkout and self.checkout.folder != os.curdir
        moving = [f"cd {shlex.quote(self.checkout.folder)}"] if self.checkout else []
        return (*(moving if is_elsewhere else []), *setup)

    def overrides_of(self, model: Model, model_names: Container[str]) -> list[ModelOverride]:
        """List the family's override, then the model's. A key that is both means the model."""
        keys = [model.name] if model.family in model_names else [model.family, model.name]
        return [self.models[key] for key in keys if key in self.models]

    def apply(self, model: Model, model_names: Container[str]) -> Model:
        for override in self.overrides_of(model, model_names):
            # Another source inherits nothing of the one that it replaces.
            source = override.id or override.factory
            fresh = {"id": source, "file": None, "factory": None} if source else {}
            model = model.model_copy(update=fresh | override.model_dump(exclude_unset=True))
        return model

    def set_up(self, device: Device) -> Device:
        """Return the device as this branch runs it."""
        if not (override := self.device_settings.get(device.name)):
            return device
        given = device.model_dump(exclude_unset=True)
        options = given.setdefault("options", {})
        for key, value in override.options.items():
            are_mappings = isinstance(value, dict) and isinstance(options.get(key), dict)
            options[key] = options[key] | value if are_mappings else value
        given["threads"] = override.threads or device.threads
        return Device.model_validate(given, context=device.loaded)


class Timing(Section):
    threshold: Fraction = Field(0.02, description="The smallest change that matters.")
    margin: Fraction | None = Field(
        None,
        description="A cell must be shown to be less than this much worse. Default: 0.1, or "
        "twice the threshold if that is larger.",
    )
    budget_s: Positive = Field(
        60.0,
        description="The seconds for a heat, with its process starts, but not its soak test or "
        "cold starts.",
    )
    soak_s: Positive | None = Field(
        None,
        description="The seconds for which one pair of workers lives on. Default: 10, or the "
        "heat's budget if that is less.",
    )
    confidence: Annotated[float, Field(ge=0.5, lt=1)] = Field(
        0.95, description="The chance that an interval holds, wherever its heat stopped."
    )
    timeout_s: Positive = Field(120.0, description="The most seconds for a load or an inference.")
    compile_timeout_s: Positive = Field(1800.0, description="The most seconds for a compile.")
    total_budget_s: Positive | None = Field(
        None, description="The seconds for all of a run's heats, spent where they are undecided."
    )
    slices: StrictBool = Field(True, description="Swap the sides inside long calls, where safe.")
    identical: Literal["skip", "measure"] = Field(
        "skip", description="Whether to time sides whose artifact, stack and settings are the same."
    )

    @property
    def most_s(self) -> float:
        """Return one heat's time limit. With a total, `budget_s` counts only if it was given."""
        if self.total_budget_s is None or "budget_s" in self.model_fields_set:
            return self.budget_s
        return self.total_budget_s


class Quality(Section):
    data: Text | None = Field(
        None, description="A JSONL, CSV or Parquet file. Default: a bundled text."
    )
    mode: LossMode = Field("token-mean", description="The loss that the gate looks at.")
    tolerance: Positive | None = Field(
        None, description="The most that it may drift, as a fraction. Default: by the precision."
    )
    kl_divergence: Positive | None = Field(
        None, description="The most nats a token. Default: by the precision."
    )
    token_agreement: Fraction | None = Field(
        None,
        description="The least share of its top tokens. Default: by the precision.",
    )
    norm: Positive | None = Field(None, description="For the two modes that divide by one.")
    max_length: Annotated[int, Field(strict=True, ge=2)] = Field(
        512, description="Texts are cut to this many tokens."
    )


class Waiver(Section):
    model: Text = Field(description="The model's name.")
    metric: Text = Field(
        "latency",
        description="One for `latency` covers `mean_latency` too, and either covers "
        "`late_latency`, `ttft` and `tpot`.",
    )
    up_to: Annotated[float, Field(gt=1, allow_inf_nan=False)] = Field(
        description="How many times worse it may be, such as 1.15."
    )
    until: datetime.date = Field(description="The last day on which it holds, in UTC.")
    reason: Text = Field(description="It is shown with the change.")
    branch: Text | None = Field(None, description="Default: every branch.")
    device: Text | None = Field(None, description="Default: every device.")

    def has_expired(self, today: datetime.date | None = None) -> bool:
        return self.until < (today or datetime.datetime.now(datetime.UTC).date())


class Config(SectionWithPlugins):
    model_config = ConfigDict(title="Paceline config")

    models: list[Model] = Field(min_length=1, description="What to measure.")
    branches: list[Branch] = Field(
        [Branch(name="stock")],
        min_length=1,
        description="The first is the baseline. Default: one branch, `stock`.",
    )
    devices: list[Device] = Field(
        cast(Any, [{"name": "cpu"}]),
        min_length=1,
        validate_default=True,
        description="Default: `cpu`, with `llamacpp` for GGUF files, `torch` for training and "
        "`code` for callables.",
    )
    timing: Timing = Field(Timing(), description="How long to measure, and what counts.")
    gates: dict[Text, Positive | Off] = Field(
        {},
        description="The metrics that block a merge, each with its threshold as a fraction. "
        "`false` turns a default gate off, and `suite` is for the suite.",
    )
    waivers: list[Waiver] = Field([], description="Changes for the worse that are meant.")
    quality: Quality = Field(Quality(), description="The gates on language models.")
    cache: Text | None = Field(
        None, description="A folder for artifacts. Default: $PACELINE_CACHE, else results/cache."
    )
    plugins: list[Text] = Field([], description="Files or folders that define plug-ins.")

    @field_validator("gates", mode="plain", json_schema_input_type=dict[Text, Positive | Off])
    @classmethod
    def _fractions_or_off(cls, given: Any) -> Any:
        """A union would report each mistake twice, and take 0 for `false` and `true` for 1."""
        if not isinstance(given, dict):
            return THRESHOLDS.validate_python(given)
        off = {name: value for name, value in given.items() if value is False}
        rest = {n: "true" if v is True else v for n, v in given.items() if n not in off}
        return THRESHOLDS.validate_python(rest) | off

    @model_validator(mode="after")
    def _further_default_devices(self, info: ValidationInfo) -> "Config":
        """Callables, and kinds that need another runtime, each get a device."""
        if self.has_default_devices and not self.devices[1:]:
            runtimes = {m.usual_runtime for b in self.branches for m in self.models_of(b)}
            added = [FOR_CALLABLES] if self.factories else []
            runtimes |= {TRAINER} if any(map(self._trains, self.branches)) else set()
            added += [{"name": n, "runtime": n} for n in sorted(runtimes - {DEFAULT_RUNTIME})]
            made = (Device.model_validate(each, context=info.context) for each in added)
            self.__dict__["devices"] = [*self.devices, *made]
        return self

    def _trains(self, branch: Branch) -> bool:
        named = (choice.name for model in self.models_of(branch) for choice in model.scenarios)
        return any(getattr(self.loaded.scenarios.get(name), "trains", False) for name in named)

    @property
    def has_checkouts(self) -> bool:
        return any(branch.checkout for branch in self.branches)

    @property
    def has_default_devices(self) -> bool:
        return "devices" not in self.model_fields_set

    @property
    def named_gates(self) -> dict[str, float]:
        """Give the thresholds of the metrics that `gates` names."""
        return {name: limit for name, limit in self.gates.items() if limit and name != SUITE}

    @property
    def default_gates(self) -> tuple[str, ...]:
        """List the metrics that block gross harm, since `gates` says nothing of them."""
        metrics = self.loaded.metrics.values()
        return tuple(m.name for m in metrics if m.default_gate and m.name not in self.gates)

    @property
    def compared_timing(self) -> Timing:
        """Return `timing` as comparisons use it, where a gate on `latency` sets the threshold."""
        threshold = self.named_gates.get("latency", self.timing.threshold)
        return self.timing.model_copy(update={"threshold": threshold})

    @property
    def factories(self) -> list[str]:
        overrides = (override for branch in self.branches for override in branch.models.values())
        whole = (model for b in self.branches if b.checkout for model in b.checkout.models)
        return [entry.factory for entry in (*self.models, *overrides, *whole) if entry.factory]

    def timing_of(self, model: Model) -> Timing:
        """Return `timing` as this model's comparisons use it."""
        timing = self.compared_timing
        return timing.model_copy(update={"threshold": model.threshold or timing.threshold})

    def models_of(self, branch: Branch) -> list[Model]:
        """List the models as the branch has them. Only a checkout may lack some."""
        if branch.checkout:
            return branch.checkout.models
        names = {model.name for model in self.models}
        return [branch.apply(model, names) for model in self.models]

    def builder_of_programs(self, branch: Branch) -> Runtime | None:
        """Give the runtime, if any, whose programs the branch's `git` is the source of."""
        runtimes = (device.plugin for device in self.devices_of(branch))
        return next((each for each in runtimes if branch.git and each.build_command), None)

    def devices_of(self, branch: Branch) -> list[Device]:
        if branch.checkout and branch.checkout.devices is not None:
            return branch.checkout.devices
        used = (d for d in self.devices if branch.devices is None or d.name in branch.devices)
        return list(map(branch.set_up, used))


def package_of(factory: str) -> str:
    return factory.partition(":")[0].partition(".")[0]


def short_name(model_id: str) -> str:
    name = PurePath(os.path.abspath(model_id)).name
    return name[:-5] if name.lower().endswith((".onnx", ".gguf")) else name
