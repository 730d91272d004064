"""What inference and training share: the device, its identity and the profiler."""

from __future__ import annotations

import os
from typing import Any

import torch

from paceline.plugins import cards
from paceline.plugins.records import Absent, Card, DeviceSettings, Identity, Refusal
from paceline.plugins.runtime import Session
from paceline.support.errors import nearest

# This release introduced `check_guards`. torch's version compares with text by release number.
OLDEST = "2.9.0.dev0"


class OnDevice(Session):
    _precision: str

    def __init__(self, device: DeviceSettings, trace_folder: str | None) -> None:
        self._device, self._place, self._trace_folder = device, set_up(device), trace_folder
        self._is_gpu = self._place.type == "cuda"

    def identity(self) -> Identity:
        precision = self._precision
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
        """An Inductor package keeps its weights outside torch's allocator."""
        is_eager = self._device["options"]["mode"] == "eager"
        return torch.cuda.memory_reserved(self._place) if self._is_gpu and is_eager else None

    def end_trace(self) -> str:
        path = os.path.join(str(self._trace_folder), f"trace-{os.getpid()}.json")
        self._profiler.stop()
        self._profiler.export_chrome_trace(path)
        return path

    def _start_profiler(self) -> None:
        if self._trace_folder:
            kinds = torch.profiler.ProfilerActivity
            activities = [kinds.CPU, kinds.CUDA] if self._is_gpu else [kinds.CPU]
            self._profiler = torch.profiler.profile(activities=activities)
            self._profiler.start()

    def _card(self) -> Card:
        if not torch.version.hip:
            return cards.nvidia_card(self._place.index)
        # ROCm wheels carry their own HIP library.
        found = torch.cuda.get_device_properties(self._place)
        return Card(name=found.name, id=str(found.uuid), driver=f"HIP {torch.version.hip}")


def set_up(device: DeviceSettings) -> Any:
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


def inductor_settings(device: DeviceSettings) -> dict[str, Any]:
    from torch import _inductor

    known = _inductor.list_options()
    for key in (key for key in device["options"]["inductor"] if key not in known):
        raise Refusal(f"Inductor has no `{key}`; {nearest(key, known)}")
    return dict(device["options"]["inductor"])
