"""ONNX Runtime on the CPU."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
import re
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from ..protocol import Compiled, DeviceSettings, GraphInfo, Identity, Refusal, TransformerHints

PROVIDERS = {"cpu": "CPUExecutionProvider"}
OPTIMIZATION_LEVELS = {
    "none": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
# What onnxruntime.transformers imports, though the runtime's wheel does not require it.
FUSION_PACKAGES = ("onnx", "sympy")


def compile(device: DeviceSettings, graph: GraphInfo, folder: Path) -> Compiled:
    start = time.perf_counter()
    warnings = []
    options = _session_options(device, device["options"]["optimization"])
    options.optimized_model_filepath = str(folder / "model.onnx")
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", "model.onnx.data"
    )
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        source = graph["path"]
        if graph["transformer"] and device["options"]["fusion"]:
            missing = [name for name in FUSION_PACKAGES if not importlib.util.find_spec(name)]
            if missing:
                warnings.append(
                    "compiled without transformer fusion: "
                    f"install {' and '.join(missing)} in the branch's interpreter"
                )
            else:
                source = _fuse(Path(source), graph["transformer"], Path(scratch))
        try:
            _open(device, source, options)
        except Exception as error:
            _explain_too_new(graph, str(error))
            raise
    return Compiled(file="model.onnx", seconds=time.perf_counter() - start, warnings=warnings)


class Session:
    def __init__(self, session: ort.InferenceSession, inputs: dict[str, np.ndarray]) -> None:
        self._session = session
        self._output_names = [output.name for output in session.get_outputs()]
        # Fusion prunes inputs that nothing reads.
        feeds = {wanted.name: inputs[wanted.name] for wanted in session.get_inputs()}
        self.call = functools.partial(session.run, self._output_names, feeds)

    def outputs(self) -> dict[str, np.ndarray]:
        return {name: _flatten(value) for name, value in zip(self._output_names, self.call())}

    def identity(self) -> Identity:
        return Identity(
            runtime_version=ort.__version__,
            runtime_path=os.path.dirname(ort.__file__),
            provider=self._session.get_providers()[0],
            threads=self._session.get_session_options().intra_op_num_threads,
        )

    def end_trace(self) -> str:
        return str(self._session.end_profiling())


def load(
    device: DeviceSettings, model: str, inputs: dict[str, np.ndarray], trace_folder: str | None
) -> Session:
    options = _session_options(device, "none")
    if trace_folder:
        options.enable_profiling = True
        options.profile_file_prefix = os.path.join(trace_folder, f"trace-{os.getpid()}")
    return Session(_open(device, model, options), inputs)


def _session_options(device: DeviceSettings, optimization: str) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.graph_optimization_level = OPTIMIZATION_LEVELS[optimization]
    options.intra_op_num_threads = device["threads"]
    options.inter_op_num_threads = 1
    for key, value in device["options"]["session"].items():
        options.add_session_config_entry(key, value)
    return options


def _open(device: DeviceSettings, model: str, options: ort.SessionOptions) -> ort.InferenceSession:
    ort.disable_telemetry_events()
    session = ort.InferenceSession(model, options, providers=[PROVIDERS[device["target"]]])
    session.disable_fallback()
    return session


def _fuse(graph: Path, hints: TransformerHints, scratch: Path) -> str:
    from unittest import mock

    import onnx
    from onnxruntime.transformers.optimizer import optimize_by_fusion

    # The optimiser copies the model several times, so the weights stay on disk until it is done.
    # It reads those it needs with no folder given, through onnx or from the working directory.
    read_weight = functools.partial(onnx.numpy_helper.to_array, base_dir=str(graph.parent))
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(onnx.numpy_helper, "to_array", read_weight))
        stack.callback(os.chdir, os.getcwd())
        os.chdir(graph.parent)
        model = onnx.load(str(graph), load_external_data=False)
        model = optimize_by_fusion(model, "bert", hints["heads"], hints["hidden_size"]).model
    if all(opset.domain != "com.microsoft" for opset in model.opset_import):
        model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    onnx.load_external_data_for_model(model, str(graph.parent))
    fused = str(scratch / "fused.onnx")
    onnx.save(model, fused, save_as_external_data=True, location="fused.onnx.data")
    return fused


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
