"""Compile and load a program with PyTorch. Only a worker imports this."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from paceline.plugins import cards
from paceline.plugins.records import (
    CALL_MARK,
    SIGNATURE,
    Absent,
    Card,
    Compiled,
    DeviceSettings,
    GraphInfo,
    Identity,
    Refusal,
)
from paceline.plugins.runtime import Session
from paceline.support.errors import nearest

PROGRAM = "model.pt2"
# This release introduced `check_guards`. torch's version compares with text by release number.
OLDEST = "2.9.0.dev0"
DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}


def compile(device: DeviceSettings, graph: GraphInfo, folder: Path) -> Compiled:
    from torch.export.passes import move_to_device_pass

    start, place = time.perf_counter(), _set_up(device)
    shutil.copyfile(Path(graph["path"]).with_name(SIGNATURE), folder / SIGNATURE)
    program = move_to_device_pass(torch.export.load(graph["path"]), place)
    if device["options"]["mode"] == "eager":
        torch.export.save(program, folder / PROGRAM)
    else:
        examples, _ = program.example_inputs
        program.example_inputs = (tuple(tensor.to(place) for tensor in examples), {})
        _compile_with_inductor(program, device, folder)
    return Compiled(file=PROGRAM, seconds=time.perf_counter() - start, warnings=[])


class TorchSession(Session):
    def __init__(
        self,
        device: DeviceSettings,
        model: str,
        inputs: dict[str, np.ndarray],
        trace_folder: str | None,
    ) -> None:
        self._device, self._place, self._trace_folder = device, _set_up(device), trace_folder
        self._signature = json.loads(Path(model).with_name(SIGNATURE).read_bytes())
        self._is_gpu = self._place.type == "cuda"
        self._forward = _open(model, device)
        if trace_folder:
            kinds = torch.profiler.ProfilerActivity
            activities = [kinds.CPU, kinds.CUDA] if self._is_gpu else [kinds.CPU]
            self._profiler = torch.profiler.profile(activities=activities)
            self._profiler.start()

    def client(self) -> Session:
        """The gradient mode, the thread count and the card are set for each thread."""
        _set_up(self._device)
        return self

    def put(self, array: np.ndarray) -> Any:
        dtype = DTYPES.get(self._device["precision"]) if array.dtype.kind == "f" else None
        return torch.from_numpy(array).to(self._place, dtype)

    def get(self, tensor: Any) -> np.ndarray:
        return (tensor.float() if tensor.is_floating_point() else tensor).cpu().numpy()

    def run(self, feeds: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(self._signature["outputs"], self._call(self._in_order(feeds))))

    def prepare(self, feeds: dict[str, Any]) -> Callable[[], object]:
        tensors = self._in_order(feeds)
        return lambda: self._call(tensors)

    def identity(self) -> Identity:
        precision = self._signature["precision"]
        if precision == "fp32" and self._is_gpu and torch.backends.cuda.matmul.allow_tf32:
            precision = "tf32"
        return Identity(
            runtime_version=torch.__version__,
            runtime_path=os.path.dirname(torch.__file__),
            provider=f"{self._device['options']['mode']} {self._place.type}",
            threads=torch.get_num_threads(),
            precision=precision,
            card=self._card() if self._is_gpu else None,
        )

    def device_memory(self) -> int | None:
        if not self._is_gpu:
            return None
        # An Inductor package keeps its weights outside torch's allocator, so the driver is asked.
        held = cards.amd_memory() if torch.version.hip else cards.nvidia_memory(self._card())
        is_eager = self._device["options"]["mode"] == "eager"
        return held or (torch.cuda.max_memory_reserved(self._place) if is_eager else None)

    def end_trace(self) -> str:
        path = os.path.join(str(self._trace_folder), f"trace-{os.getpid()}.json")
        self._profiler.stop()
        self._profiler.export_chrome_trace(path)
        return path

    def _in_order(self, feeds: dict[str, Any]) -> list[Any]:
        return [feeds[name] for name in self._signature["inputs"]]

    def _call(self, tensors: list[Any]) -> Any:
        if not self._trace_folder:
            return self._synchronised(tensors)
        with torch.profiler.record_function(CALL_MARK):
            return self._synchronised(tensors)

    def _synchronised(self, tensors: list[Any]) -> Any:
        outputs = self._forward(tensors)
        if self._is_gpu:
            torch.cuda.synchronize(self._place)
        return outputs

    def _card(self) -> Card:
        if not torch.version.hip:
            return cards.nvidia_card(self._place.index)
        # ROCm wheels carry their own HIP library.
        found = torch.cuda.get_device_properties(self._place)
        return Card(name=found.name, id=str(found.uuid), driver=f"HIP {torch.version.hip}")


load = TorchSession


def _set_up(device: DeviceSettings) -> Any:
    if torch.__version__ < OLDEST:
        raise Refusal(f"torch {torch.__version__} is too old: Paceline needs 2.9 or later")
    torch.set_grad_enabled(False)
    torch.set_num_threads(device["threads"])
    if device["target"] == "cpu":
        return torch.device("cpu")
    index = device["options"]["device_id"]
    if not torch.backends.cuda.is_built():
        raise Absent(
            f"torch {torch.__version__} is built for the CPU alone: "
            "give the branch a CUDA or ROCm build, with `pip` or `python`"
        )
    if index >= torch.cuda.device_count():
        raise Absent(f"torch finds no GPU {index}: check the driver and CUDA_VISIBLE_DEVICES")
    is_tf32 = device["precision"] == "tf32"
    if is_tf32 and (torch.version.hip or torch.cuda.get_device_capability(index) < (8, 0)):
        raise Absent("TF32 needs an NVIDIA GPU from Ampere on: use `precision: fp32`")
    if not torch.version.hip:
        cards.require_nvidia_precision(index, device["precision"])
    # Convolutions would use TF32 by default.
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = is_tf32
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def _compile_with_inductor(program: Any, device: DeviceSettings, folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        # Use a throwaway cache: the package has all we keep, and a shared one could mix branches.
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = scratch
        from torch import _inductor

        known = _inductor.list_options()
        for key in (key for key in device["options"]["inductor"] if key not in known):
            raise Refusal(f"Inductor has no `{key}`; {nearest(key, known)}")
        settings = {"cpp.enable_kernel_profile": True, **device["options"]["inductor"]}
        _inductor.aoti_compile_and_package(
            program, package_path=str(folder / PROGRAM), inductor_configs=settings
        )


def _open(model: str, device: DeviceSettings) -> Callable[[list[Any]], Any]:
    if device["options"]["mode"] == "eager":
        # Skip the input checks, which an ordinary eager model does not make.
        module = torch.export.load(model).module(check_guards=False)
        forward = module.forward
        return lambda tensors: forward(*tensors)
    index = device["options"]["device_id"] if device["target"] == "cuda" else -1
    # Bypass torch._inductor, whose loader imports the compiler and probes the CPU with it.
    return torch._C._aoti.AOTIModelPackageLoader(model, "model", True, 1, index).run
