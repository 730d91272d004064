"""Export a transformers model with torch. It runs as a program, in the exporter's environment."""

import importlib.metadata
import sys
from typing import Any

import torch

from paceline.errors import PacelineError
from paceline.models.export import Exported, ExportRequest
from paceline.models.tasks import load_task

RECORDED = ("torch", "transformers", "onnxscript")
# A size of 1, or a mask with no padding, would be baked into the graph.
TRACE_SHAPE = {"batch": 3, "sequence": 8}


def export(request: ExportRequest) -> Exported:
    spec = request.spec
    task = load_task(request.folder, spec.inputs, str(spec.attention), request.trust_remote_code)
    inputs = task.inputs(TRACE_SHAPE)
    outputs = task.run(inputs)
    axes = {0: "batch", 1: "sequence"}
    options: dict[str, Any]
    if spec.exporter == "dynamo":
        options = {"dynamo": True, "dynamic_shapes": (tuple(axes for _ in inputs),)}
    else:
        output_axes = {n: axes if value.ndim > 2 else {0: "batch"} for n, value in outputs.items()}
        options = {"dynamo": False, "dynamic_axes": dict.fromkeys(inputs, axes) | output_axes}
    with torch.no_grad():
        torch.onnx.export(
            task.module,
            tuple(map(torch.from_numpy, inputs.values())),
            str(request.graph),
            input_names=list(inputs),
            output_names=list(outputs),
            opset_version=spec.opset,
            **options,
        )
    heads, hidden_size = (
        getattr(task.config, k, 0) for k in ("num_attention_heads", "hidden_size")
    )
    return Exported(
        encoder=(heads, hidden_size) if heads else None,
        versions={f"{name} (export)": importlib.metadata.version(name) for name in RECORDED},
        warnings=task.warnings,
    )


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


if __name__ == "__main__":
    main()
