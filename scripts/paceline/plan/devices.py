"""The config's devices, and what follows from their settings."""

from typing import Annotated, Any, Literal

from pydantic import Field, StrictBool

from paceline.plan.sections import Commands, Count, Positive, Section, Text
from paceline.worker.protocol import DeviceSettings
from paceline.worker.settings import OPTIONS

Settings = dict[Text, str | StrictBool | int | float]
# Targets that are one kind of card.
HARDWARE_OF_TARGET = {"tensorrt": "cuda"}
ORT = OPTIONS["onnxruntime"]


class Options(Section):
    """Each key belongs to some runtimes, as `worker/settings.py` lists."""

    fusion: StrictBool = Field(
        ORT["fusion"], description="Run the transformer optimiser; on a ready graph, only if given."
    )
    optimization: Literal["none", "basic", "extended", "all"] = Field(
        ORT["optimization"], description="The graph optimisation level of the compile."
    )
    quantization: Literal["blockwise", "dynamic"] = Field(
        ORT["quantization"], description="ONNX Runtime's int8 recipe."
    )
    session: dict[Text, str] = Field({}, description="ONNX Runtime's session config entries.")
    provider: dict[Text, str] = Field({}, description="Options for the target's provider.")
    device_id: Annotated[int, Field(strict=True, ge=0)] = Field(
        ORT["device_id"], description="Which of the visible cards."
    )
    device: Text = Field(OPTIONS["openvino"]["device"], description="OpenVINO's name for it.")
    properties: Settings = Field({}, description="OpenVINO's compile properties.")
    mode: Literal["eager", "inductor"] = Field(
        OPTIONS["torch"]["mode"], description="How torch runs the model."
    )
    inductor: Settings = Field({}, description="Inductor's config entries.")
    onednn: StrictBool = Field(OPTIONS["paddle"]["onednn"], description="Paddle's oneDNN kernels.")


class Resources(Section):
    """What the device's jobs ask a cluster for, by the names of Snakemake's Slurm executor."""

    slurm_partition: Text | None = None
    slurm_account: Text | None = None
    gpu: Count | None = Field(None, description="Default: 1 for a CUDA or ROCm target.")
    gpu_model: Text | None = None
    gres: Text | None = Field(None, description="For cards that Slurm does not call GPUs.")
    constraint: Text | None = None
    mem_mb: Count | None = Field(None, description="Default: from the model's size.")
    runtime: Count | None = Field(None, description="Minutes. Default: from the model's size.")
    slurm_extra: Text | None = Field(None, description="More arguments for sbatch.")
    exclusive: Literal["node", "gpu"] = Field("node", description="What a heat has to itself.")

    def site(self) -> tuple[str | None, ...]:
        """What decides the kind of node."""
        return self.slurm_partition, self.constraint, self.gpu_model, self.gres, self.slurm_extra


class Device(Section):
    name: Text
    runtime: Literal["onnxruntime", "openvino", "torch", "paddle"] = "onnxruntime"
    target: Literal["cpu", "cuda", "tensorrt", "migraphx", "xpu"] = "cpu"
    precision: Literal["fp32", "tf32", "fp16", "bf16", "int8"] = "fp32"
    threads: Count = 1
    options: Options = Options()
    tolerance: Positive | None = Field(None, description="The largest rel_error that is `ok`.")
    optional: StrictBool = Field(False, description="Skip it, not fail, where it is absent.")
    resources: Resources = Resources()
    setup: Commands = Field([], description="Shell commands that set variables for its workers.")

    def settings(self) -> DeviceSettings:
        options: dict[str, Any] = self.options.model_dump(include=set(OPTIONS[self.runtime]))
        return DeviceSettings(
            runtime=self.runtime,
            target=self.target,
            precision=self.precision,
            threads=self.threads,
            options=options,
        )

    @property
    def hardware(self) -> str:
        """`cpu`, `cuda`, `migraphx`, `xpu`, or the name of another of OpenVINO's devices."""
        if self.runtime == "openvino" and self.options.device != "CPU":
            return self.options.device
        return HARDWARE_OF_TARGET.get(self.target, self.target)

    @property
    def place(self) -> tuple[object, ...]:
        """Equal for devices that share hardware."""
        return self.hardware, self.options.device_id, self.resources.site()

    @property
    def asks_for_fusion(self) -> bool:
        return self.options.fusion and "fusion" in self.options.model_fields_set

    @property
    def builds_engines(self) -> bool:
        return self.target in ("tensorrt", "migraphx")
