"""The weights of a factory's module. It runs as a program, in the branch's environment."""

import functools
import sys
from pathlib import Path

import torch

from paceline.models.factory import rebuilt
from paceline.models.weights.handover import Request, save_weights
from paceline.models.weights.reads import traced
from paceline.support.arrays import load_arrays

SEED = 0


def main() -> None:
    request = Request.model_validate_json(sys.argv[1])
    # Both sides then draw the same values for a part that the factory leaves unseeded.
    torch.manual_seed(SEED)
    flat = rebuilt(request.factory, request.venv)
    module = flat.module

    def run(file: Path) -> dict[str, torch.Tensor]:
        inputs = load_arrays(file)
        return flat.named(*(torch.from_numpy(inputs[name]) for name in flat.names))

    # A lazy layer makes its weights in its first call.
    if any(map(torch.nn.parameter.is_lazy, module.parameters())):
        run(request.inputs[0])
    every = dict(module.named_parameters(remove_duplicate=False))
    every |= module.named_buffers(remove_duplicate=False)
    learned = {
        name: tensor
        for name, tensor in every.items()
        if not (name.endswith("num_batches_tracked") or torch.nn.parameter.is_lazy(tensor))
    }
    # The module computes the buffers that it does not save.
    computed = learned.keys() - module.state_dict().keys()
    weights = traced(learned, [functools.partial(run, file) for file in request.inputs])
    save_weights(request.folder, weights, computed)
