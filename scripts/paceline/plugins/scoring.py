"""Run labelled records through a model, and keep one short vector for each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from paceline.plugins.records import Refusal
from paceline.plugins.scenario import Arrays

MASK = "attention_mask"
EMBEDDINGS = ("sentence_embedding", "last_hidden_state", "token_embeddings")


def batch_of(rows: Sequence[Mapping[str, Any]], like: Arrays, width: int, padding: int) -> Arrays:
    """Pad the rows to `width`, or to the longest, and give the inputs that `like` has."""
    width = width or max(len(row["input_ids"]) for row in rows)
    batch = {}
    for name, example in like.items():
        if name not in rows[0]:
            raise Refusal(f"the model takes `{name}`, which no tokenizer gives")
        batch[name] = np.full((len(rows), width), padding * (name == "input_ids"), example.dtype)
        for own, row in zip(batch[name], rows):
            own[: len(row[name])] = row[name]
    return batch


def vectors_of(outputs: Arrays, lengths: Sequence[int], pooling: str) -> list[list[float]]:
    """Give each row's logits or, with a `pooling`, its embedding."""
    wanted = EMBEDDINGS if pooling else ("logits",)
    name = next((name for name in wanted if name in outputs), next(iter(outputs)))
    values = np.asarray(outputs[name], np.float32)
    if pooling and values.ndim == 3:
        rows = zip(values, lengths)
        return [row[: 1 if pooling == "cls" else n].mean(axis=0).tolist() for row, n in rows]
    if values.ndim > 2 or len(values) != len(lengths):
        raise Refusal(
            f"`evaluate` is for classifiers, rerankers and embeddings of two texts, and the "
            f"output `{name}` has shape {list(values.shape)}"
        )
    return values.reshape(len(values), -1).tolist()
