"""Which devices there are, for the config and for a worker that runs with no host."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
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
    ("onnxruntime", "cuda"): "onnxruntime-gpu[cuda,cudnn]",
    ("onnxruntime", "tensorrt"): "onnxruntime-gpu[cuda,cudnn]",
    ("onnxruntime", "migraphx"): "onnxruntime-migraphx",
    ("paddle", "xpu"): "paddlepaddle-xpu",
}
# Their makers publish these on sites of their own, so the bare name would find another build.
PUBLISHERS = {"onnxruntime-migraphx": "AMD", "paddlepaddle-xpu": "Paddle"}
# From the finest. Those after int8 are never a device's, but a ready graph may have them built in.
TOLERANCES = {"fp32": 1e-4, "tf32": 2e-2, "fp16": 2e-2, "bf16": 2e-2}
TOLERANCES |= dict.fromkeys(["int8", "fp8", "int4", "fp4", "int2"], 5e-2)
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


def how_to_get(runtime: str, target: str) -> str:
    build = BUILDS[runtime, target]
    if build in PUBLISHERS:
        return f"give the branch the URL of {PUBLISHERS[build]}'s own {build} wheel, or a `python`"
    return f'give the branch `pip: ["{build}"]`'


def nearest(key: str, known: Iterable[str]) -> str:
    return f"the nearest is `{difflib.get_close_matches(key, list(known), 1, 0)[0]}`"


def is_coarser(precision: str, other: str) -> bool:
    order = list(TOLERANCES)
    return order.index(precision) > order.index(other)
