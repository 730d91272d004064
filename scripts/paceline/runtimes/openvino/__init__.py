"""OpenVINO: on the CPU, or on the device that the `device` option names."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import Any

from paceline.plugins import Compiled, DeviceSettings, GraphInfo, Option, Runtime, Session, Target
from paceline.support.paths import ENVS

# For each of these precisions, the CPU needs one of the features.
FEATURES = {
    "bf16": {"avx512_bf16", "amx_bf16", "bf16"},
    "fp16": {"avx512_fp16", "amx_fp16", "asimdhp"},
}


class OpenVino(Runtime):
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

    def compile(self, device: DeviceSettings, graph: GraphInfo, folder: Path) -> Compiled:
        from paceline.runtimes.openvino.adapter import compile

        return compile(device, graph, folder)

    def load(
        self, device: DeviceSettings, model: str, inputs: dict[str, Any], trace_folder: str | None
    ) -> Session:
        from paceline.runtimes.openvino.adapter import load

        return load(device, model, inputs, trace_folder)

    def hardware(self, device: DeviceSettings) -> str:
        return "cpu" if device["options"]["device"] == "CPU" else device["options"]["device"]

    def limits_here(self, cpu_features: Collection[str]) -> tuple[list[str], str]:
        lacking = [name for name, needs in FEATURES.items() if needs.isdisjoint(cpu_features)]
        return lacking, f"it has no {' or '.join(lacking)} instructions" if lacking else ""
