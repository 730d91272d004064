"""Compile and load a module for training."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from paceline.plugins.records import (
    CALL_MARK,
    SCRATCH_VARIABLE,
    Compiled,
    DeviceSettings,
    GraphInfo,
    Refusal,
)
from paceline.plugins.training import DESCRIPTION, Spans, Training
from paceline.runtimes.torch.sessions import OnDevice, inductor_settings
from paceline.runtimes.torch.training.dropout import compile_without_dropout
from paceline.runtimes.torch.training.steps import Trainer, copied, seed
from paceline.support.arrays import load_arrays
from paceline.support.files import link_files

KERNELS = "inductor"
# With these, Inductor draws eager mode's random numbers, and its kernels show in a profile.
CHECKABLE = {"fallback_random": True, "cpp.enable_kernel_profile": True}


def compile(device: DeviceSettings, graph: GraphInfo, folder: Path) -> Compiled:
    """Inductor compiles as it runs, so it is run, and its cache of kernels is the product."""
    start = time.perf_counter()
    link_files(Path(graph["path"]).parent, folder, leave_out="manifest.json")
    if device["options"]["mode"] == "inductor":
        inputs = load_arrays(str(graph["inputs"]))
        session = TrainingSession(device, str(folder / DESCRIPTION), inputs, None)
        feeds = {name: session.put(array) for name, array in inputs.items()}
        session.run(feeds)
        session.prepare(feeds)()
        shutil.copytree(os.environ["TORCHINDUCTOR_CACHE_DIR"], folder / KERNELS)
    return Compiled(file=DESCRIPTION, seconds=time.perf_counter() - start, warnings=[])


class TrainingSession(OnDevice, Training):
    def __init__(
        self,
        device: DeviceSettings,
        model: str,
        inputs: dict[str, np.ndarray],
        trace_folder: str | None,
    ) -> None:
        super().__init__(device, trace_folder)
        self._description, self._precision = Path(model), device["precision"]
        self._is_compiled = device["options"]["mode"] == "inductor"
        if self._precision == "tf32":
            self._precision = "fp32"
        if self._is_compiled:
            scratch = os.environ.get(SCRATCH_VARIABLE)
            # The artifact must not change, and Inductor writes into its cache.
            own = os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp(dir=scratch)
            if (kernels := self._description.with_name(KERNELS)).exists():
                shutil.copytree(kernels, own, dirs_exist_ok=True)
        torch.set_grad_enabled(True)
        trainer = self._trainer = Trainer(self._description, self._place, self._precision)
        if self._is_compiled:
            # It would else go on in eager mode.
            torch._dynamo.config.fail_on_recompile_limit_hit = True
            choices = {"dynamic": False, "options": CHECKABLE | inductor_settings(device)}
            trainer.forward = torch.compile(trainer.module, **choices)
            trainer.checked = torch.compile(
                trainer.module, backend=compile_without_dropout, **choices
            )
        # At this rate the optimiser does all of its arithmetic, and no weight moves.
        self._optimizer = trainer.optimizer(0.0)
        self._buffers, self._loss = trainer.state(trainer.module.named_buffers()), 0.0
        self._start_profiler()

    def put(self, array: np.ndarray) -> Any:
        return torch.from_numpy(array).to(self._place, copy=True)

    def run(self, feeds: dict[str, Any]) -> dict[str, Any]:
        learned = self._trainer.learned(feeds)
        if self._is_compiled and not torch._dynamo.utils.counters["stats"]["unique_graphs"]:
            raise Refusal("torch.compile compiled nothing of the module, so it ran in eager mode")
        return learned

    def prepare(self, feeds: dict[str, Any]) -> Callable[[], object]:
        self._feeds, self._batch = feeds, copied(feeds)
        return self._step

    def rewind(self) -> None:
        if not np.isfinite(float(self._loss)):
            raise Refusal(f"the loss of a timed step is {float(self._loss)}")
        self._trainer.restore(self._buffers)
        for name, tensor in self._batch.items():
            tensor.copy_(self._feeds[name])
        seed()

    def save_reference(self, inputs: dict[str, Any], folder: Path) -> dict[str, Any]:
        from paceline.runtimes.torch.training.reference import save_reference

        batch = {name: torch.from_numpy(array) for name, array in inputs.items()}
        return save_reference(self._description, batch, self._precision, folder)

    def end_trace(self) -> str:
        from paceline.runtimes.torch.training.traces import name_phases

        name_phases(path := super().end_trace())
        return path

    def _step(self) -> Spans:
        spans: Spans = []
        is_traced = bool(self._trace_folder)
        with torch.profiler.record_function(CALL_MARK) if is_traced else contextlib.nullcontext():
            self._loss = self._trainer.step(self._batch, self._optimizer, spans)
        return spans
