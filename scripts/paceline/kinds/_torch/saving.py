"""Save a module as an ONNX graph or a torch program. It runs in an exporter's environment."""

import json
from typing import Any

import torch

from paceline.plugins import Request
from paceline.plugins.records import MODEL, SIGNATURE

FILE = "model.pt2"
DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}


def save(
    module: torch.nn.Module,
    tensors: tuple[torch.Tensor, ...],
    inputs: list[str],
    outputs: list[str],
    request: Request,
    **dynamic: Any,
) -> str:
    """Export with the spec's exporter, and name the file. `dynamic` has its option for sizes."""
    spec = request.spec
    if spec.exporter != "torch":
        torch.onnx.export(
            module,
            tensors,
            str(request.folder / MODEL),
            input_names=inputs,
            output_names=outputs,
            opset_version=spec.opset,
            dynamo=spec.exporter == "dynamo",
            **dynamic,
        )
        return MODEL
    # A program is saved in its final precision, which is written into it.
    if dtype := DTYPES.get(spec.precision):
        # `module.to` is avoided, since it would round a rotary embedding's frequencies too.
        state = {
            n: t for n, t in module.state_dict(keep_vars=True).items() if t.is_floating_point()
        }
        rounded = {tensor: tensor.detach().to(dtype) for tensor in set(state.values())}
        module.load_state_dict({n: rounded[t] for n, t in state.items()}, strict=False, assign=True)
        tensors = tuple(t.to(dtype) if t.is_floating_point() else t for t in tensors)
    program = torch.export.export(module, tensors, **dynamic)
    torch.export.save(program, request.folder / FILE)
    signature = {"inputs": inputs, "outputs": outputs}
    (request.folder / SIGNATURE).write_text(json.dumps(signature))
    return FILE
