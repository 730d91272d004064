"""The config's devices, and what follows from their settings."""

from typing import Literal

from pydantic import (
    Field,
    SerializeAsAny,
    StrictBool,
    ValidationInfo,
    field_validator,
    model_validator,
)

from paceline.config.options import Options, options_section
from paceline.config.sections import (
    Commands,
    Count,
    Positive,
    Section,
    SectionWithPlugins,
    Text,
    plugins_in,
)
from paceline.plugins import DeviceSettings, Runtime
from paceline.plugins.records import CALLABLE
from paceline.support.errors import suggest

# This runtime also gives the reference outputs of a ready graph, by running it unoptimised.
DEFAULT_RUNTIME = "onnxruntime"
# Where the config names no device, a module is trained on this runtime, and a callable runs there.
TRAINER = "torch"
FOR_CALLABLES = {"name": "code", "runtime": "python"}


class Resources(Section):
    """What the device's jobs ask a cluster for, by the names of Snakemake's executors."""

    slurm_partition: Text | None = Field(None, description="As for sbatch.")
    slurm_account: Text | None = Field(None, description="As for sbatch.")
    gpu: Count | None = Field(None, description="Default: 1 for a card.")
    gpu_model: Text | None = Field(None, description="The cards' model, on Slurm.")
    gres: Text | None = Field(None, description="For cards that Slurm does not call GPUs.")
    constraint: Text | None = Field(None, description="As for sbatch.")
    machine_type: Text | None = Field(None, description="On Kubernetes, the nodes' instance type.")
    gpu_manufacturer: Literal["nvidia", "amd"] | None = Field(
        None, description="On Kubernetes. Default: `amd` for MIGraphX, and else `nvidia`."
    )
    mem_mb: Count | None = Field(None, description="Default: from the model's size.")
    runtime: Count | None = Field(None, description="Minutes. Default: from the model's size.")
    slurm_extra: Text | None = Field(None, description="More arguments for sbatch.")
    exclusive: Literal["node", "gpu"] = Field("node", description="What a heat has to itself.")

    def site(self) -> tuple[str | None, ...]:
        """Return the settings that decide which kind of node a job gets."""
        slurm = self.slurm_partition, self.constraint, self.gpu_model, self.gres, self.slurm_extra
        return *slurm, *filter(None, [self.machine_type, self.gpu_manufacturer])


class Device(SectionWithPlugins):
    name: Text = Field(description="The label in tables.")
    runtime: Text = Field(DEFAULT_RUNTIME, description="The name of a runtime plug-in.")
    target: Text = Field("cpu", description="One of the runtime's targets.")
    precision: Text = Field(
        "fp32", description="One of the target's precisions. On `openai` the default is bf16."
    )
    threads: Count = Field(1, description="More than the run or the machine has is refused.")
    options: SerializeAsAny[Options] = Field(
        default_factory=Options, validate_default=True, description="The runtime's own."
    )
    tolerance: Positive | None = Field(
        None,
        description="The largest rel_error that is `ok`. Default: 1e-4 for fp32, 2e-2 for 16 bits "
        "and tf32, and 5e-2 for int8 and int4.",
    )
    optional: StrictBool = Field(False, description="Skip it, not fail, where it is absent.")
    resources: Resources = Field(Resources(), description="What it asks a cluster for.")
    setup: Commands = Field([], description="Shell commands that set variables for its workers.")

    @field_validator("runtime")
    @classmethod
    def _is_a_plugin(cls, name: str, info: ValidationInfo) -> str:
        if name not in (known := plugins_in(info).runtimes):
            raise ValueError(f"`{name}` is not supported; {suggest(name, known)}")
        return name

    @field_validator("options")
    @classmethod
    def _as_the_runtimes(cls, given: Options, info: ValidationInfo) -> Options:
        if "runtime" not in info.data:
            return given
        section = options_section(plugins_in(info).runtimes[info.data["runtime"]])
        return section.model_validate(given.model_dump(exclude_unset=True))

    @model_validator(mode="after")
    def _default_precision(self) -> "Device":
        if "precision" not in self.model_fields_set:
            self.__dict__["precision"] = self.plugin.default_precision
        return self

    @property
    def plugin(self) -> Runtime:
        return self.loaded.runtimes[self.runtime]

    @property
    def takes_callables(self) -> bool:
        return self.plugin.model_format == CALLABLE

    @property
    def has_profiler(self) -> bool:
        return self.plugin.profiles(self.settings())

    def settings(self, is_ready_graph: bool = False) -> DeviceSettings:
        options = self.options.model_dump(include=set(self.plugin.options))
        if is_ready_graph:
            given = self.options.model_fields_set
            options |= {k: v for k, v in self.plugin.ready_graph_options.items() if k not in given}
        return DeviceSettings(
            runtime=self.runtime,
            target=self.target,
            precision=self.precision,
            threads=self.threads,
            options=options,
        )

    @property
    def hardware(self) -> str:
        """Name the kind of hardware, such as `cpu` or `cuda`."""
        return self.plugin.hardware(self.settings())

    def cores_for(self, clients: int) -> int | None:
        """Return the cores that so many callers need, or None if they cannot share a model."""
        if clients == 1:
            return self.threads
        return self.plugin.cores_for_clients(self.settings(), clients)

    @property
    def card_index(self) -> int:
        return int(vars(self.options).get("device_id", 0))

    @property
    def place(self) -> tuple[object, ...]:
        """Return a key that is equal for devices that share hardware."""
        return self.hardware, self.card_index, self.resources.site()

    @property
    def shapes(self) -> str:
        """Return `Target.shapes`, which says whether the target is compiled for each shape."""
        return self.plugin.targets[self.target].shapes
