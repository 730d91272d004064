"""ONNX Runtime: on the CPU, and with its CUDA, TensorRT, MIGraphX and WebGPU providers."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from paceline.plugins import DeviceSettings, Option, Session, Target
from paceline.plugins.options import DEVICE_ID
from paceline.plugins.runtime import ON_LAVAPIPE, RuntimeWithAdapter
from paceline.runtimes.onnxruntime.session_keys import session_problems, unknown_keys
from paceline.support.paths import ENVS

GRAPH = "the optimised graph, or a ready one as it was saved"
NVIDIA_BUILD = "onnxruntime-gpu[cuda,cudnn]"
# Earlier releases were built against NumPy 1, and do not say so.
FIRST_FOR_NUMPY_2 = (1, 19)
SCRIPT = """
import onnxruntime as ort

VERSION = f"onnxruntime {{ort.__version__}}"


def load(path):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_{level}
    options.intra_op_num_threads = {threads}
    for key, value in {session!r}.items():
        options.add_session_config_entry(key, value)
    providers = {providers!r}
    if providers[0][0] == "CUDAExecutionProvider" and hasattr(ort, "preload_dlls"):
        ort.preload_dlls()  # CUDA and cuDNN, where they were installed with pip
    session = ort.InferenceSession(path, options, providers=providers)
    assert session.get_providers()[0] == providers[0][0], "the provider did not load"
    names = [output.name for output in session.get_outputs()]
    return lambda feeds: dict(zip(names, session.run(names, feeds)))
"""


class OnnxRuntime(RuntimeWithAdapter):
    name = module = "onnxruntime"
    packages = ENVS / "onnxruntime.txt"
    builds = [
        "onnxruntime(-(gpu|migraphx|rocm|webgpu|openvino|directml|qnn|training|training-cpu))?"
    ]
    targets = {
        # The CPU has no fp16, because it would compute in fp32 under that label.
        "cpu": Target(("fp32", "int8", "int4"), keeps=GRAPH, has_run="x86-64 Linux"),
        "cuda": Target(("fp32", "tf32", "fp16"), build=NVIDIA_BUILD, keeps=GRAPH),
        "tensorrt": Target(
            ("fp32", "tf32", "fp16", "bf16", "int8"), "cuda", "fixed", NVIDIA_BUILD, keeps="engines"
        ),
        "migraphx": Target(
            ("fp32", "fp16", "bf16"),
            shapes="fixed",
            build="onnxruntime-migraphx",
            publisher="AMD",
            keeps="programs",
        ),
        "webgpu": Target(
            ("fp32", "fp16"),
            "vulkan",
            build="onnxruntime-webgpu",
            keeps="the graph",
            has_run=ON_LAVAPIPE,
            default_build="onnxruntime-webgpu==1.27.0",
        ),
    }
    options = {
        "fusion": Option(True, "Run the transformer optimiser. A ready graph must ask for it."),
        "optimization": Option(
            "all", "The level of graph optimisation.", ("none", "basic", "extended", "all")
        ),
        "quantization": Option("blockwise", "The recipe for int8.", ("blockwise", "dynamic")),
        "session": Option({}, "Session config entries. Values are text.", holds_text=True),
        "provider": Option({}, "Options for the target's provider, as text.", holds_text=True),
        "device_id": DEVICE_ID,
    }
    ready_graph_options = {"fusion": False}
    unoptimised_options = {"optimization": "none", "fusion": False}
    decodes = has_profiler = falls_back = True

    def adapter(self) -> ModuleType:
        from paceline.runtimes.onnxruntime import adapter

        return adapter

    def load_shipped(
        self, device: DeviceSettings, model: str, inputs: dict[str, Any], is_fixed: bool
    ) -> Session:
        return self.adapter().load_shipped(device, model, inputs)

    def cores_for_clients(self, device: DeviceSettings, clients: int) -> int | None:
        """Each caller works too, and all share one pool. WebGPU takes one caller at a time."""
        return None if device["target"] == "webgpu" else clients + device["threads"] - 1

    def find_card(self, target: str) -> str:
        from paceline.runtimes.onnxruntime.providers import tensorrt_version

        card = super().find_card(target)
        return f"{card}, TensorRT {tensorrt_version()}" if target == "tensorrt" else card

    def seed(self) -> None:
        import onnxruntime

        onnxruntime.set_seed(0)

    def option_problems(self, device: DeviceSettings) -> Iterable[tuple[str, str]]:
        return (("session", problem) for problem in session_problems(device["options"]["session"]))

    def unused_options(self, device: DeviceSettings) -> dict[str, str]:
        unused, target = {}, device["target"]
        if device["precision"] != "int8":
            unused["quantization"] = "`quantization` is not used: the precision is not int8"
        if target == "cpu":
            unused["provider"] = "`provider` is not used: the CPU provider takes no options"
        if self.targets[target].shapes == "fixed":
            unused["fusion"] = f"`fusion` is not used: {target} takes only plain operators"
        if keys := "`, `".join(unknown_keys(device["options"]["session"])):
            unused["session"] = (
                f"the session key `{keys}` is not a known one, and a runtime ignores those it lacks"
            )
        return unused

    def extra_requirements(self, pins: Sequence[str]) -> Sequence[str]:
        found = (re.match(r"onnxruntime[\w-]*==(\d+)\.(\d+)", pin) for pin in pins)
        is_old = any(
            tuple(map(int, match.groups())) < FIRST_FOR_NUMPY_2 for match in found if match
        )
        return ["numpy<2"] if is_old else []

    def script(self, device: DeviceSettings) -> str:
        from paceline.runtimes.onnxruntime import providers

        if device["target"] in providers.ENGINE_BUILDERS:
            return ""
        level = device["options"]["optimization"]
        return SCRIPT.format(
            level="DISABLE_ALL" if level == "none" else f"ENABLE_{level.upper()}",
            providers=providers.chain(device, Path()),
            threads=device["threads"],
            session=providers.session_entries(device),
        )

    def benchmark_columns(self, device: DeviceSettings, is_fused: bool) -> dict[str, str]:
        optimizer = "by_script" if is_fused else "by_ort"
        return {
            "providers": device["target"],
            "optimizer": "no_opt" if device["options"]["optimization"] == "none" else optimizer,
            "io_binding": str(device["target"] != "cpu"),
        }
