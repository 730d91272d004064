"""Compile and load a model with OpenVINO. Only a worker imports this."""

from __future__ import annotations

import copy
import itertools
import json
import os
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov
from openvino import opset13 as ops

from paceline.plugins.precisions import is_coarser
from paceline.plugins.records import (
    Absent,
    Card,
    Compiled,
    DeviceSettings,
    GraphInfo,
    Identity,
    Refusal,
)
from paceline.plugins.runtime import Session
from paceline.runtimes.openvino import ELEMENT_TYPES, properties_of
from paceline.support.arrays import foreign_type, from_bytes, load_arrays, to_bytes
from paceline.support.errors import nearest

BLOB = "model.blob"
# This is the first release that can import a model from a tensor.
OLDEST = (2025, 4)
# For each type that NumPy lacks, this maps OpenVINO's name to ours.
FOREIGN_TYPES = {
    "bf16": "bfloat16",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "f8e8m0": "float8_e8m0fnu",
    "f4e2m1": "float4_e2m1fn",
    "i4": "int4",
    "u4": "uint4",
    "u2": "uint2",
}


def compile(device: DeviceSettings, graph: GraphInfo, folder: Path) -> Compiled:
    start, core = time.perf_counter(), _core(device)
    model = _read(core, graph["path"], load_arrays(graph["inputs"]) if graph["inputs"] else None)
    converts = device["precision"] == "int8" and is_coarser("int8", graph["precision"])
    if converts and not _quantize_weights(model) and not graph.get("is_piece"):
        raise Refusal("most of this graph would stay fp32: bring a graph that NNCF has quantised")
    name = device["options"]["device"]
    try:
        compiled = core.compile_model(model, name, properties_of(device))
    except RuntimeError as error:
        # This list omits some valid properties, so a key is blamed only after it is refused.
        known = core.get_property(name, "SUPPORTED_PROPERTIES")
        for key in (
            k for k in device["options"]["properties"] if k not in known and k in str(error)
        ):
            raise Refusal(f"OpenVINO has no property `{key}`; {nearest(key, known)}") from None
        raise
    (folder / BLOB).write_bytes(compiled.export_model().getbuffer())
    shipped = BLOB if converts else graph["path"]
    return Compiled(file=BLOB, seconds=time.perf_counter() - start, warnings=[], shipped=shipped)


class OpenVinoSession(Session):
    def __init__(
        self,
        device: DeviceSettings,
        model: str,
        inputs: dict[str, np.ndarray],
        trace_folder: str | None,
        is_fixed: bool = False,
    ) -> None:
        self._device, self._core, self._trace_folder = device, _core(device), trace_folder
        self._name = device["options"]["device"]
        properties = {**properties_of(device), "PERF_COUNT": bool(trace_folder)}
        if Path(model).name == BLOB:
            # It is kept alive, since the model's weights are in it.
            self._blob = ov.Tensor(np.fromfile(model, np.uint8), shared_memory=True)
            self._model = self._core.import_model(self._blob, self._name, properties)
        else:
            graph = _read(self._core, model, inputs if is_fixed else None)
            self._model = self._core.compile_model(graph, self._name, properties)
        self._inputs = _names(self._model.inputs, inputs)
        self._outputs = [_output_name(port) for port in self._model.outputs]
        self._requests = self._new_requests()
        self._counters: list[dict[str, Any]] = []
        self._totals: dict[str, float] = {}

    def client(self) -> Session:
        other = copy.copy(self)
        other._requests = self._new_requests()
        return other

    def put(self, array: np.ndarray) -> Any:
        if not isinstance(array, np.ndarray):
            raise Refusal("OpenVINO takes only tensors as inputs")
        if not (name := foreign_type(array)):
            return ov.Tensor(array, shared_memory=False)
        element = next(theirs for theirs, ours in FOREIGN_TYPES.items() if ours == name)
        tensor = ov.Tensor(getattr(ov.Type, element), list(array.shape))
        tensor.data.reshape(-1).view(np.uint8)[:] = np.frombuffer(to_bytes(array), np.uint8)
        return tensor

    def get(self, tensor: Any) -> np.ndarray:
        if name := FOREIGN_TYPES.get(tensor.element_type.get_type_name()):
            return from_bytes(tensor.data.tobytes(), name, list(tensor.shape))
        return np.array(tensor.data)

    def keep(self, tensor: Any) -> Any:
        return self.put(tensor.data)

    def run(self, feeds: dict[str, Any]) -> dict[str, Any]:
        request = self._fed(feeds)
        self._infer(request)
        return dict(zip(self._outputs, request.output_tensors))

    def prepare(self, feeds: dict[str, Any]) -> Callable[[], object]:
        request = self._fed(feeds)
        return lambda: self._infer(request)

    def identity(self) -> Identity:
        is_cpu, asked = self._name == "CPU", self._device["precision"]
        element = self._model.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        precisions = [name for name, kind in ELEMENT_TYPES.items() if kind == element]
        threads = self._model.get_property("INFERENCE_NUM_THREADS") if is_cpu else None
        return Identity(
            runtime_version=ov.__version__.partition("-")[0],
            runtime_path=os.path.dirname(ov.__file__),
            provider=self._name,
            threads=self._device["threads"] if threads is None else threads,
            precision=asked if asked in precisions else [*precisions, element][0],
            card=None if is_cpu else self._card(),
        )

    def end_trace(self) -> str:
        """Write the counters in the layout of benchmark_app's detailed report."""
        path = Path(str(self._trace_folder), f"trace-{os.getpid()}.json")
        path.write_text(json.dumps({"detailed_performance": self._counters}))
        return str(path)

    def _new_requests(self) -> Iterator[Any]:
        """Two requests alternate: each overwrites its outputs, which the next decode step reads."""
        return itertools.cycle([self._model.create_infer_request() for _ in range(2)])

    def _fed(self, feeds: dict[str, Any]) -> Any:
        request = next(self._requests)
        request.set_input_tensors({index: feeds[name] for index, name in enumerate(self._inputs)})
        return request

    def _infer(self, request: Any) -> None:
        request.infer(share_outputs=True, decode_strings=False)
        if self._trace_folder:
            self._count(request)

    def _count(self, request: Any) -> None:
        runs, nodes = len(self._counters) + 1, []
        for info in request.profiling_info:
            if info.status == info.status.EXECUTED:
                ms = info.real_time.total_seconds() * 1000
                if self._name == "CPU":
                    # CPU counters are means of all runs so far, even the slow first. Undo that.
                    before = self._totals.get(info.node_name, 0.0)
                    self._totals[info.node_name] = max(before, ms * runs)
                    ms = self._totals[info.node_name] - before
                nodes.append({"name": info.node_name, "node_type": info.node_type, "real_time": ms})
        self._counters.append({"nodes": nodes})

    def _card(self) -> Card:
        known = self._core.get_property(self._name, "SUPPORTED_PROPERTIES")
        name, identifier, driver = (
            str(self._core.get_property(self._name, key)) if key in known else ""
            for key in ("FULL_DEVICE_NAME", "DEVICE_UUID", f"{self._name[:3]}_DRIVER_VERSION")
        )
        return Card(name=name, id=identifier, driver=driver)


