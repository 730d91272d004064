"""OpenVINO: on the CPU, or on the device that the `device` option names."""

from __future__ import annotations

from collections.abc import Collection
from types import ModuleType
from typing import Any

from paceline.plugins import DeviceSettings, Option, Session, Target
from paceline.plugins.runtime import RuntimeWithAdapter
from paceline.support.paths import ENVS

# For each of these precisions, the CPU needs one of the features.
FEATURES = {
    "bf16": {"avx512_bf16", "amx_bf16", "bf16"},
    "fp16": {"avx512_fp16", "amx_fp16", "asimdhp"},
}
# The type is always set, or OpenVINO would use bf16 wherever the CPU has it.
ELEMENT_TYPES = {"fp32": "f32", "bf16": "bf16", "fp16": "f16", "int8": "f32"}
ACTIVATION_GROUP = 32
SCRIPT = """
sys.modules["openvino.tools.ovc"] = None  # It would send telemetry.
import openvino as ov

VERSION = f"openvino {{ov.__version__}}"


def load(path):
    properties = {properties!r}
    compiled = ov.Core().compile_model(path, {device!r}, properties)
    return lambda feeds: {{n: v for port, v in compiled(feeds).items() for n in port.names}}
"""


class OpenVino(RuntimeWithAdapter):
    name = module = "openvino"
    packages = ENVS / "openvino.txt"
    builds = ["openvino(-nightly)?"]
    # Importing openvino imports its converter, which reports to Intel. The runtime needs neither.
    blocked_modules = ["openvino.tools.ovc", "openvino_telemetry"]
    targets = {
        "cpu": Target(
            ("fp32", "fp16", "bf16", "int8"),
            shapes="fixed if possible",
            keeps="the exported model",
            has_run="x86-64 Linux, but not fp16 or another `device`",
        )
    }
    options = {
        "device": Option("CPU", "OpenVINO's name for the device, such as GPU.1."),
        "properties": Option({}, "Compile properties, which are laid over ours."),
    }
    decodes = has_profiler = counts_device_time = True

    def adapter(self) -> ModuleType:
        from paceline.runtimes.openvino import adapter

        return adapter

    def load_shipped(
        self, device: DeviceSettings, model: str, inputs: dict[str, Any], is_fixed: bool
    ) -> Session:
        return self.adapter().load(device, model, inputs, None, is_fixed)

    def cores_for_clients(self, device: DeviceSettings, clients: int) -> int:
        """Its threads are a total, which its streams divide among the callers."""
        return max(clients, device["threads"])

    def script(self, device: DeviceSettings) -> str:
        return SCRIPT.format(properties=properties_of(device), device=device["options"]["device"])

    def hardware(self, device: DeviceSettings) -> str:
        return "cpu" if device["options"]["device"] == "CPU" else device["options"]["device"]

    def limits_here(self, cpu_features: Collection[str]) -> tuple[list[str], str]:
        lacking = [name for name, needs in FEATURES.items() if needs.isdisjoint(cpu_features)]
        return lacking, f"it has no {' or '.join(lacking)} instructions" if lacking else ""


def properties_of(device: DeviceSettings) -> dict[str, Any]:
    properties: dict[str, Any] = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": ELEMENT_TYPES[device["precision"]],
    }
    if device["options"]["device"] == "CPU":
        properties.update(
            INFERENCE_NUM_THREADS=device["threads"],
            NUM_STREAMS="1",
            ENABLE_HYPER_THREADING=True,  # or it would quietly take fewer threads
            ENABLE_CPU_PINNING=False,  # the heat pins both sides alike
            DYNAMIC_QUANTIZATION_GROUP_SIZE=str(ACTIVATION_GROUP * (device["precision"] == "int8")),
        )
    return {**properties, **device["options"]["properties"]}
