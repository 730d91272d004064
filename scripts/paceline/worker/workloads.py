"""What one timed call is: a whole inference, a decoder's prefill, or one step of its decode."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .protocol import NEXT_TOKENS, PAST, PRESENT
from .runtimes import Session

Arrays = dict[str, np.ndarray]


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


class Inference:
    def __init__(self, session: Session, inputs: Arrays) -> None:
        self.session = session
        self.feeds = _put(session, inputs)
        self.call = session.prepare(self.feeds)

    def ready(self) -> None:
        """All is bound already."""

    def outputs(self) -> Arrays:
        return {name: self.session.get(t) for name, t in self.session.run(self.feeds).items()}


class Prefill(Inference):
    def outputs(self) -> Arrays:
        return {"logits": self.session.get(self.session.run(self.feeds)["logits"])}


class Decode:
    """Each call is the next step; after the last, it starts again from the prompt's cache.

    Steps are fed the reference's tokens, so that every branch does the same work.
    """

    def __init__(self, session: Session, inputs: Arrays) -> None:
        self.session = session
        tokens, mask = inputs[NEXT_TOKENS], inputs["attention_mask"]
        self._steps = [_put(session, step_feeds(mask, tokens, i)) for i in range(tokens.shape[1])]
        self._links = [(n, n.replace(PAST, PRESENT)) for n in inputs if n.startswith(PAST)]
        prefilled = session.run(_put(session, inputs))
        self._steps[0].update((past, session.keep(prefilled[now])) for past, now in self._links)
        self._index = 0
        self._latest: Mapping[str, Any] = {}
        self._bound: Callable[[], Mapping[str, Any]] | None = None

    def ready(self) -> None:
        """Bind the next step's inputs. On a card that is the host's work, and is not timed."""
        feeds, latest = self._steps[self._index], self._latest
        if self._index:
            feeds = {past: latest[present] for past, present in self._links}
            feeds.update(self._steps[self._index])
        self._bound = self.session.bind(feeds)
        # Kept past the call, so that freeing them is not timed either.
        self._held = latest, self._bound

    def call(self) -> Mapping[str, Any]:
        if not self._bound:
            self.ready()
        assert self._bound
        self._latest, self._bound = self._bound(), None
        self._index = (self._index + 1) % len(self._steps)
        return self._latest

    def outputs(self) -> Arrays:
        self._index = 0
        steps = range(1, len(self._steps) + 1)
        return {f"logits of step {n}": self.session.get(self.call()["logits"]) for n in steps}


WORKLOADS: dict[str, Any] = {"": Inference, "prefill": Prefill, "decode": Decode}


def token_losses(session: Session, inputs: Arrays, ids: np.ndarray) -> np.ndarray:
    """The loss of each token after the first. One text a call, so that no padding enters."""
    feeds = prompt_feeds(ids[None], np.ones_like(ids[None]), every_logit=True)
    feeds.update((name, empty[:1]) for name, empty in inputs.items() if name.startswith(PAST))
    logits = session.get(session.run(_put(session, feeds))["logits"])[0, :-1].astype(np.float32)
    logits -= logits.max(axis=1, keepdims=True)
    totals = np.exp(logits).sum(axis=1, dtype=np.float64)
    return np.log(totals) - logits[np.arange(len(logits)), ids[1:]]


def _put(session: Session, arrays: Arrays) -> dict[str, Any]:
    return {name: session.put(array) for name, array in arrays.items() if name != NEXT_TOKENS}
