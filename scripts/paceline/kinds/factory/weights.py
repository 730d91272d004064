"""The weights of a factory's module. It runs in the branch's environment."""

import functools
from pathlib import Path

import torch

from paceline.kinds._torch.reads import traced
from paceline.kinds.factory.export import Flat, built, taken_by
from paceline.plugins import Request
from paceline.prepare.models.handover import save_weights
from paceline.support.arrays import load_arrays
from paceline.support.factories import imported

SEED = 0


def store_weights(request: Request) -> None:
    [files] = request.checked.values()
    # Both sides then draw the same values for a part that the factory leaves unseeded.
    torch.manual_seed(SEED)
    module, example = built(imported(request.spec.factory, request.venv), request.spec.factory)
    flat = Flat(module, list(taken_by(module, example) if request.spec.loss else example)).eval()

    def run(file: Path) -> dict[str, torch.Tensor]:
        inputs = load_arrays(file)
        return flat.named(*(torch.from_numpy(inputs[name]) for name in flat.names))

    # A lazy layer makes its weights in its first call.
    if any(map(torch.nn.parameter.is_lazy, module.parameters())):
        run(files[0])
    every = dict(module.named_parameters(remove_duplicate=False))
    every |= module.named_buffers(remove_duplicate=False)
    learned = {
        name: tensor
        for name, tensor in every.items()
        if not (name.endswith("num_batches_tracked") or torch.nn.parameter.is_lazy(tensor))
    }
    # The module computes the buffers that it does not save.
    computed = learned.keys() - module.state_dict().keys()
    weights = traced(learned, [functools.partial(run, file) for file in files])
    save_weights(request.folder, weights, computed)
