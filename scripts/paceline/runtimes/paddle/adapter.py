"""Convert and load a model with Paddle. Only a worker imports this."""

from __future__ import annotations

import contextlib
import io
import json
import os
import re
import shutil
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle import inference, profiler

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
from paceline.runtimes.paddle import Paddle

OPSETS = range(7, 16)
PROGRAM, WEIGHTS = "model.json", "model.pdiparams"
XPU_L3_BYTES = 16 << 20
# Without these variables, matrix products run in TF32 or int16. Despite its name, the second also
# chooses fp32, and older releases know only that one.
XPU_FP32_VARIABLES = {"XPU_PADDLE_FC_FLOAT": "1", "XPU_PADDLE_FC_LOCAL_INT16": "1"}


def compile(device: DeviceSettings, graph: GraphInfo, folder: Path) -> Compiled:
    import onnx

    start = time.perf_counter()
    _require(device)
    if graph["opset"] not in OPSETS:
        raise Refusal(
            f"x2paddle takes opsets {OPSETS[0]} to {OPSETS[-1]}, and the graph has "
            f"{graph['opset']}: lower the model's `opset`, or remove it"
        )
    model = onnx.load(graph["path"])
    _drop_default_dilations(model.graph)
    _copy_shared_weights(model.graph)
    signature = {"outputs": [output.name for output in model.graph.output]}
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        onnx.save(model, f"{scratch}/model.onnx")
        _convert(model.graph, Path(scratch))
        for name in (PROGRAM, WEIGHTS):
            if (made := Path(scratch, "inference_model", name)).exists():
                shutil.move(made, folder)
    (folder / SIGNATURE).write_text(json.dumps(signature))
    return Compiled(file=PROGRAM, seconds=time.perf_counter() - start, warnings=[])


class PaddleSession(Session):
    def __init__(
        self,
        device: DeviceSettings,
        model: str,
        inputs: dict[str, np.ndarray],
        trace_folder: str | None,
    ) -> None:
        _require(device)
        self._index, self._is_xpu = device["options"]["device_id"], device["target"] == "xpu"
        config = configure(inference.Config(model, str(Path(model).with_name(WEIGHTS))), device)
        self._threads, self._trace_folder = config.cpu_math_library_num_threads(), trace_folder
        self._predictor = inference.create_predictor(config)
        self._outputs = json.loads(Path(model).with_name(SIGNATURE).read_bytes())["outputs"]
        if trace_folder:
            kinds = profiler.ProfilerTarget
            targets = [kinds.CPU, kinds.XPU] if self._is_xpu else [kinds.CPU]
            self._profiler = profiler.Profiler(targets=targets, on_trace_ready=lambda _: None)
            self._profiler.start()

    def get(self, tensor: Any) -> np.ndarray:
        return tensor.copy_to_cpu()

    def run(self, feeds: dict[str, Any]) -> dict[str, Any]:
        self.prepare(feeds)()
        handles = map(self._predictor.get_output_handle, self._predictor.get_output_names())
        return dict(zip(self._outputs, handles))

    def prepare(self, feeds: dict[str, Any]) -> Callable[[], object]:
        renamed = {"x2paddle_" + re.sub(r"[ .*?\\/:;-]", "_", n): a for n, a in feeds.items()}
        for name in self._predictor.get_input_names():
            self._predictor.get_input_handle(name).copy_from_cpu(renamed[name])
        return self._traced if self._trace_folder else self._synchronised

    def identity(self) -> Identity:
        card = None
        if self._is_xpu:
            core = paddle.base.core
            name = str(core.get_xpu_device_version(self._index)).rpartition(".")[2]
            card = Card(
                name=f"Kunlunxin {name}", id=str(self._index), driver=paddle.version.xpu_xre()
            )
        return Identity(
            runtime_version=paddle.__version__,
            runtime_path=os.path.dirname(paddle.__file__),
            provider="xpu" if self._is_xpu else "cpu",
            threads=self._threads,
            precision="fp32",
            card=card,
        )

    def device_memory(self) -> int | None:
        return paddle.device.xpu.max_memory_reserved(self._index) if self._is_xpu else None

    def end_trace(self) -> str:
        path = os.path.join(str(self._trace_folder), f"trace-{os.getpid()}.json")
        self._profiler.stop()
        self._profiler.export(path)
        return path

    def _traced(self) -> None:
        with profiler.RecordEvent(CALL_MARK):
            self._synchronised()

    def _synchronised(self) -> None:
        self._predictor.run()
        if self._is_xpu:
            paddle.device.synchronize(f"xpu:{self._index}")


