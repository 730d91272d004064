"""Export a transformers model with torch. It runs as a program, in the exporter's environment."""

import importlib.metadata
import sys
from typing import TYPE_CHECKING, Any

import torch

from paceline.models.export import Exported, ExportRequest
from paceline.models.lent import import_timm
from paceline.models.programs import save_program
from paceline.plan.jobs import Export
from paceline.plan.tasks import ALL_AXES
from paceline.plugins.records import STEP_GRAPH
from paceline.support.errors import PacelineError

if TYPE_CHECKING:
    from paceline.models.tasks.base import Axes, Task

RECORDED = ("torch", "transformers", "onnxscript")


def export(request: ExportRequest) -> Exported:
    import_timm(request.library)
    from paceline.models.tasks import load_task
    from paceline.models.tasks.base import Flat

    spec = request.spec
    choices = spec.inputs, spec.attention, spec.graph
    task = load_task(str(spec.task), request.folder, request.source, *choices)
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
    automatic = (tuple(dict.fromkeys(axes[name], torch.export.Dim.AUTO) for name in names),)
    module = Flat(task).eval()
    with torch.no_grad():
        if spec.exporter == "torch":
            save_program(module, tensors, automatic, names, list(outputs), request)
        else:
            options: dict[str, Any] = {"dynamo": True, "dynamic_shapes": automatic}
            if spec.exporter == "torchscript":
                options = {
                    "dynamo": False,
                    "dynamic_axes": axes | _output_axes(task, spec, outputs),
                }
            torch.onnx.export(
                module,
                tensors,
                str(request.graph),
                input_names=names,
                output_names=list(outputs),
                opset_version=spec.opset,
                **options,
            )
    recorded = [*RECORDED, request.source.library] if request.library else RECORDED
    return Exported(
        encoder=task.fusion_hints(),
        versions={f"{name} (export)": importlib.metadata.version(name) for name in recorded},
        inputs=names,
        warnings=task.warnings,
        left_out=task.left_out,
        missing=task.missing,
    )


def _output_axes(task: "Task", spec: Export, outputs: dict[str, torch.Tensor]) -> "Axes":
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


def main() -> None:
    request = ExportRequest.model_validate_json(sys.argv[1])
    try:
        exported = export(request)
    except Exception as error:
        plain = isinstance(error, PacelineError)
        exported = Exported(error=str(error) if plain else f"{type(error).__name__}: {error}")
        if not plain:
            sys.excepthook(type(error), error, error.__traceback__)
    request.reply.write_text(exported.model_dump_json(), encoding="utf-8")
