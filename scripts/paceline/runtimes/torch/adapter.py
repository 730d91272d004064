"""Compile and load a program with PyTorch. Only a worker imports this."""

from __future__ import annotations

import json
import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from paceline.plugins.records import CALL_MARK, SIGNATURE, Compiled, DeviceSettings, GraphInfo
from paceline.plugins.runtime import Session
from paceline.plugins.training import DESCRIPTION
from paceline.runtimes.torch.sessions import OnDevice, inductor_settings, set_up

PROGRAM = "model.pt2"
# Inductor's kernels show in a profile only with a scope around each, which a user would not ship.
TIMED, PROFILED = "timed", "profiled.pt2"
KERNEL_SCOPES = "cpp.enable_kernel_profile"
DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}


def compile(device: DeviceSettings, graph: GraphInfo, folder: Path) -> Compiled:
    from torch.export.passes import move_to_device_pass

    if Path(graph["path"]).name == DESCRIPTION:
        from paceline.runtimes.torch.training import session

        return session.compile(device, graph, folder)
    start, place = time.perf_counter(), set_up(device)
    program = move_to_device_pass(torch.export.load(graph["path"]), place)
    signature = json.loads(Path(graph["path"]).with_name(SIGNATURE).read_bytes())
    signature["precision"] = _precision_of(program)
    is_eager = device["options"]["mode"] == "eager"
    (file := folder / ("" if is_eager else TIMED) / PROGRAM).parent.mkdir(exist_ok=True)
    file.with_name(SIGNATURE).write_text(json.dumps(signature))
    if is_eager:
        torch.export.save(program, file)
        return Compiled(file=PROGRAM, seconds=time.perf_counter() - start)
    examples, _ = program.example_inputs
    program.example_inputs = (tuple(tensor.to(place) for tensor in examples), {})
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        # Use a throwaway cache: the package has all we keep, and a shared one could mix branches.
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = scratch
        settings = inductor_settings(device)
        _compile_with_inductor(program, file, settings)
        seconds = time.perf_counter() - start
        _compile_with_inductor(program, folder / PROFILED, {**settings, KERNEL_SCOPES: True})
    return Compiled(file=f"{TIMED}/{PROGRAM}", seconds=seconds)


def _precision_of(program: Any) -> str:
    """Name the precision that most of its weights have, or else most of its inputs."""
    tensors = [*program.state_dict.values()] or program.example_inputs[0]
    sizes: Counter[Any] = Counter()
    for tensor in (tensor for tensor in tensors if tensor.is_floating_point()):
        sizes[tensor.dtype] += tensor.numel()
    usual = max(sizes, key=sizes.__getitem__, default=None)
    return next((name for name, dtype in DTYPES.items() if dtype == usual), "fp32")


class TorchSession(OnDevice):
    def __init__(
        self,
        device: DeviceSettings,
        model: str,
        inputs: dict[str, np.ndarray],
        trace_folder: str | None,
    ) -> None:
        super().__init__(device, trace_folder)
        self._signature = json.loads(Path(model).with_name(SIGNATURE).read_bytes())
        if trace_folder and device["options"]["mode"] == "inductor":
            model = str(Path(model).parent.with_name(PROFILED))
        self._precision, self._forward = self._signature["precision"], _open(model, device)
        self._start_profiler()

    def client(self) -> Session:
        """The gradient mode, the thread count, the card and its stream are set for each thread."""
        set_up(self._device)
        if self._is_gpu:
            torch.cuda.set_stream(torch.cuda.Stream(self._place))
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
            # Waiting for the whole card would put concurrent clients in a row.
            torch.cuda.current_stream(self._place).synchronize()
        return outputs


def load(
    device: DeviceSettings, model: str, inputs: dict[str, np.ndarray], trace_folder: str | None
) -> Session:
    if Path(model).name == DESCRIPTION:
        from paceline.runtimes.torch.training.session import TrainingSession

        return TrainingSession(device, model, inputs, trace_folder)
    return TorchSession(device, model, inputs, trace_folder)


def _compile_with_inductor(program: Any, file: Path, settings: dict[str, Any]) -> None:
    from torch import _inductor

    _inductor.aoti_compile_and_package(program, package_path=str(file), inductor_configs=settings)


def _open(model: str, device: DeviceSettings) -> Callable[[list[Any]], Any]:
    if device["options"]["mode"] == "eager":
        # Skip the input checks, which an ordinary eager model does not make.
        module = torch.export.load(model).module(check_guards=False)
        forward = module.forward
        return lambda tensors: forward(*tensors)
    index = device["options"]["device_id"] if device["target"] == "cuda" else -1
    # Bypass torch._inductor, whose loader imports the compiler and probes the CPU with it.
    return torch._C._aoti.AOTIModelPackageLoader(model, "model", True, 1, index).run
