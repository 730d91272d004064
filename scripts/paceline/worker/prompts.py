"""Turn texts into a decoder's inputs, with an engine's own tokenizer and greedy tokens."""

from __future__ import annotations

import numpy as np

from paceline.plugins import Refusal
from paceline.plugins.records import NEXT_TOKENS, TEXT
from paceline.plugins.scenario import Arrays
from paceline.plugins.serving.engine import Engine


def prompts_for(engine: Engine, given: Arrays) -> Arrays:
    """The given tokens are the baseline's. They are kept if they follow the same prompts."""
    length, steps = given["input_ids"].shape[1], given[NEXT_TOKENS].shape[1]
    rows = [engine.tokenise(str(text), True)[:length] for text in given[TEXT]]
    if min(map(len, rows)) < length:
        raise Refusal(f"its tokenizer makes fewer than {length} tokens of {2 * length} words")
    tokens = given[NEXT_TOKENS]
    if rows != given["input_ids"].tolist() or tokens.max() >= len(engine.vocabulary.pieces):
        tokens = np.array([_greedy(engine, row, steps) for row in rows])
    mask = given["attention_mask"]
    return {"input_ids": np.array(rows), "attention_mask": mask, NEXT_TOKENS: tokens}


def _greedy(engine: Engine, prompt: list[int], steps: int) -> list[int]:
    tokens: list[int] = []
    for _ in range(steps):
        choices = engine.choices_after([*prompt, *tokens], 1, may_cache=bool(tokens))
        tokens.append(max(choices, key=choices.__getitem__))
    return tokens
