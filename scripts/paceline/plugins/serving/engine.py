"""The session of a language model in a server: it is asked for text, and not for tensors."""

from __future__ import annotations

import math
import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from paceline.plugins.records import UNSAID, Refusal
from paceline.plugins.runtime import Session
from paceline.plugins.serving.server import Server
from paceline.plugins.serving.vocabulary import Vocabulary

LETTERS = b"[A-Za-z]+"


@dataclass
class Completion:
    """One streamed answer. Its times are those of `time.perf_counter_ns`."""

    sent_ns: int
    # A chunk may hold several tokens. The last one ends the answer, and may hold none.
    chunks_ns: list[int] = field(default_factory=list)
    has_empty_end: bool = False
    text: str = ""
    # For each token, these are the log probabilities of the likeliest ones and of the chosen one.
    choices: list[dict[int, float]] = field(default_factory=list)
    # These counts are the server's own.
    prompt_tokens: int = 0
    cached_tokens: int = 0
    tokens: int = 0


class Engine(Session):
    """A runtime that `serves` returns one of these. It needs `complete` and `identity`."""

    # Its answers are checked on this many of each position's likeliest tokens.
    most_choices = 20

    def __init__(self, server: Server, model: str) -> None:
        self.server, self.vocabulary = server, Vocabulary(model)
        self._latest_word = -1

    @abstractmethod
    def complete(
        self,
        prompt: Sequence[int],
        count: int,
        choices: int = 0,
        may_cache: bool = False,
        forced: int | None = None,
    ) -> Completion:
        """Ask for `count` greedy tokens, or for `forced` ones. Threads call this at once."""

    def tokenise(self, text: str, is_start: bool) -> list[int]:
        raise Refusal("this server has no tokenizer that can be asked")

    def token_losses(self, ids: Sequence[int]) -> list[float] | None:
        """Give the loss of each token after the first, or None if it cannot score a text."""
        return None

    def run(self, feeds: dict[str, Any]) -> dict[str, Any]:
        raise Refusal("a server takes requests, and no tensors")

    def processes(self) -> list[int]:
        return self.server.processes

    def generate(self, prompt: Sequence[int], count: int, may_cache: bool) -> Completion:
        """Make a timed request, which must be the same work on every side."""
        answer = self.complete(prompt, count, may_cache=may_cache)
        if answer.prompt_tokens != len(prompt):
            raise self.server.fault(
                f"read a prompt of {len(prompt)} tokens as {answer.prompt_tokens}"
            )
        if answer.tokens != count:
            how = "stopped early, after" if answer.tokens < count else "generated"
            raise self.server.fault(f"{how} {answer.tokens} tokens where {count} were asked for")
        if answer.cached_tokens and not may_cache:
            raise Refusal(
                f"the server took {answer.cached_tokens} of the prompt's {len(prompt)} tokens from "
                "its prefix cache: turn that off, or give the scenario `cached_prefix: true`"
            )
        return answer

    def follow(self, prompt: Sequence[int], tokens: Sequence[int]) -> list[Any]:
        """Give a row for what comes after the prompt, and after each of the reference's tokens.

        It generates freely, so that its real decode steps are checked. Where it leaves those
        tokens, it starts again behind that place. A row holds log probabilities, or else marks the
        tokens that its text allows. It says nothing where a text cannot stand for the tokens.
        """
        rows: list[Any] = []
        reach = len(tokens) + 1
        while (done := len(rows)) <= len(tokens):
            known, ahead = [*prompt, *tokens[:done]], [*tokens[done:], None][:reach]
            answer = self.complete(known, len(ahead), self.most_choices, may_cache=done > 0)
            if answer.prompt_tokens != len(known):
                rows.append(self._row({}) if self.gives_choices else self._marks([]))
            elif not self.gives_choices:
                rows += self._follow_text(answer.text.encode(errors="replace"), ahead)
            elif 0 < len(answer.choices) == answer.tokens:
                for choices, token in zip(answer.choices, ahead):
                    rows.append(self._row(choices))
                    if next(iter(choices), None) != token:
                        break
            else:
                # A server leaves out the tokens that end within a character.
                rows.append(self._row(self.choices_after(known, may_cache=True)))
            # A wrong model leaves them at every step, and what it says after that is of no use.
            reach = 2 * (len(rows) - done)
        return rows

    def choices_after(
        self, known: Sequence[int], most: int = 0, may_cache: bool = False
    ) -> dict[int, float]:
        answer = self.complete(known, 1, most or self.most_choices, may_cache, self._plain_token)
        if not answer.choices:
            raise self.server.fault("gave probabilities for some tokens, but not for others")
        return answer.choices[0]

    @cached_property
    def gives_choices(self) -> bool:
        plain = self._plain_token
        return bool(self.complete([plain], 1, self.most_choices, forced=plain).choices)

    def unseen(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """Move the second word to the end, and replace a word, as short prompts would come round.

        As text, the prompt then still has as many tokens.
        """
        ids = inputs["input_ids"].copy()
        for row in ids:
            starts = [i for i in range(1, len(row)) if self._starts_word(row[i])]
            if len(starts) > 1:
                row[starts[0] :] = np.roll(row[starts[0] :], starts[0] - starts[1])
            alone = (i for i in range(len(row) - 1) if all(map(self._starts_word, row[i : i + 2])))
            place = next(alone, 0)
            row[place] = self._word_after(row[place])
        return {**inputs, "input_ids": ids}

    def _word_after(self, token: int) -> int:
        """Give one that it has not given before, with a space in front if this token has one."""
        pieces, word = self.vocabulary.pieces, re.compile(b" " * self._starts_word(token) + LETTERS)
        later = (i for i in range(self._latest_word + 1, len(pieces)) if i != token)
        self._latest_word = next((i for i in later if word.fullmatch(pieces[i])), self._plain_token)
        return self._latest_word

    def _starts_word(self, token: int) -> bool:
        return self.vocabulary.pieces[token].startswith(b" ")

    @cached_property
    def _plain_token(self) -> int:
        return next(i for i, piece in enumerate(self.vocabulary.pieces) if piece.isalpha())

    def _follow_text(self, text: bytes, ahead: Sequence[int | None]) -> list[Any]:
        rows = []
        for token in ahead:
            is_hidden = token is not None and not self.vocabulary.is_text(token)
            possible = [] if is_hidden else self.vocabulary.starting(text)
            rows.append(self._marks(possible))
            if token is None or token not in possible:
                break
            text = text[len(self.vocabulary.pieces[token]) :]
        return rows

    def _row(self, choices: Mapping[int, float]) -> Any:
        row = np.full(max(len(self.vocabulary.pieces), max(choices, default=0) + 1), UNSAID, "f4")
        row[list(choices)] = list(choices.values())
        return row

    def _marks(self, tokens: list[int]) -> Any:
        row = np.zeros(len(self.vocabulary.pieces), bool)
        row[tokens] = True
        return row


def choices_of(entry: Mapping[str, Any]) -> dict[int, float]:
    """Read llama-server's entry for a token. The chosen one comes first, and NaN comes as null."""
    every = (entry, *entry["top_logprobs"])
    return {each["id"]: math.nan if each["logprob"] is None else each["logprob"] for each in every}
