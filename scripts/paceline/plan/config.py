"""The config's keys. config/README.md and config/schema.json describe the same."""

import os
from collections.abc import Container
from pathlib import PurePath
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool, model_validator

from paceline.worker.protocol import DeviceSettings

Text = Annotated[str, Field(min_length=1, pattern=r"^[^\x00-\x1f]*$")]
Count = Annotated[int, Field(strict=True, gt=0)]
# Not strict: YAML reads 1e-4 as text.
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(gt=0, lt=1)]
Shape = Annotated[dict[Text, Count], Field(min_length=1)]

DEFAULT_OPSET = 18
DEFAULT_SHAPE = {"batch": 1, "sequence": 128}
TOLERANCES = {"fp32": 1e-4, "tf32": 2e-2, "fp16": 2e-2, "bf16": 2e-2, "int8": 5e-2}


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, data: Any) -> Any:
        """A key whose lines are all commented out means its default."""
        if not isinstance(data, dict):
            return data
        return {k: v for k, v in data.items() if v is not None or k not in cls.model_fields}


class ModelOverride(Section):
    id: Text | None = Field(None, description="A Hub id, a Hugging Face folder or an .onnx file.")
    revision: Text | None = Field(None, description="A Hub branch, tag or commit.")
    opset: Annotated[int, Field(strict=True, ge=7)] | None = Field(
        None, description="The opset to export at; a ready graph must already have it."
    )
    task: Literal["feature-extraction"] | None = Field(None, description="What the model computes.")
    inputs: Annotated[list[Text], Field(min_length=1)] | None = Field(
        None, description="The names of the inputs to export."
    )
    shapes: Annotated[list[Shape], Field(min_length=1)] | None = Field(
        None, description="The sizes to run at."
    )
    exporter: Literal["torchscript", "dynamo"] | None = Field(
        None, description="Default: torchscript up to opset 20, dynamo past it."
    )
    attention: Literal["eager", "sdpa"] = Field(
        "eager", description="The attention code that is exported."
    )
    trust_remote_code: StrictBool = Field(False, description="Run the model repository's code.")


class Model(ModelOverride):
    id: Text = Field(description="A Hub id, a Hugging Face folder or an .onnx file.")
    name: Text = Field("", description="Default: the last part of `id`, without .onnx.")
    family: Text | None = Field(None, description="Models that overrides should treat alike.")

    @model_validator(mode="after")
    def _name_after_id(self) -> "Model":
        if not self.name:
            object.__setattr__(self, "name", short_name(self.id))
        return self

    @property
    def is_graph(self) -> bool:
        return self.id.lower().endswith(".onnx")

    def shape_list(self) -> list[dict[str, int]]:
        if self.is_graph:
            return self.shapes or [{}]
        return [DEFAULT_SHAPE | shape for shape in self.shapes or [{}]]


class Git(Section):
    url: Text = Field(description="A URL or a local path.")
    ref: Text = Field(description="A branch, tag or commit.")
    build: Annotated[str, Field(min_length=1)] | None = Field(
        None, description="A shell command that builds a wheel. Default: pip's ordinary build."
    )
    wheel: Text = Field("dist/*.whl", description="Where the build leaves its wheel.")


class Branch(Section):
    name: Text
    pip: list[Text] = Field([], description="Requirements, laid over the pins in envs/.")
    python: Text | None = Field(None, description="An existing interpreter, used as it is.")
    git: Git | None = Field(None, description="Source to build and install.")
    models: dict[Text, ModelOverride] = Field({}, description="Overrides, by name or family.")
    devices: Annotated[list[Text], Field(min_length=1)] | None = Field(
        None, description="The devices that it runs on. Default: all."
    )

    def overrides_of(self, model: Model, model_names: Container[str]) -> list[ModelOverride]:
        """Its family's, then its own. A key that is both a name and a family means the name."""
        keys = [model.name] if model.family in model_names else [model.family, model.name]
        return [self.models[key] for key in keys if key in self.models]

    def apply(self, model: Model, model_names: Container[str]) -> Model:
        for override in self.overrides_of(model, model_names):
            model = model.model_copy(update=override.model_dump(exclude_unset=True))
        return model


class OnnxRuntimeOptions(Section):
    fusion: StrictBool = Field(True, description="Run the transformer optimiser on encoders.")
    optimization: Literal["none", "basic", "extended", "all"] = Field(
        "all", description="The graph optimisation level of the compile."
    )
    session: dict[Text, str] = Field({}, description="Session config entries.")


class Device(Section):
    name: Text
    runtime: Literal["onnxruntime"] = "onnxruntime"
    target: Literal["cpu"] = "cpu"
    precision: Literal["fp32"] = "fp32"
    threads: Count = 1
    options: OnnxRuntimeOptions = OnnxRuntimeOptions()
    tolerance: Positive | None = Field(None, description="The largest rel_error that is `ok`.")

    def settings(self) -> DeviceSettings:
        return DeviceSettings(
            runtime=self.runtime,
            target=self.target,
            precision=self.precision,
            threads=self.threads,
            options=self.options.model_dump(),
        )


class Timing(Section):
    threshold: Fraction = Field(0.02, description="The smallest change that matters.")
    budget_s: Positive = Field(60.0, description="The most seconds for a heat.")
    confidence: Annotated[float, Field(ge=0.5, lt=1)] = Field(
        0.95, description="The chance that all of a run's intervals hold at once."
    )
    timeout_s: Positive = Field(120.0, description="The most seconds for a load or an inference.")
    compile_timeout_s: Positive = Field(1800.0, description="The most seconds for a compile.")


class Config(Section):
    model_config = ConfigDict(title="Paceline config")

    models: list[Model] = Field(min_length=1)
    branches: list[Branch] = Field(
        [Branch(name="stock")], min_length=1, description="The first is the baseline."
    )
    devices: list[Device] = Field([Device(name="cpu")], min_length=1)
    timing: Timing = Timing()
    cache: Text | None = Field(
        None, description="A folder for artifacts. Default: $PACELINE_CACHE, else results/cache."
    )

    def models_of(self, branch: Branch) -> list[Model]:
        names = {model.name for model in self.models}
        return [branch.apply(model, names) for model in self.models]

    def devices_of(self, branch: Branch) -> list[Device]:
        return [d for d in self.devices if branch.devices is None or d.name in branch.devices]


def short_name(model_id: str) -> str:
    name = PurePath(os.path.abspath(model_id)).name
    return name[: -len(".onnx")] if name.lower().endswith(".onnx") else name


def shape_label(shape: dict[str, int]) -> str:
    known = [f"{key[0]}{shape[key]}" for key in ("batch", "sequence") if key in shape]
    others = [f"{key}={shape[key]}" for key in sorted(shape) if key not in ("batch", "sequence")]
    return "_".join(known + others) or "fixed"
