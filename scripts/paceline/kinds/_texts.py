"""The bundled text, from which prompts are cut."""

from pathlib import Path

import numpy as np

SAMPLE_TEXT = Path(__file__).with_name("sample_text.txt")


def words_from(text: str, tokens: int, random: np.random.Generator) -> str:
    """Take twice as many words as tokens, since a tokenizer may drop some."""
    words = text.split()
    start = random.integers(len(words))
    return " ".join(words[(start + index) % len(words)] for index in range(2 * tokens))
