"""ONNX Runtime: on the CPU, and with its CUDA, TensorRT and MIGraphX providers."""

from __future__ import annotations

import functools
import json
import os
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from ... import cards
from ...arrays import load_arrays
from ...protocol import Absent, Card, Compiled, DeviceSettings, GraphInfo, Identity, Refusal
from ...settings import BUILDS
from .. import Session
from . import providers, rewrites

OPTIMIZATION_LEVELS = {
    "none": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
MODEL = "model.onnx"
ENGINES = "engines"


def compile(device: DeviceSettings, graph: GraphInfo, folder: Path) -> Compiled:
    start = time.perf_counter()
    _require(device)
    builds_engines = device["target"] in providers.ENGINE_BUILDERS
    # A graph that holds an engine's nodes cannot be saved, and engines take only plain operators.
    saver: DeviceSettings = {**device, "target": "cpu"} if builds_engines else device
    level = device["options"]["optimization"]
    options = _session_options(device, "basic" if builds_engines and level != "none" else level)
    options.optimized_model_filepath = str(folder / MODEL)
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", f"{MODEL}.data"
    )
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        source, warnings = rewrites.rewrite(device, graph, Path(scratch))
        try:
            _open(saver, source, options, {}, is_saving=True)
        except Exception as error:
            _explain_too_new(graph, str(error))
            raise
        if builds_engines:
            (folder / ENGINES).mkdir()
            _build_engines(device, folder, load_arrays(str(graph["inputs"])), scratch)
    return Compiled(file=MODEL, seconds=time.perf_counter() - start, warnings=warnings)


class CpuSession(Session):
    def __init__(
        self, session: ort.InferenceSession, device: DeviceSettings, card: Card | None
    ) -> None:
        self._session, self._device, self._card = session, device, card
        self._outputs = [output.name for output in session.get_outputs()]
        # Fusion prunes inputs that nothing reads.
        self._inputs = [wanted.name for wanted in session.get_inputs()]

    def put(self, array: np.ndarray) -> Any:
        return array

    def get(self, tensor: Any) -> np.ndarray:
        return _flatten(tensor)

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


class BoundSession(CpuSession):
    """With IO binding, so that no copy to or from the card is timed."""

    def get(self, tensor: Any) -> np.ndarray:
        return tensor.numpy()

    def run(self, feeds: dict[str, Any]) -> dict[str, Any]:
        binding = self._bind(feeds)
        self._run_bound(binding)
        return dict(zip(self._outputs, binding.get_outputs()))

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
        for name in self._outputs:
            # AMD's builds call their card "cuda" too.
            binding.bind_output(name, "cuda", self._device["options"]["device_id"])
        binding.synchronize_inputs()
        return binding

    def _run_bound(self, binding: Any) -> None:
        self._session.run_with_iobinding(binding)
        binding.synchronize_outputs()


def load(
    device: DeviceSettings, model: str, inputs: dict[str, np.ndarray], trace_folder: str | None
) -> Session:
    card = _require(device)
    options = _session_options(device, "none")
    if trace_folder:
        options.enable_profiling = True
        options.profile_file_prefix = os.path.join(trace_folder, f"trace-{os.getpid()}")
    session = _open(device, model, options, inputs)
    return (BoundSession if card else CpuSession)(session, device, card)


def _require(device: DeviceSettings) -> Card | None:
    target, index = device["target"], device["options"]["device_id"]
    if target == "cpu":
        return None
    card = cards.amd_card(index) if target == "migraphx" else cards.nvidia_card(index)
    if providers.NAMES[target] not in ort.get_available_providers():
        raise Absent(
            f"this build of onnxruntime has no {providers.NAMES[target]}: "
            f"give the branch `pip: [{BUILDS['onnxruntime', target]}]`"
        )
    if target != "migraphx" and hasattr(ort, "preload_dlls"):
        ort.preload_dlls()  # CUDA and cuDNN, where they were installed with pip
    os.environ.update(providers.variables(device))
    return card


def _session_options(device: DeviceSettings, optimization: str) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.graph_optimization_level = OPTIMIZATION_LEVELS[optimization]
    options.intra_op_num_threads = device["threads"]
    options.inter_op_num_threads = 1
    for key, value in device["options"]["session"].items():
        options.add_session_config_entry(key, value)
    return options


def _open(
    device: DeviceSettings,
    model: str,
    options: ort.SessionOptions,
    inputs: dict[str, np.ndarray],
    is_saving: bool = False,
) -> ort.InferenceSession:
    ort.disable_telemetry_events()
    shapes = {name: array.shape for name, array in inputs.items()}
    asked = providers.chain(device, Path(model).absolute().with_name(ENGINES), shapes)
    if is_saving and device["target"] == "cpu":
        asked = [(providers.NAMES["cpu"], {})]
    session = ort.InferenceSession(model, options, providers=asked, enable_fallback=0)
    session.disable_fallback()
    # A provider whose libraries do not load is dropped with only a warning.
    if session.get_providers()[0] != asked[0][0]:
        raise Absent(
            f"{asked[0][0]} did not load: the log names the library that it lacks; "
            "put that on LD_LIBRARY_PATH, or load it with `setup`"
        )
    return session


def _build_engines(
    device: DeviceSettings, folder: Path, inputs: dict[str, np.ndarray], scratch: str
) -> None:
    """They are built in the first run. Its trace shows whether the provider took any node."""
    session = load(device, str(folder / MODEL), inputs, scratch)
    session.run(inputs)
    events = json.loads(Path(session.end_trace()).read_bytes())
    provider = providers.NAMES[device["target"]]
    if not any(event.get("args", {}).get("provider") == provider for event in events):
        raise Refusal(f"{provider} took no node of this graph")


def _explain_too_new(graph: GraphInfo, message: str) -> None:
    newest_ir = re.search(r"max supported IR version: (\d+)", message)
    newest_opset = re.search(r"domain ai\.onnx is till opset (\d+)", message)
    limit = (newest_ir and f"IR {newest_ir[1]}") or (newest_opset and f"opset {newest_opset[1]}")
    if limit:
        raise Refusal(
            f"the graph needs opset {graph['opset']} and IR {graph['ir_version']}, but onnxruntime "
            f"{ort.__version__} reads up to {limit}: give this branch an older opset or graph"
        )


def _flatten(value: Any) -> np.ndarray:
    """Sequence and map outputs become one vector, so that they can be compared."""
    if isinstance(value, dict):
        return np.array([value[key] for key in sorted(value)])
    if isinstance(value, list):
        return np.concatenate([_flatten(item).ravel() for item in value] or [np.empty(0)])
    array = np.asarray(value)
    return array.astype(str) if array.dtype == object else array
