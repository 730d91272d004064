"""How an exported decoder is fed, and its loss."""

from __future__ import annotations

import numpy as np

from paceline.plugins.records import PAST
from paceline.plugins.runtime import Session
from paceline.plugins.scenario import Arrays, put_all


def prompt_feeds(ids: np.ndarray, mask: np.ndarray, every_logit: bool = False) -> Arrays:
    """A decoder's inputs but for its cache. `ids` are the last columns of what the mask covers."""
    length = ids.shape[1]
    positions = np.maximum(mask.cumsum(axis=1) - 1, 0)[:, -length:]
    return {
        "input_ids": np.ascontiguousarray(ids),
        "attention_mask": mask,
        "position_ids": np.ascontiguousarray(positions),
        "logit_positions": np.arange(0 if every_logit else length - 1, length, dtype=np.int64),
    }


def step_feeds(mask: np.ndarray, tokens: np.ndarray, step: int) -> Arrays:
    longer = np.pad(mask, ((0, 0), (0, step + 1)), constant_values=1)
    return prompt_feeds(tokens[:, step : step + 1], longer)


def token_losses(session: Session, inputs: Arrays, ids: np.ndarray) -> np.ndarray:
    """The loss of each token after the first. One text a call, so that no padding enters."""
    feeds = prompt_feeds(ids[None], np.ones_like(ids[None]), every_logit=True)
    feeds.update((name, empty[:1]) for name, empty in inputs.items() if name.startswith(PAST))
    logits = session.get(session.run(put_all(session, feeds))["logits"])[0, :-1].astype(np.float32)
    logits -= logits.max(axis=1, keepdims=True)
    totals = np.exp(logits).sum(axis=1, dtype=np.float64)
    return np.log(totals) - logits[np.arange(len(logits)), ids[1:]]
