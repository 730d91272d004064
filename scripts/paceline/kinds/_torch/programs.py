"""Save a module as a torch program. It runs in an exporter's environment."""

import json

import torch

from paceline.plugins import Request
from paceline.plugins.records import SIGNATURE

FILE = "model.pt2"
DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}


def save_program(
    module: torch.nn.Module,
    tensors: tuple[torch.Tensor, ...],
    dynamic_shapes: object,
    inputs: list[str],
    outputs: list[str],
    request: Request,
) -> str:
    """Save the program in its final precision, which is written into it, and name its file."""
    precision = request.spec.precision
    if dtype := DTYPES.get(precision):
        # `module.to` is avoided, since it would round a rotary embedding's frequencies too.
        state = {
            n: t for n, t in module.state_dict(keep_vars=True).items() if t.is_floating_point()
        }
        rounded = {tensor: tensor.detach().to(dtype) for tensor in set(state.values())}
        module.load_state_dict({n: rounded[t] for n, t in state.items()}, strict=False, assign=True)
        tensors = tuple(t.to(dtype) if t.is_floating_point() else t for t in tensors)
    program = torch.export.export(module, tensors, dynamic_shapes=dynamic_shapes)
    torch.export.save(program, request.folder / FILE)
    signature = {"inputs": inputs, "outputs": outputs, "precision": precision}
    (request.folder / SIGNATURE).write_text(json.dumps(signature))
    return FILE
