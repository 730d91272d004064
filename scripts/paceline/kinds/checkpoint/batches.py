"""A checkpoint's batch for a training step: inputs, made-up labels, and each label's weight."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from paceline.analysis.loss import token_weights
from paceline.config.tasks import GENERATION, ONE_PASS
from paceline.kinds._texts import lines_of
from paceline.kinds.checkpoint.tasks import Text, load_task
from paceline.kinds.checkpoint.training import IGNORED, SEGMENTS, WEIGHTS
from paceline.plugins import Refusal, Request
from paceline.plugins.records import DECODER_IDS, INPUTS
from paceline.plugins.scenario import Arrays
from paceline.prepare.models import user_files
from paceline.support.arrays import save_arrays

# BERT was trained with about one token in seven masked.
MASKED_EVERY = 7
SHORTEST_ROW = 8


def require_loss(request: Request) -> None:
    if request.source.library:
        raise Refusal(f"a {request.source.library} model is trained only through a `factory`")
    if request.spec.task not in (known := [GENERATION, *LABELS]):
        raise Refusal(
            f"Paceline has no loss for the task {request.spec.task}: set `task` to one of "
            f"{', '.join(known)}, or give a `factory` and its `loss`"
        )


def feed(request: Request) -> None:
    spec, options = request.spec, request.spec.training
    require_loss(request)
    task = load_task(spec.task, request.model, request.source, spec.names)
    if spec.file:
        if not (isinstance(task, Text) and spec.file.path.lower().endswith(".txt")):
            raise Refusal("for training, `input_file` must be text: give a `factory` for arrays")
        task.lines = lines_of(user_files.read_text(user_files.unchanged(spec.file)))
    shape = spec.shape | {"batch": spec.shape["batch"] * options["accumulate"]}
    if spec.task == GENERATION:
        assert isinstance(task, Text)
        batch = _language_batch(task, shape, options)
    else:
        batch = LABELS[spec.task](task, task.inputs(shape), np.random.default_rng(0))
        is_scored = batch["labels" if "labels" in batch else "start_positions"] != IGNORED
        batch[WEIGHTS] = (is_scored / is_scored.sum()).astype(np.float32)
    save_arrays(request.folder / INPUTS, batch)


def _language_batch(task: Text, shape: dict[str, int], options: dict[str, Any]) -> Arrays:
    """Rows differ in their number of scored tokens, so that a mean of means would show."""
    task.require_length(width := shape["sequence"])
    if width < SHORTEST_ROW:
        raise Refusal(f"training needs a sequence of {SHORTEST_ROW} tokens or more")
    is_packed, columns = options["rows"] == "packed", np.arange(width)
    task.is_padded = not is_packed
    mask = task.mask(shape)
    ids, segments, starts = task.token_rows(mask), mask, np.zeros_like(mask)
    batch = {"input_ids": ids, "attention_mask": mask}
    if is_packed:
        if "position_ids" not in inspect.signature(task.model.forward).parameters:
            raise Refusal("the model takes no `position_ids`, so its rows cannot be packed")
        # Rows hold two, three or four sequences, of which each is longer than the last.
        counts = 2 + np.arange(len(mask))[:, None] % 3
        segments = 1 + (counts * (columns / width) ** 0.7).astype(np.int64)
        starts = np.maximum.accumulate(columns * (np.diff(segments, prepend=0) != 0), axis=1)
        batch = {"input_ids": ids, "position_ids": columns - starts, SEGMENTS: segments}
    prompts = np.ones((len(mask), 1), np.int64)
    if options["rows"] == "masked":
        prompts = np.maximum(1, mask.sum(axis=1) * (1 + np.arange(len(mask)) % 3) // 5)[:, None]
    is_scored = (segments != 0) & (columns - starts >= prompts)
    if not is_scored.any(axis=1).all():
        raise Refusal("a line of the `input_file` has only one token, which leaves none to score")
    weights = token_weights(is_scored, options["loss"], segments if is_packed else None)
    return batch | {"labels": np.where(is_scored, ids, IGNORED), WEIGHTS: weights.astype("f4")}


def _classes(task: Any, inputs: Arrays, random: np.random.Generator) -> Arrays:
    rows, count = len(next(iter(inputs.values()))), task.config.num_labels
    kind = task.config.problem_type or ("regression" if count == 1 else "")
    if kind in ("regression", "multi_label_classification"):
        return inputs | {"labels": random.integers(2, size=(rows, count)).astype(np.float32)}
    return inputs | {"labels": random.integers(count, size=rows)}


def _is_token(inputs: Arrays) -> np.ndarray:
    return inputs.get("attention_mask", np.ones_like(inputs["input_ids"])) != 0


def _tags(task: Any, inputs: Arrays, random: np.random.Generator) -> Arrays:
    tags = random.integers(task.config.num_labels, size=inputs["input_ids"].shape)
    return inputs | {"labels": np.where(_is_token(inputs), tags, IGNORED)}


def _masked_tokens(task: Any, inputs: Arrays, _: np.random.Generator) -> Arrays:
    ids, mark = inputs["input_ids"], getattr(task.tokenizer, "mask_token_id", None) or 0
    is_hidden = _is_token(inputs) & (np.arange(ids.shape[1]) % MASKED_EVERY == 1)
    labels = np.where(is_hidden, ids, IGNORED)
    return inputs | {"input_ids": np.where(is_hidden, mark, ids), "labels": labels}


def _spans(_: Any, inputs: Arrays, random: np.random.Generator) -> Arrays:
    lengths = _is_token(inputs).sum(axis=1)
    starts = random.integers(lengths)
    return inputs | {"start_positions": starts, "end_positions": random.integers(starts, lengths)}


def _targets(_: Any, inputs: Arrays, __: np.random.Generator) -> Arrays:
    return inputs | {"labels": np.roll(inputs[DECODER_IDS], -1, axis=1)}


LABELS: dict[str, Callable[[Any, Arrays, np.random.Generator], Arrays]] = {
    **dict.fromkeys([f"{kind}-classification" for kind in ("text", "image", "audio")], _classes),
    "token-classification": _tags,
    "fill-mask": _masked_tokens,
    "question-answering": _spans,
    ONE_PASS: _targets,
}
