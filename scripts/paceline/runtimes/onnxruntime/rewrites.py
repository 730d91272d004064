"""Quantise, fuse or convert a graph to fp16 with ONNX Runtime's tools, before its optimiser."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import math
import os
from pathlib import Path
from typing import Any

from paceline.plugins.precisions import is_coarser
from paceline.plugins.records import (
    CROSS,
    PAST,
    PRESENT,
    DeviceSettings,
    GraphInfo,
    Refusal,
    TransformerHints,
)
from paceline.runtimes.onnxruntime.providers import ENGINE_BUILDERS

# Those tools import these packages, though the runtime's wheel does not require them.
TOOL_PACKAGES = ("onnx", "sympy")
# Each block of weights, and of activations at run time, gets its own scale. That limits the harm
# of outliers, which make a single scale for a whole tensor 18% wrong on BERT.
BLOCKWISE = {"bits": 8, "block_size": 128, "is_symmetric": True, "accuracy_level": 4}
# Only the weights have 4 bits: at this accuracy level, the arithmetic stays fp32.
FOUR_BITS = {"bits": 4, "block_size": 32, "is_symmetric": False, "accuracy_level": 1}
WEIGHTED_OPERATORS = ("MatMul", "Gemm", "Conv", "Attention")
LEAST_QUANTIZED_SHARE = 0.5


def rewrite(device: DeviceSettings, graph: GraphInfo, scratch: Path) -> tuple[str, list[str]]:
    """Apply the device's rewrites. Return the path of the graph to optimise, and any warnings."""
    path, precision = Path(graph["path"]), device["precision"]
    if device["target"] in ENGINE_BUILDERS:
        if precision == "int8" and is_coarser(precision, graph["precision"]):
            raise Refusal("TensorRT's int8 needs a ready graph with QuantizeLinear nodes in it")
        return str(path), []
    hints = graph["transformer"] if device["options"]["fusion"] else None
    converts = changes_precision(device, graph)
    if (converts or hints) and (fix := _fix_for_tools(*TOOL_PACKAGES)):
        if converts:
            raise Refusal(f"cannot convert the graph to {precision}: {fix}")
        return str(path), [f"compiled without transformer fusion: {fix}"]
    if converts and precision in ("int8", "int4"):
        # Quantise before fusing, because a fused Attention node would keep its weights in fp32.
        recipe = device["options"]["quantization"] if precision == "int8" else "blockwise"
        path = _quantize(path, recipe, scratch / f"{precision}.onnx", precision)
        if not graph.get("is_piece"):
            _require_quantized(Path(graph["path"]), path, recipe, precision)
    if hints:
        path = _fuse(path, hints, scratch / "fused.onnx")
    if converts and precision == "fp16":
        path = _halve(path, scratch / "fp16.onnx")
    return str(path), []


def changes_precision(device: DeviceSettings, graph: GraphInfo) -> bool:
    precision = device["precision"]
    return precision in ("int8", "int4", "fp16") and is_coarser(precision, graph["precision"])


def _fix_for_tools(*packages: str) -> str:
    """Say what the user must do before these packages can be imported, or return ""."""
    if missing := [name for name in packages if not importlib.util.find_spec(name)]:
        return f"install {' and '.join(missing)} in the branch's interpreter"
    for name in packages:
        try:
            importlib.import_module(name)
        except Exception as error:
            return f"{name} cannot be imported ({error}); pin another, or run with --update"
    return ""


def _fuse(graph: Path, hints: TransformerHints, target: Path) -> Path:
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
        model = optimize_by_fusion(_outline(graph), "bert", hints["heads"], hints["hidden_size"])
    onnx.load_external_data_for_model(model.model, str(graph.parent))
    return _save(model.model, target)


def _quantize(graph: Path, recipe: str, target: Path, precision: str) -> Path:
    import onnx
    from onnxruntime import quantization

    if recipe == "dynamic":
        quantization.quantize_dynamic(
            graph,
            target,
            op_types_to_quantize=["MatMul", "Conv"],
            per_channel=True,
            use_external_data_format=True,
        )
    else:
        quantizer = _blockwise_quantizer(onnx.load(str(graph)), precision)
        quantizer.model.replace_gemm_with_matmul()
        if precision == "int4":
            quantizer.nodes_to_exclude = {node.name for node in _head(quantizer.model.model.graph)}
        quantizer.process()
        _save(quantizer.model.model, target)
    return target


def _require_quantized(graph: Path, target: Path, recipe: str, precision: str) -> None:
    before, after = (_float_weights(path, precision != "int4") for path in (graph, target))
    if not before or 1 - after / before < LEAST_QUANTIZED_SHARE:
        has_other = precision == "int8" and recipe != "dynamic"
        hint = "; `quantization: dynamic` takes convolutions too" if has_other else ""
        raise Refusal(
            f"the {recipe} recipe leaves most of this graph in fp32, not {precision}{hint}"
        )


def _blockwise_quantizer(model: Any, precision: str) -> Any:
    if fix := _fix_for_tools("onnx_ir"):
        raise Refusal(f"cannot convert the graph to {precision}: {fix}")
    if not importlib.util.find_spec("onnxruntime.quantization.matmul_nbits_quantizer"):
        fix = "use `quantization: dynamic`" if precision == "int8" else "it needs release 1.22"
        raise Refusal(f"this onnxruntime is too old for blockwise {precision}: {fix}")
    from onnxruntime.quantization import matmul_nbits_quantizer as nbits

    # Releases 1.22 and 1.23 take the number of bits only through this config.
    config = nbits.DefaultWeightOnlyQuantConfig(**(BLOCKWISE if precision == "int8" else FOUR_BITS))
    return nbits.MatMulNBitsQuantizer(model, algo_config=config)


def _halve(graph: Path, target: Path) -> Path:
    """Convert to fp16. Inputs and outputs stay in fp32, but for a cache, which steps pass on."""
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    # Infer shapes without the weights, which would take a large graph past protobuf's 2 GB.
    model = onnx.shape_inference.infer_shapes(_outline(graph))
    onnx.load_external_data_for_model(model, str(graph.parent))
    ends = (end.name for end in (*model.graph.input, *model.graph.output))
    kept = [name for name in ends if not name.startswith((PAST, PRESENT, CROSS))]
    halved = convert_float_to_float16(model, keep_io_types=kept, disable_shape_infer=True)
    return _save(halved, target)


def _head(graph: Any) -> list[Any]:
    """Find a decoder's last projection, which four bits would spoil more than all the rest."""
    if not any(value.name.startswith(PAST) for value in graph.input):
        return []
    return [node for node in graph.node if node.op_type == "MatMul" and "logits" in node.output]


def _float_weights(path: Path, with_head: bool = True) -> int:
    """Count the fp32 weights that the graph multiplies by."""
    graph = _outline(path).graph
    read = {name for n in graph.node if n.op_type in WEIGHTED_OPERATORS for name in n.input}
    read -= {name for node in ([] if with_head else _head(graph)) for name in node.input}
    floats = (w for w in graph.initializer if w.name in read and w.data_type == w.FLOAT)
    return sum(math.prod(weight.dims) for weight in floats)


def _outline(path: Path) -> Any:
    import onnx

    return onnx.load(str(path), load_external_data=False)


def _save(model: Any, target: Path) -> Path:
    import onnx

    if all(opset.domain != "com.microsoft" for opset in model.opset_import):
        model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    onnx.save(model, str(target), save_as_external_data=True, location=f"{target.name}.data")
    return target
