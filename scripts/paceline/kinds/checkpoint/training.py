"""A checkpoint with its task's loss. It runs in a worker, with the branch's transformers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import transformers

from paceline.plugins.training import Trainable

CHECKPOINT, DRAWN = "checkpoint", "drawn.pt"
# A batch has this beside its labels. The step's loss is the sum of theirs, each times its weight.
WEIGHTS = "loss_weights"
SEGMENTS = "segment_ids"
IGNORED = -100


def build(described: Mapping[str, Any], folder: Path) -> Trainable:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    trust = {"trust_remote_code": described["trust_remote_code"]}
    config = transformers.AutoConfig.from_pretrained(folder / CHECKPOINT, **trust)
    config.use_cache = False
    auto_class = getattr(transformers, described["auto_class"])
    choices = trust | {"attn_implementation": described["attention"]}
    if described["is_pretrained"]:
        model = auto_class.from_pretrained(folder / CHECKPOINT, config=config, **choices)
    else:
        model = auto_class.from_config(config, **choices)
    model.float().load_state_dict(torch.load(folder / DRAWN), strict=False)
    return Trainable(model, _by_token if described["is_by_token"] else _own_loss)


def _own_loss(forward: Any, batch: dict[str, Any]) -> torch.Tensor:
    """The model takes the mean over its labels, so a micro-batch counts by its share of them."""
    return forward(**_arguments(batch)).loss * batch[WEIGHTS].sum()


def _by_token(forward: Any, batch: dict[str, Any]) -> torch.Tensor:
    arguments = _arguments(batch)
    labels = torch.nn.functional.pad(arguments.pop("labels")[:, 1:], (0, 1), value=IGNORED)
    logits = forward(**arguments).logits.float().flatten(0, 1)
    losses = torch.nn.functional.cross_entropy(logits, labels.flatten(), reduction="none")
    return (losses.view_as(labels)[:, :-1] * batch[WEIGHTS][:, 1:]).sum()


def _arguments(batch: dict[str, Any]) -> dict[str, Any]:
    arguments = {name: t for name, t in batch.items() if name not in (WEIGHTS, SEGMENTS)}
    if (segments := batch.get(SEGMENTS)) is not None:
        # Not every release tells packed rows from their positions.
        is_seen = (segments[:, None, :, None] == segments[:, None, None, :]).tril()
        arguments["attention_mask"] = torch.where(is_seen, 0.0, torch.finfo(torch.float32).min)
    return arguments
