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

from paceline.plugins.records import Card, DeviceSettings, Identity, Refusal
from paceline.plugins.runtime import Session
from paceline.runtimes.onnxruntime import providers
from paceline.support.arrays import FOREIGN_TYPES, foreign_type, from_bytes, to_bytes

# For each type that NumPy lacks, this maps the runtime's name to ours.
FOREIGN_TENSORS = {f"tensor({name.replace('_', '')})": name for name in FOREIGN_TYPES}
# This is protobuf: a model whose one node negates the one number `a`.
NEGATION = bytes.fromhex(
    "0808 3a32 0a0b0a016112016222034e6567 120167"
    "5a0f0a0161120a0a08080112040a020801 620f0a0162120a0a08080112040a020801 4202100d"
)


def session_for(session: Any, device: DeviceSettings, card: Card | None) -> Session:
    if card:
        is_webgpu = device["target"] == "webgpu"
        return (WebGpuSession if is_webgpu else BoundSession)(session, device, card)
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

    def __init__(
        self, session: ort.InferenceSession, device: DeviceSettings, card: Card | None
    ) -> None:
        super().__init__(session, device, card)
        self._halves = {i.name for i in session.get_inputs() if i.type == "tensor(float16)"}
        # Older AMD builds call their card "cuda". In builds that know "gpu", "cuda" means NVIDIA.
        is_amd = device["target"] == "migraphx" and hasattr(ort.capi._pybind_state.OrtDevice, "gpu")
        self._place = "gpu" if is_amd else "cuda", device["options"]["device_id"]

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

    def _bind(self, feeds: dict[str, Any]) -> Any:
        binding = self._session.io_binding()
        for name, value in self._wanted(feeds).items():
            if isinstance(value, np.ndarray):
                # A decoder's cache is in the graph's precision. It is copied to the card now.
                given = value.astype(np.float16) if name in self._halves else value
                binding.bind_cpu_input(name, given)
            else:
                binding.bind_ortvalue_input(name, value)
        for name in self._outputs:
            binding.bind_output(name, *self._place)
        self._await_inputs(binding)
        return binding

    def _await_inputs(self, binding: Any) -> None:
        binding.synchronize_inputs()

    def _run_bound(self, binding: Any) -> None:
        self._session.run_with_iobinding(binding)
        # On CUDA a run ends by waiting for its own stream. This would wait for other callers' too.
        if self._device["target"] == "migraphx":
            binding.synchronize_outputs()


class WebGpuSession(BoundSession):
    """Here the calls to synchronise do nothing, and only a copy to the host waits.

    All sessions share one queue, so the answer of a tiny graph comes after all that went before.
    """

    def __init__(
        self, session: ort.InferenceSession, device: DeviceSettings, card: Card | None
    ) -> None:
        super().__init__(session, device, card)
        self._place, options = ("webgpu", 0), ort.SessionOptions()
        options.intra_op_num_threads = 1
        last = ort.InferenceSession(NEGATION, options, providers=[providers.NAMES["webgpu"]])
        self._wait = functools.partial(last.run, None, {"a": np.zeros(1, np.float32)})

    def _await_inputs(self, binding: Any) -> None:
        self._wait()

    def _run_bound(self, binding: Any) -> None:
        self._session.run_with_iobinding(binding)
        self._wait()


class _BoundOutputs(UserDict[str, Any]):
    """Outputs that are fetched from the binding on first read, which is after the timed call."""

    def __init__(self, names: list[str], binding: Any) -> None:
        self._names, self._binding = names, binding

    @functools.cached_property
    def data(self) -> dict[str, Any]:  # type: ignore[override]
        return dict(zip(self._names, self._binding.get_outputs()))
