"""Text encoders with any head, and encoder-decoders."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import transformers

from paceline.kinds._texts import SAMPLE_TEXT, from_line, words_from
from paceline.kinds.checkpoint.files import TOKENIZER_FILES, matching
from paceline.kinds.checkpoint.tasks.base import SEED, Arrays, Axes, Task
from paceline.prepare.models.made_up import padded_mask
from paceline.support.errors import PacelineError

TEXT_AXES = {0: "batch", 1: "sequence"}


class Text(Task):
    MAIN_INPUTS: tuple[str, ...] = ("input_ids",)
    # If these are set before the inputs are made, each row is one of them, and not the sample text.
    lines: Sequence[str] = ()
    # Each set of inputs takes the lines that follow the last one's.
    sets_made = 0
    # With this set, tokens are drawn from the whole vocabulary, and their types from all types.
    has_any_tokens = False
    is_padded = True

    @cached_property
    def tokenizer(self) -> Any | None:
        if matching(os.listdir(self.folder), TOKENIZER_FILES):
            return transformers.AutoTokenizer.from_pretrained(self.folder, **self.local)
        self.warnings.append("the model has no tokenizer, so its inputs are seeded random tokens")
        return None

    @property
    def text_config(self) -> Any:
        return self.config

    @property
    def longest_sequence(self) -> int | None:
        limit = getattr(self.text_config, "max_position_embeddings", None)
        embeddings = getattr(getattr(self.model, "base_model", None), "embeddings", None)
        # RoBERTa and its kin count positions from just past the padding index.
        padding = getattr(getattr(embeddings, "position_embeddings", None), "padding_idx", None)
        return limit - padding - 1 if limit and padding is not None else limit

    def require_length(self, length: int, what: str = "sequence") -> None:
        if 0 < (self.longest_sequence or 0) < length:
            raise PacelineError(
                f"{what} {length} is past the model's limit of {self.longest_sequence} tokens"
            )

    def axes(self) -> Axes:
        has_types = getattr(self.config, "type_vocab_size", 0) > 1
        return dict.fromkeys(
            ["input_ids", "attention_mask", "token_type_ids"][: 2 + has_types], TEXT_AXES
        )

    def trace_sizes(self) -> dict[str, int]:
        return {"batch": 3, "sequence": 8, "target": 5}

    def make(self, shape: dict[str, int]) -> Arrays:
        self.require_length(shape["sequence"])
        mask = self.mask(shape)
        if "attention_mask" not in self.names:
            mask[:] = 1  # With no mask to hide it, padding would be read as text.
        ids = self.token_rows(mask)
        kinds = max(1, getattr(self.config, "type_vocab_size", 1)) if self.has_any_tokens else 1
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % kinds}

    def mask(self, shape: dict[str, int]) -> np.ndarray:
        mask = padded_mask(batch := shape["batch"], width := shape["sequence"])
        if self.lines and self.is_padded:
            lines = (
                self.lines[(self.sets_made * batch + n) % len(self.lines)] for n in range(batch)
            )
            lengths = np.array([len(self._encoded(line, width)) for line in lines])
            return (np.arange(width) < lengths[:, None]).astype(np.int64)
        return mask if self.seed == SEED and self.is_padded else np.ones_like(mask)

    def token_rows(self, mask: np.ndarray, seed: int = 0) -> np.ndarray:
        padding = getattr(self.text_config, "pad_token_id", None) or 0
        ids = np.full_like(mask, padding if 0 <= padding < self.text_config.vocab_size else 0)
        random = np.random.default_rng(self.seed + seed)
        for line, (row, kept) in enumerate(
            zip(ids, mask != 0, strict=True), self.sets_made * len(ids)
        ):
            row[kept] = self._tokens(int(kept.sum()), random, line)
        return ids

    def _tokens(self, length: int, random: np.random.Generator, line: int) -> list[int]:
        if self.lines:
            own = self._encoded(self.lines[line % len(self.lines)], length)
            is_whole = len(own) == length
            return own if is_whole else self._encoded(from_line(self.lines, line, length), length)
        if self.tokenizer is None or self.has_any_tokens:
            return list(random.integers(self.text_config.vocab_size, size=length))
        return self._encoded(
            words_from(SAMPLE_TEXT.read_text(encoding="utf-8"), length, random), length
        )

    def _encoded(self, text: str, length: int) -> list[int]:
        if self.tokenizer is None:
            raise PacelineError("the model has no tokenizer, so it cannot take a text file")
        return list(self.tokenizer(text, truncation=True, max_length=length)["input_ids"][:length])


class EncoderDecoder(Text):
    """An encoder-decoder, run as one pass in which the decoder is given its whole target."""

    def axes(self) -> Axes:
        return super().axes() | {"decoder_input_ids": {0: "batch", 1: "target"}}

    def make(self, shape: dict[str, int]) -> Arrays:
        if "decoder_input_ids" not in self.names:
            raise PacelineError("`inputs` needs decoder_input_ids too")
        length = shape.get("target", shape["sequence"])
        self.require_length(length, "target")
        target = self.token_rows(np.ones((shape["batch"], length), np.int64), 1)
        target[:, 0] = getattr(self.config, "decoder_start_token_id", None) or 0
        return super().make(shape) | {"decoder_input_ids": target}
