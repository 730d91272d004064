"""All the weights of a transformers checkpoint, whether or not a task loads them."""

import dataclasses
import functools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch
import transformers
from transformers.core_model_loading import revert_weight_conversion
from transformers.modeling_utils import load_state_dict

from paceline.analysis.weights import Weight
from paceline.kinds._torch.reads import traced, unreached
from paceline.kinds.checkpoint.tasks import Decoder, load_task
from paceline.kinds.checkpoint.tasks.base import Task
from paceline.plugins.records import DECODER_IDS, NEXT_TOKENS
from paceline.plugins.requests import Source
from paceline.support.arrays import load_arrays

# Saving a model again may add or drop these. It computes them, or reads them only in training.
NOT_FOR_INFERENCE = (
    *("position_ids", "token_type_ids", "inv_freq", "masked_bias", "num_batches_tracked"),
    *("_float_tensor", "embed_positions.weights", ".version", "masked_spec_embed"),
)
LEGACY_ENDINGS = {".gamma": ".weight", ".beta": ".bias"}


def weights_of(folder: Path, source: Source, inputs: Mapping[str, list[Path]]) -> list[Weight]:
    """Describe the checkpoint, given each task's files of inputs."""
    found: dict[str, Weight] = {}
    loaded: set[str] = set()
    for name, files in inputs.items():
        task = load_task(name, folder, source)
        model, prefix = task.whole, f"{task.whole.base_model_prefix}."
        state = model.state_dict(keep_vars=True)
        saved = {key: tensor for key, tensor in state.items() if key not in task.drawn}
        loaded |= {_plain(key, prefix) for key in (*saved, *_as_saved(model, saved))}
        calls = [functools.partial(_run, task, file) for file in files]
        for weight in traced(saved, calls):
            # A head may have a weight of the same name as one of the base model's.
            plain = _plain(weight.name, prefix)
            key = weight.name if plain in state else plain
            if key in found and found[key].reached.shape == weight.reached.shape:
                found[key].reached[weight.reached] = True
            else:
                found[key] = dataclasses.replace(weight, name=key)
    used = list(found.values())
    for key, tensor in _stored(folder, source):
        if (plain := _plain(key, prefix)) not in loaded and not _is_causal_mask(tensor):
            is_obsolete = _is_obsolete(key, task.config)
            weight = dataclasses.replace(unreached(plain, tensor), is_optional=is_obsolete)
            if not _is_tied(weight, used):
                found[plain] = weight
    return [weight for name, weight in found.items() if not name.endswith(NOT_FOR_INFERENCE)]


def _run(task: Task, file: Path) -> dict[str, torch.Tensor]:
    """Run one set of inputs, with all its decoding steps in one pass."""
    inputs = load_arrays(file)
    if (tokens := inputs.pop(NEXT_TOKENS, None)) is None:
        return task.run(inputs)
    if not isinstance(task, Decoder):
        return task.run(inputs | {DECODER_IDS: tokens})
    mask = np.hstack([inputs["attention_mask"], np.ones_like(tokens)])
    return task.run(task.prompt(np.hstack([inputs["input_ids"], tokens]), mask))


def _as_saved(model: Any, state: Mapping[str, torch.Tensor]) -> list[str]:
    """Give the names in the files, since transformers renames and merges weights as it loads."""
    return list(revert_weight_conversion(model, {n: t.to("meta") for n, t in state.items()}))


def _plain(key: str, prefix: str) -> str:
    for old, new in LEGACY_ENDINGS.items():
        if key.endswith(old) and "norm" in key.lower().split(".")[-2]:
            key = key.removesuffix(old) + new
    return key.removeprefix(prefix)


def _stored(folder: Path, source: Source) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield the tensors in the files. Those of a subfolder are named after it."""
    for file in map(PurePosixPath, source.files):
        if file.suffix not in (".safetensors", ".bin"):
            continue
        for key, tensor in load_state_dict(str(folder / file), weights_only=True).items():
            if isinstance(tensor, torch.Tensor) and tensor.numel():
                yield str(file.parent / key), tensor


def _is_obsolete(key: str, config: Any) -> bool:
    """Say whether the checkpoint's own class discards the weight, as it would if saved again."""
    classes = (getattr(transformers, name, None) for name in config.architectures or [])
    patterns = (getattr(each, "_keys_to_ignore_on_load_unexpected", None) for each in classes)
    return any(re.search(pattern, key) for listed in patterns for pattern in listed or [])


def _is_causal_mask(tensor: torch.Tensor) -> bool:
    return (
        tensor.ndim == 4 and tensor.shape[-1] > 1 and tensor.equal(torch.ones_like(tensor).tril())
    )


def _is_tied(weight: Weight, used: list[Weight]) -> bool:
    alike = (other for other in used if other.values.shape == weight.values.shape)
    is_matrix = weight.values.shape[1] > 1
    return is_matrix and any(np.array_equal(other.values, weight.values) for other in alike)