load = PaddleSession


def configure(config: Any, device: DeviceSettings) -> Any:
    config.disable_glog_info()
    config.set_cpu_math_library_num_threads(device["threads"])
    if device["target"] == "xpu":
        # Without "int31", encoders run in int16. It is positional, as its name varies by release.
        config.enable_xpu(XPU_L3_BYTES, False, False, "", "int31")
        os.environ.update(XPU_FP32_VARIABLES)
        config.set_xpu_device_id(device["options"]["device_id"])
    elif device["options"]["onednn"]:
        config.enable_mkldnn()
    else:
        config.disable_mkldnn()
    return config


def _require(device: DeviceSettings) -> None:
    if device["target"] != "xpu":
        return
    if not paddle.is_compiled_with_xpu():
        raise Absent(f"this build of Paddle has no XPU: {Paddle.targets['xpu'].how_to_get}")
    if (index := device["options"]["device_id"]) >= paddle.device.xpu.device_count():
        raise Absent(f"Paddle finds no XPU {index}: check the driver and XPU_VISIBLE_DEVICES")


def _drop_default_dilations(graph: Any) -> None:
    """Remove MaxPool dilations of 1, since x2paddle refuses the attribute even then."""
    for node in (node for node in graph.node if node.op_type == "MaxPool"):
        for attribute in list(node.attribute):
            if attribute.name == "dilations" and set(attribute.ints) == {1}:
                node.attribute.remove(attribute)


def _copy_shared_weights(graph: Any) -> None:
    """Copy weights that exporters share through Identity nodes, which x2paddle's Conv rejects."""
    weights = {weight.name: weight for weight in graph.initializer}
    for node in list(graph.node):
        if node.op_type == "Identity" and node.input[0] in weights:
            copy = graph.initializer.add()
            copy.CopyFrom(weights[node.input[0]])
            copy.name = node.output[0]
            graph.node.remove(node)


def _convert(graph: Any, scratch: Path) -> None:
    from x2paddle.convert import onnx2paddle

    printed, failure = io.StringIO(), "it gave no reason"
    try:
        with contextlib.redirect_stdout(printed):
            # Without `disable_feedback`, x2paddle reports each conversion to Baidu.
            onnx2paddle(str(scratch / "model.onnx"), str(scratch), disable_feedback=True)
    except Exception as error:
        traceback.print_exc()
        failure = _blame_node(graph, error)
    print(printed.getvalue())
    if unsupported := re.findall(r"^=+ (\w+) =+$", printed.getvalue(), re.MULTILINE):
        raise Refusal(f"x2paddle has no operator {', '.join(sorted(unsupported))}")
    # x2paddle can fail without raising.
    if not (scratch / "inference_model" / PROGRAM).exists():
        raise Refusal(f"x2paddle cannot convert the graph: {failure}")


def _blame_node(graph: Any, error: Exception) -> str:
    """Find the failing node from the traceback: x2paddle names variables after node outputs."""
    cause = str(error).strip().rpartition("\n")[2].strip()[:300]
    variables = re.findall(r"x2paddle_(\w+) = ", traceback.format_exc())
    nodes = {re.sub(r"\W", "_", node.output[0]): node for node in graph.node}
    node = next((nodes[name] for name in reversed(variables) if name in nodes), None)
    # If x2paddle fails before it writes code, its own message names the operator.
    return f"at operator {node.op_type} ({node.name}): {cause}" if node else cause