load = OpenVinoSession


def _core(device: DeviceSettings) -> Any:
    if tuple(map(int, re.findall(r"\d+", ov.__version__)[:2])) < OLDEST:
        raise Refusal(f"OpenVINO {ov.__version__} is too old: Paceline needs 2025.4 or later")
    core, name = ov.Core(), device["options"]["device"]
    # AUTO and HETERO are not listed, so they are refused: they would pick a device silently.
    if name != "CPU" and not {name, f"{name}.0"} & set(core.available_devices):
        raise Absent(
            f"OpenVINO finds no `{name}`, only {', '.join(core.available_devices)}: "
            "install its driver, or choose one of those"
        )
    if device["precision"].upper() not in core.get_property(name, "OPTIMIZATION_CAPABILITIES"):
        raise Absent(f"this {name} has no {device['precision']} arithmetic: use `precision: fp32`")
    return core


def _read(core: Any, path: str, arrays: dict[str, np.ndarray] | None) -> Any:
    """Read a graph, and fix its sizes to those of the arrays, if there are any."""
    model = core.read_model(path)
    if arrays is not None:
        named = zip(model.inputs, _names(model.inputs, arrays))
        model.reshape({port: list(arrays[name].shape) for port, name in named})
    return model


def _quantize_weights(model: Any) -> bool:
    """Quantise weights to 8 bits, scaled per column, and say whether that was most of them.

    OpenVINO then does the activations, by group.
    """
    quantized = others = 0
    for node in model.get_ordered_ops():
        if node.get_type_name() not in ("MatMul", "Convolution"):
            continue
        source = node.input_value(1).get_node()
        if source.get_type_name() != "Constant":
            continue
        weights = source.data
        if node.get_type_name() != "MatMul" or weights.ndim != 2:
            others += weights.size
            continue
        axis = 1 if node.get_attributes()["transpose_b"] else 0
        scale = np.maximum(np.abs(weights).max(axis=axis, keepdims=True), 1e-12) / 127
        levels = ops.constant((np.round(weights / scale) + 128).astype(np.uint8))
        zero = ops.convert(ops.constant(np.full(scale.shape, 128, np.uint8)), weights.dtype)
        centered = ops.subtract(ops.convert(levels, weights.dtype), zero)
        node.input(1).replace_source_output(ops.multiply(centered, ops.constant(scale)).output(0))
        quantized += weights.size
    return quantized > others


def _names(ports: list[Any], arrays: dict[str, np.ndarray]) -> list[str]:
    """Pick the ports' names that `arrays` uses. A dropped node adds names, or replaces one."""
    found = [next((name for name in port.names if name in arrays), "") for port in ports]
    spare = [name for name in arrays if name not in found]
    if "" in found and not found.count("") == len(spare) == 1:
        raise Refusal(f"OpenVINO has renamed some of the inputs {', '.join(spare)}")
    return [name or spare[0] for name in found]


def _output_name(port: Any) -> str:
    """Return the output's name in the ONNX graph, which OpenVINO gives to the result node."""
    name = port.get_node().get_friendly_name().removesuffix("/sink_port_0")
    return name if name in port.names else port.any_name
