"""Decoders, with a KV cache. One graph serves prefill, with an empty cache, and decode."""

import inspect
from functools import cached_property

import numpy as np
import torch
import transformers

from paceline.kinds.checkpoint.tasks.base import Arrays, Axes
from paceline.kinds.checkpoint.tasks.text import TEXT_AXES, Text
from paceline.plugins.decoders import prompt_feeds, step_feeds
from paceline.plugins.records import DEFAULT_NEW_TOKENS, NEXT_TOKENS, PAST, PRESENT, STEP_LOGITS
from paceline.support.errors import PacelineError

PARTS = ("key", "value")
TRACED_PAST = 4


class Decoder(Text):
    # If set before `with_answers`, decode steps get these tokens instead of the greedy ones.
    tokens: np.ndarray | None = None

    @property
    def vocabulary(self) -> int:
        return int(self.config.vocab_size)

    @cached_property
    def empty_cache(self) -> Arrays:
        """Make one row's empty cache. A run gives the sizes, as families name them differently."""
        with torch.no_grad():
            outputs = self.model(torch.zeros(1, 2, dtype=torch.int64), use_cache=True)
        if not (cache := getattr(outputs, "past_key_values", None)):
            raise PacelineError("this model keeps no KV cache: set `task: feature-extraction`")
        return {name: t[:, :, :0].float().numpy() for name, t in flattened(cache, PAST).items()}

    def axes(self) -> Axes:
        return {
            "input_ids": TEXT_AXES,
            "attention_mask": {0: "batch", 1: "total"},
            "position_ids": TEXT_AXES,
            # Real prefill computes the last position's logits alone, and a loss needs them all.
            "logit_positions": {0: "logits"},
        } | {name: {0: "batch", 2: "past"} for name in self.empty_cache}

    def make(self, shape: dict[str, int]) -> Arrays:
        if len(self.names) < len(self.axes()):
            raise PacelineError("a decoder needs all of its inputs: remove `inputs`")
        # Pad on the left, so that every row's last token is in the last column.
        mask = np.ascontiguousarray(self.mask(shape)[:, ::-1])
        return self.prompt(self.token_rows(mask), mask)

    def prompt(self, ids: np.ndarray, mask: np.ndarray) -> Arrays:
        empty = {name: row.repeat(len(ids), axis=0) for name, row in self.empty_cache.items()}
        return prompt_feeds(ids, mask) | empty

    def example(self, shape: dict[str, int]) -> Arrays:
        """Trace with several cached tokens and several new ones, so no special case is baked in."""
        whole = self.inputs(shape | {"sequence": TRACED_PAST + shape["sequence"]})
        ids, mask = whole["input_ids"], whole["attention_mask"]
        first = self.run(self.prompt(ids[:, :TRACED_PAST], mask[:, :TRACED_PAST]))
        return prompt_feeds(ids[:, TRACED_PAST:], mask, every_logit=True) | _as_past(first)

    def with_answers(self, inputs: Arrays, shape: dict[str, int]) -> tuple[Arrays, Arrays]:
        ids, mask = inputs["input_ids"], inputs["attention_mask"]
        steps = shape.get("new_tokens", DEFAULT_NEW_TOKENS)
        self.require_length(ids.shape[1] + steps, "with its new tokens, sequence")
        tokens = self._greedy_tokens(inputs, steps) if self.tokens is None else self.tokens
        # The reference is one uncached pass, so that it cannot share a bug in our cache handling.
        whole = prompt_feeds(np.hstack([ids, tokens]), np.hstack([mask, np.ones_like(tokens)]))
        whole["logit_positions"] = np.arange(ids.shape[1] - 1, ids.shape[1] + steps)
        with torch.no_grad():
            logits = self._call({n: torch.from_numpy(a) for n, a in whole.items()}, None)
        names = ["logits", *(f"{STEP_LOGITS}{step + 1}" for step in range(steps))]
        expected = {name: logits[:, [index]].numpy() for index, name in enumerate(names)}
        return inputs | {NEXT_TOKENS: tokens}, expected

    def forward(self, inputs: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        cache = restored(inputs, PAST)
        return {"logits": self._call(inputs, cache)} | flattened(cache, PRESENT)

    def _greedy_tokens(self, inputs: Arrays, steps: int) -> np.ndarray:
        mask = inputs["attention_mask"]
        tokens, outputs = np.zeros((len(mask), steps), np.int64), self.run(inputs)
        for step in range(steps):
            tokens[:, step] = outputs["logits"][:, -1].argmax(-1)
            outputs = self.run(step_feeds(mask, tokens, step) | _as_past(outputs))
        return tokens

    def _call(self, inputs: dict[str, torch.Tensor], cache: object | None) -> torch.Tensor:
        takes = inspect.signature(self.model.forward).parameters
        given = {
            n: inputs[n] for n in ("input_ids", "attention_mask", "position_ids") if n in takes
        }
        if "logits_to_keep" in takes:
            given["logits_to_keep"] = inputs["logit_positions"]
        logits = self.model(**given, past_key_values=cache, use_cache=cache is not None).logits
        return logits if "logits_to_keep" in takes else logits[:, inputs["logit_positions"]]


def restored(inputs: dict[str, torch.Tensor], prefix: str) -> transformers.Cache:
    cache = transformers.DynamicCache()
    for layer in range(sum(name.startswith(prefix) for name in inputs) // len(PARTS)):
        key, value = (inputs[f"{prefix}{layer}.{part}"] for part in PARTS)
        # Update with nothing, then assign: a real update would copy the cache in the graph.
        cache.update(key[:, :, :0], value[:, :, :0], layer)
        cache.layers[layer].keys, cache.layers[layer].values = key, value
    return cache


def flattened(cache: transformers.Cache, prefix: str) -> dict[str, torch.Tensor]:
    return {
        f"{prefix}{index}.{part}": tensor
        for index, layer in enumerate(cache.layers)
        for part, tensor in zip(PARTS, (layer.keys, layer.values), strict=True)
    }


def _as_past(outputs: dict[str, torch.Tensor]) -> Arrays:
    return {n.replace(PRESENT, PAST): t.numpy() for n, t in outputs.items() if n != "logits"}
