"""A loaded ONNX Runtime model: how its values go in and come out."""

from __future__ import annotations

import ctypes
import functools
import math
import os
from collections import UserDict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnxruntime as ort

from paceline.plugins import cards
from paceline.plugins.records import Card, DeviceSettings, Identity, Refusal
from paceline.plugins.runtime import Session
from paceline.runtimes.onnxruntime import providers
from paceline.support.arrays import FOREIGN_TYPES, foreign_type, from_bytes, to_bytes

# For each type that NumPy lacks, this maps the runtime's name to ours.
FOREIGN_TENSORS = {f"tensor({name.replace('_', '')})": name for name in FOREIGN_TYPES}


def session_for(session: Any, device: DeviceSettings, card: Card | None) -> Session:
    if card:
        return BoundSession(session, device, card)
    ends = [*session.get_inputs(), *session.get_outputs()]
    is_foreign = any(end.type in FOREIGN_TENSORS for end in ends)
    return (ForeignTypeSession if is_foreign else CpuSession)(session, device, card)


class CpuSession(Session):
    def __init__(
        self, session: ort.InferenceSession, device: DeviceSettings, card: Card | None
    ) -> None:
        self._session, self._device, self._card = session, device, card
        self._outputs = [output.name for output in session.get_outputs()]
        # Fusion prunes inputs that nothing reads.
        self._inputs = [wanted.name for wanted in session.get_inputs()]

    def run(self, feeds: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(self._outputs, self._session.run(self._outputs, self._wanted(feeds))))

    def prepare(self, feeds: dict[str, Any]) -> Callable[[], object]:
        return functools.partial(self._session.run, self._outputs, self._wanted(feeds))

    def identity(self) -> Identity:
        provider = self._session.get_providers()[0]
        in_force = self._session.get_provider_options().get(provider, {})
        return Identity(
            runtime_version=ort.__version__,
            runtime_path=os.path.dirname(ort.__file__),
            provider=provider,
            threads=self._session.get_session_options().intra_op_num_threads,
            precision=providers.precision_in_force(self._device, in_force),
            card=self._card,
        )

    def end_trace(self) -> str:
        return str(self._session.end_profiling())

    def _wanted(self, feeds: dict[str, Any]) -> dict[str, Any]:
        return {name: feeds[name] for name in self._inputs}


class ForeignTypeSession(CpuSession):
    """A session for a graph that takes or gives a type that NumPy lacks, such as bf16."""

    def put(self, array: Any) -> Any:
        if not isinstance(array, np.ndarray) or array.dtype.kind == "U":
            raise Refusal("onnxruntime takes no text or sequence beside a type that NumPy lacks")
        if not (name := foreign_type(array)):
            return ort.OrtValue.ortvalue_from_numpy(array)
        value = ort.OrtValue.ortvalue_from_shape_and_type(array.shape, FOREIGN_TYPES[name][0])
        if content := to_bytes(array):
            ctypes.memmove(value.data_ptr(), content, len(content))
        return value

    def get(self, tensor: Any) -> np.ndarray:
        if not (name := FOREIGN_TENSORS.get(tensor.data_type())):
            return np.array(tensor.numpy())
        size = math.ceil(math.prod(tensor.shape()) * FOREIGN_TYPES[name][1] / 8)
        content = ctypes.string_at(tensor.data_ptr(), size) if size else b""
        return from_bytes(content, name, tensor.shape())

    def run(self, feeds: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(self._outputs, self.prepare(feeds)()))

    def prepare(self, feeds: dict[str, Any]) -> Callable[[], Any]:
        run = self._session.run_with_ort_values
        return functools.partial(run, self._outputs, self._wanted(feeds))


class BoundSession(CpuSession):
    """A session that uses IO binding, so that no copy to or from the card is timed."""

    def get(self, tensor: Any) -> np.ndarray:
        return tensor.numpy()

    def run(self, feeds: dict[str, Any]) -> dict[str, Any]:
        return dict(self.bind(feeds)())

    def bind(self, feeds: dict[str, Any]) -> Callable[[], Mapping[str, Any]]:
        binding = self._bind(feeds)

        def run() -> Mapping[str, Any]:
            self._run_bound(binding)
            return _BoundOutputs(self._outputs, binding)

        return run

    def prepare(self, feeds: dict[str, Any]) -> Callable[[], object]:
        return functools.partial(self._run_bound, self._bind(feeds))

    def device_memory(self) -> int | None:
        assert self._card
        is_amd = self._device["target"] == "migraphx"
        return cards.amd_memory() if is_amd else cards.nvidia_memory(self._card)

    def _bind(self, feeds: dict[str, Any]) -> Any:
        binding = self._session.io_binding()
        for name, value in self._wanted(feeds).items():
            if isinstance(value, np.ndarray):
                binding.bind_cpu_input(name, value)  # It is copied to its node's device now.
            else:
                binding.bind_ortvalue_input(name, value)
        # Older AMD builds call their card "cuda". In builds that know "gpu", "cuda" means NVIDIA.
        is_amd = self._device["target"] == "migraphx"
        kind = "gpu" if is_amd and hasattr(ort.capi._pybind_state.OrtDevice, "gpu") else "cuda"
        for name in self._outputs:
            binding.bind_output(name, kind, self._device["options"]["device_id"])
        binding.synchronize_inputs()
        return binding

    def _run_bound(self, binding: Any) -> None:
        self._session.run_with_iobinding(binding)
        binding.synchronize_outputs()


class _BoundOutputs(UserDict[str, Any]):
    """Outputs that are fetched from the binding on first read, which is after the timed call."""

    def __init__(self, names: list[str], binding: Any) -> None:
        self._names, self._binding = names, binding

    @functools.cached_property
    def data(self) -> dict[str, Any]:  # type: ignore[override]
        return dict(zip(self._names, self._binding.get_outputs()))
