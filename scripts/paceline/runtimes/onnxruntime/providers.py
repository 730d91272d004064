"""Turn a device's settings into ONNX Runtime's providers and their options."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from pathlib import Path

from paceline.plugins.records import Absent, DeviceSettings

NAMES = {
    "cpu": "CPUExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "tensorrt": "TensorrtExecutionProvider",
    "migraphx": "MIGraphXExecutionProvider",
    "webgpu": "WebGpuExecutionProvider",
}
# These targets build engines. Each maps to the prefix of its provider's options.
ENGINE_BUILDERS = {"tensorrt": "trt", "migraphx": "migraphx"}
SWITCHED_PRECISIONS = ("fp16", "bf16", "int8")
TRUE = ("1", "true", "True")
TENSORRT_LIBRARY = "libnvinfer.so.10"


def chain(device: DeviceSettings, engines: Path) -> list[tuple[str, dict[str, str]]]:
    """List the target's provider, then the fallbacks for the nodes that it does not take.

    TensorRT is given no shapes, and takes those of the first run. Explicit ones must cover every
    subgraph's dynamic inputs and no other, or it fails, or builds its engines at each load.
    """
    target, precision = device["target"], device["precision"]
    card = {"device_id": str(device["options"]["device_id"])}
    # TF32 is on unless it is turned off.
    cuda = {**card, "use_tf32": "1" if precision == "tf32" else "0"}
    options = {"cpu": {}, "cuda": cuda, "webgpu": {}}.get(target, card)
    if target == "tensorrt":
        options.update(trt_engine_cache_enable="True", trt_engine_cache_path=str(engines))
    if target == "migraphx":
        options["migraphx_model_cache_dir"] = str(engines)
    if target in ENGINE_BUILDERS and precision in SWITCHED_PRECISIONS:
        # Some releases accept only "True", and not "1".
        options[_switch(target, precision)] = "True"
    providers = [(NAMES[target], {**options, **device["options"]["provider"]})]
    if target == "tensorrt":
        providers.append((NAMES["cuda"], cuda))
    return providers if target == "cpu" else [*providers, (NAMES["cpu"], {})]


def session_entries(device: DeviceSettings) -> dict[str, str]:
    """WebGPU reads its options from the session's entries, and ignores a provider's own."""
    own = device["options"]["provider"] if device["target"] == "webgpu" else {}
    prefixed = {f"ep.webgpuexecutionprovider.{key}": value for key, value in own.items()}
    return {**prefixed, **device["options"]["session"]}


def tensorrt_version() -> int:
    try:
        return int(ctypes.CDLL(TENSORRT_LIBRARY).getInferLibVersion())
    except OSError:
        raise Absent(f"{TENSORRT_LIBRARY} is not on the library path: install TensorRT") from None


def with_timing_cache(device: DeviceSettings, shared: Path) -> DeviceSettings:
    """TensorRT picks each layer's kernel by timing. With one cache, two builds pick the same.

    The provider names the file for the card alone, and another release of TensorRT cannot read it.
    """
    try:
        folder = shared / f"tensorrt-{tensorrt_version()}"
    except Absent:
        # The provider may find its library by another path, or says that it cannot.
        folder = shared / "tensorrt"
    folder.mkdir(parents=True, exist_ok=True)
    cache = {"trt_timing_cache_enable": "True", "trt_timing_cache_path": str(folder)}
    options = {**device["options"], "provider": {**cache, **device["options"]["provider"]}}
    return {**device, "options": options}


def variables(device: DeviceSettings) -> dict[str, str]:
    """Turn TF32 off for fp32 by a variable, since TensorRT's provider has no option for that."""
    is_exact = device["target"] in ("cuda", "tensorrt") and device["precision"] == "fp32"
    return {"NVIDIA_TF32_OVERRIDE": "0"} if is_exact else {}


def precision_in_force(device: DeviceSettings, options: Mapping[str, str]) -> str:
    """Read the precision from the provider's options, or else leave it to the graph."""
    target, asked = device["target"], device["precision"]
    if target in ENGINE_BUILDERS and options:
        switched = [p for p in SWITCHED_PRECISIONS if options.get(_switch(target, p)) in TRUE]
        return switched[-1] if switched else "tf32" if asked == "tf32" else "fp32"
    if target == "cuda" and asked in ("fp32", "tf32") and "use_tf32" in options:
        return "tf32" if options["use_tf32"] in TRUE else "fp32"
    return asked


def _switch(target: str, precision: str) -> str:
    return f"{ENGINE_BUILDERS[target]}_{precision}_enable"
