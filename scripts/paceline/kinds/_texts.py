"""The texts from which inputs are made: the bundled one, or a user's."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

SAMPLE_TEXT = Path(__file__).with_name("sample_text.txt")


def words_from(text: str, tokens: int, random: np.random.Generator) -> str:
    """Take twice as many words as tokens, since a tokenizer may drop some."""
    words = text.split()
    start = random.integers(len(words))
    return " ".join(words[(start + index) % len(words)] for index in range(2 * tokens))


def lines_of(text: str) -> list[str]:
    """A user's text file has one record a line."""
    return [line.strip() for line in re.split("[\r\n]", text) if line.strip()]


def from_line(lines: Sequence[str], first: int, tokens: int) -> str:
    """Join the lines from this one on, for a prompt that must have its whole length."""
    words = (word for index in itertools.count(first) for word in lines[index % len(lines)].split())
    return " ".join(itertools.islice(words, 2 * tokens))
