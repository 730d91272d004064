"""Train a factory's module with the team's own loss. It runs in the branch's environment."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from paceline.kinds.factory.export import Tensors, built, goes_by_name, taken_by
from paceline.plugins import Exported, Refusal, Request
from paceline.plugins.records import EXAMPLE, INPUTS
from paceline.plugins.training import Trainable, describe, micro_batches, rows_of
from paceline.runtimes.torch.training.dropout import WithoutDropout
from paceline.runtimes.torch.training.steps import seed
from paceline.support.arrays import save_arrays
from paceline.support.factories import enter_project, imported, kind_of


def export(request: Request) -> Exported:
    spec, count = request.spec, request.spec.training["accumulate"]
    for name in filter(None, [spec.factory, spec.loss]):
        imported(name, request.venv)
    seed()
    trainable, batch = _with_batch(spec.factory, spec.loss)
    if (rows := rows_of({name: tensor.shape for name, tensor in batch.items()})) < count:
        raise Refusal(f"`accumulate: {count}` needs as many rows, and the example has {rows}")
    (request.folder / EXAMPLE).mkdir()
    save_arrays(request.folder / EXAMPLE / INPUTS, {n: t.numpy() for n, t in batch.items()})
    adds_up, recipe = _adds_up(trainable, batch, count), {"loss": spec.loss}
    if count > 1:
        recipe["micro-batches"] = "summed" if adds_up else "averaged"
    code = {"factory": spec.factory, "loss": spec.loss, "adds_up": adds_up}
    return Exported(describe(request, f"{__name__}:build", **code), versions=recipe)


def build(described: Mapping[str, Any], _: Path) -> Trainable:
    enter_project()
    trainable = _with_batch(described["factory"], described["loss"])[0]
    return trainable._replace(adds_up=described["adds_up"])


def _with_batch(factory: str, loss_name: str) -> tuple[Trainable, Tensors]:
    module, example = built(imported(factory), factory)
    names = list(taken_by(module, example))
    by_name, own = goes_by_name(module, names), imported(loss_name) if loss_name else _returned

    def loss(forward: Any, batch: Tensors) -> torch.Tensor:
        given = {name: batch[name] for name in names}
        found = own(forward(**given) if by_name else forward(*given.values()), batch)
        if not (isinstance(found, torch.Tensor) and found.numel() == 1):
            what = f"shape {list(found.shape)}" if torch.is_tensor(found) else kind_of(found)
            if not loss_name:
                raise Refusal("the module returns no loss: give the model `loss: module:function`")
            raise Refusal(f"`{loss_name}` must return a scalar tensor, and returned {what}")
        return found.reshape(())

    # A lazy layer makes its weights in its first call.
    if any(map(torch.nn.parameter.is_lazy, module.parameters())):
        loss(module, example)
    return Trainable(module, loss), example


def _returned(outputs: Any, _: Tensors) -> Any:
    if isinstance(outputs, Mapping):
        return outputs.get("loss")
    return outputs[0] if isinstance(outputs, list | tuple) else getattr(outputs, "loss", outputs)


def _adds_up(trainable: Trainable, batch: Tensors, count: int) -> bool:
    """A loss may be a sum or a mean over rows. The reference finds one that is neither."""
    module = trainable.module.train()
    with torch.no_grad(), WithoutDropout():
        whole = float(trainable.loss(module, batch))
        parts = [(float(trainable.loss(module, p)), w) for p, w in micro_batches(batch, count)]
    summed, averaged = sum(loss for loss, _ in parts), sum(loss * share for loss, share in parts)
    return abs(summed - whole) < abs(averaged - whole)
