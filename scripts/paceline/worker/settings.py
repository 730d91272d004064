"""Which devices there are, for the config and for a worker that runs with no host."""

from __future__ import annotations

from typing import Any

# By runtime and target. ONNX Runtime's CPU has no fp16: it would compute in fp32 under that label.
PRECISIONS = {
    ("onnxruntime", "cpu"): ("fp32", "int8"),
    ("onnxruntime", "cuda"): ("fp32", "tf32", "fp16"),
    ("onnxruntime", "tensorrt"): ("fp32", "tf32", "fp16", "bf16", "int8"),
    ("onnxruntime", "migraphx"): ("fp32", "fp16", "bf16"),
    ("openvino", "cpu"): ("fp32", "fp16", "bf16", "int8"),
    ("torch", "cpu"): ("fp32", "fp16", "bf16"),
    ("torch", "cuda"): ("fp32", "tf32", "fp16", "bf16"),
    ("paddle", "cpu"): ("fp32",),
    ("paddle", "xpu"): ("fp32",),
}
# The builds that have these targets. The pins in envs/ are for the CPU.
BUILDS = {
    ("onnxruntime", "cuda"): "onnxruntime-gpu",
    ("onnxruntime", "tensorrt"): "onnxruntime-gpu",
    ("onnxruntime", "migraphx"): "onnxruntime-migraphx",
    ("paddle", "xpu"): "paddlepaddle-xpu",
}
TOLERANCES = {"fp32": 1e-4, "tf32": 2e-2, "fp16": 2e-2, "bf16": 2e-2, "int8": 5e-2}
# Each runtime's options, with their defaults.
OPTIONS: dict[str, dict[str, Any]] = {
    "onnxruntime": {
        "fusion": True,
        "optimization": "all",
        "quantization": "blockwise",
        "session": {},
        "provider": {},
        "device_id": 0,
    },
    "openvino": {"device": "CPU", "properties": {}},
    "torch": {"mode": "eager", "inductor": {}, "device_id": 0},
    "paddle": {"onednn": True, "device_id": 0},
}
