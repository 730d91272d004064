"""The properties that OpenVINO compiles with."""

from __future__ import annotations

from typing import Any

from paceline.plugins.records import DeviceSettings

# The type is always set, or OpenVINO would use bf16 wherever the CPU has it.
ELEMENT_TYPES = {"fp32": "f32", "bf16": "bf16", "fp16": "f16", "int8": "f32"}
ACTIVATION_GROUP = 32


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
