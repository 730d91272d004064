"""Export a transformers model with torch."""

import importlib.metadata
from typing import Any

import torch

from paceline.config.tasks import ALL_AXES
from paceline.kinds._torch.saving import save
from paceline.kinds.checkpoint.tasks import Text, load_task
from paceline.kinds.checkpoint.tasks.base import Axes, Flat, Task
from paceline.plugins import Exported, Request
from paceline.plugins.records import STEP_GRAPH
from paceline.plugins.requests import Export

RECORDED = ("torch", "transformers", "onnxscript")


def export(request: Request) -> Exported:
    spec = request.spec
    choices = spec.inputs, spec.attention, spec.graph
    task = load_task(str(spec.task), request.model, request.source, *choices)
    names = task.graph_inputs
    traced = {a: size for a, size in task.trace_sizes().items() if a in spec.dynamic_axes}
    shape = traced | spec.fixed_sizes
    example = task.example(shape)
    outputs = task.run(example)
    tensors = tuple(map(torch.from_numpy, (example[name] for name in names)))
    # Sizes that no shape names, such as a cache's length, are always dynamic.
    axes = {
        name: {
            i: a
            for i, a in task.graph_axes()[name].items()
            if a in spec.dynamic_axes or a not in ALL_AXES
        }
        for name in names
    }
    dynamic: dict[str, Any]
    if spec.exporter == "torchscript":
        dynamic = {"dynamic_axes": axes | _output_axes(task, spec, outputs)}
    else:
        automatic = tuple(dict.fromkeys(axes[name], torch.export.Dim.AUTO) for name in names)
        dynamic = {"dynamic_shapes": (automatic,)}
    with torch.no_grad():
        file = save(Flat(task).eval(), tensors, names, list(outputs), request, **dynamic)
    recorded = [*RECORDED, request.source.library] if request.library else RECORDED
    return Exported(
        file,
        encoder=_fusion_hints(task),
        versions={f"{name} (export)": importlib.metadata.version(name) for name in recorded},
        warnings=task.warnings,
        left_out=task.left_out,
        missing=task.missing,
    )


def _fusion_hints(task: Task) -> tuple[int, int] | None:
    """Return the attention heads and hidden size, if ONNX Runtime's BERT optimiser applies."""
    is_encoder = type(task) is Text and not task.config.is_encoder_decoder
    heads = getattr(task.config, "num_attention_heads", 0) if is_encoder else 0
    return (heads, task.config.hidden_size) if heads else None


def _output_axes(task: Task, spec: Export, outputs: dict[str, torch.Tensor]) -> Axes:
    """Find the output axes that change size when the inputs do."""
    # A step's cache grows, whatever the shape.
    if {"height", "width"} & set(spec.dynamic_axes) or spec.graph == STEP_GRAPH:
        return {n: {i: f"{n}_{i}" for i in range(value.ndim)} for n, value in outputs.items()}
    sizes = task.trace_sizes().items()
    larger = {a: size + 1 + size // 4 for a, size in sizes if a in spec.dynamic_axes}
    others = task.run(task.example(larger | spec.fixed_sizes))
    return {
        name: {
            axis: f"{name}_{axis}" if axis else "batch"
            for axis, size in enumerate(value.shape)
            if size != others[name].shape[axis]
        }
        for name, value in outputs.items()
    }
