"""Encoder-decoders that generate with a KV cache, whatever their encoder reads.

The prefill graph runs the encoder and the first step, and gives the cache. The step graph reads
it. One graph for both would copy the encoder's keys and values at each step.
"""

from functools import cached_property

import numpy as np
import torch
import transformers
from transformers.modeling_outputs import BaseModelOutput

from paceline.kinds.checkpoint.tasks.base import Arrays, Axes, Task
from paceline.kinds.checkpoint.tasks.generation import TRACED_PAST, flattened, restored
from paceline.kinds.checkpoint.tasks.media import Audio, Image
from paceline.kinds.checkpoint.tasks.text import Text
from paceline.plugins.records import (
    CROSS,
    DECODER_IDS,
    DEFAULT_NEW_TOKENS,
    ENCODED,
    NEXT_TOKENS,
    PAST,
    PRESENT,
    STEP_GRAPH,
    STEP_LOGITS,
)
from paceline.support.errors import PacelineError

Tensors = dict[str, torch.Tensor]
MASK = "attention_mask"


class Generating(Task):
    """It is mixed in before a task that makes the encoder's inputs, which `names` then lists."""

    # If set before `with_answers`, decode steps get these tokens instead of the greedy ones.
    tokens: np.ndarray | None = None

    @property
    def vocabulary(self) -> int:
        return int(self.model.get_output_embeddings().weight.shape[0])

    @cached_property
    def graph_inputs(self) -> list[str]:
        if self.graph != STEP_GRAPH:
            return [*self.names, DECODER_IDS]
        return list(self.example(self.trace_sizes()))

    def graph_axes(self) -> Axes:
        batch = {0: "batch"}
        if self.graph != STEP_GRAPH:
            return self.axes() | {DECODER_IDS: batch}
        lengths = {MASK: {1: "encoded"}, ENCODED: {1: "encoded"}, CROSS: {2: "encoded"}}
        lengths |= {PAST: {2: "past"}, DECODER_IDS: {}}
        return {
            name: batch | next(axes for start, axes in lengths.items() if name.startswith(start))
            for name in self.graph_inputs
        }

    def example(self, shape: dict[str, int]) -> Arrays:
        """Trace a step with several cached tokens, so that no special case is baked in."""
        inputs = self._started(self.inputs(shape))
        if self.graph != STEP_GRAPH:
            return inputs
        inputs[DECODER_IDS] = inputs[DECODER_IDS].repeat(TRACED_PAST, axis=1)
        return self._step_inputs(inputs, self.run(inputs))

    def with_answers(self, inputs: Arrays, shape: dict[str, int]) -> tuple[Arrays, Arrays]:
        inputs, steps = self._started(inputs), shape.get("new_tokens", DEFAULT_NEW_TOKENS)
        prefilled = self.run(inputs)
        if self.graph != STEP_GRAPH:
            # The steps start from PyTorch's cache, so the prefill's own is checked against that.
            return inputs, {name: value.numpy() for name, value in prefilled.items()}
        self._require_steps(steps)
        first = self._step_inputs(inputs, prefilled)
        tokens = self._greedy_tokens(first, steps) if self.tokens is None else self.tokens
        # The reference is one uncached pass, so that it cannot share a bug in our cache handling.
        whole = inputs | {DECODER_IDS: np.hstack([inputs[DECODER_IDS], tokens])}
        with torch.no_grad():
            given = {name: torch.from_numpy(array) for name, array in whole.items()}
            logits = self.model(**given, use_cache=False, return_dict=True).logits.numpy()
        expected = {f"{STEP_LOGITS}{step}": logits[:, [step]] for step in range(1, steps + 1)}
        return first | {DECODER_IDS: tokens[:, :1].copy(), NEXT_TOKENS: tokens}, expected

    def forward(self, inputs: Tensors) -> Tensors:
        if ENCODED in inputs:
            return self._step(inputs)
        outputs = self.model(**inputs, use_cache=True, return_dict=True)
        if not isinstance(cache := outputs.past_key_values, transformers.EncoderDecoderCache):
            raise PacelineError("this model keeps no KV cache: set `scenarios: [single]`")
        return {
            "logits": outputs.logits,
            **flattened(cache.self_attention_cache, PRESENT),
            **flattened(cache.cross_attention_cache, CROSS),
            ENCODED: outputs.encoder_last_hidden_state,
        }

    def _step(self, inputs: Tensors) -> Tensors:
        own, cross = (restored(inputs, prefix) for prefix in (PAST, CROSS))
        cache = transformers.EncoderDecoderCache(own, cross)
        cache.is_updated = dict.fromkeys(range(len(cross.layers)), True)
        outputs = self.model(
            **{name: inputs[name] for name in (MASK, DECODER_IDS) if name in inputs},
            encoder_outputs=BaseModelOutput(last_hidden_state=inputs[ENCODED]),
            past_key_values=cache,
            use_cache=True,
            return_dict=True,
        )
        return {"logits": outputs.logits} | flattened(own, PRESENT)

    def _started(self, inputs: Arrays) -> Arrays:
        places = (self.config, self.model.generation_config, getattr(self.config, "decoder", None))
        keys = ("decoder_start_token_id", "bos_token_id")
        found = (getattr(place, key, None) for key in keys for place in places)
        start = next((token for token in found if token is not None), 0)
        return inputs | {DECODER_IDS: np.full((len(inputs[self.names[0]]), 1), start, np.int64)}

    def _step_inputs(self, inputs: Arrays, outputs: Tensors) -> Arrays:
        """Give the inputs of the step after these outputs, with its greedy token."""
        cache = {name.replace(PRESENT, PAST): t.contiguous().numpy() for name, t in outputs.items()}
        token = cache.pop("logits")[:, -1:].argmax(-1)
        kept = {name: a for name, a in inputs.items() if name.startswith((MASK, CROSS, ENCODED))}
        return {DECODER_IDS: token} | kept | cache

    def _greedy_tokens(self, inputs: Arrays, steps: int) -> np.ndarray:
        tokens = [inputs[DECODER_IDS]]
        for _ in range(steps - 1):
            inputs = self._step_inputs(inputs, self.run(inputs))
            tokens.append(inputs[DECODER_IDS])
        return np.hstack(tokens)

    def _require_steps(self, steps: int) -> None:
        decoder = getattr(self.config, "decoder", self.config)
        limits = (
            getattr(decoder, k, 0) for k in ("max_target_positions", "max_position_embeddings")
        )
        if 0 < (limit := next(filter(None, limits), 0)) <= steps:
            raise PacelineError(f"new_tokens {steps} is past the model's limit of {limit - 1}")


class FromText(Generating, Text):
    pass


class FromSpeech(Generating, Audio):
    pass


class FromImage(Generating, Image):
    pass
