from collections import Counter
from collections.abc import Callable
from pathlib import Path


def prepare(text: str, stop_words: list[str]) -> list[str]:
    return [word for word in text.lower().split() if word not in stop_words]


def build() -> tuple[Callable[[str, int], object], list[tuple[str, int]]]:
    stop_words = Path("stop.txt").read_text().split()

    def keywords(text: str, count: int) -> list[tuple[str, int]]:
        return Counter(prepare(text, stop_words)).most_common(count)

    return keywords, [("The cat sat on the mat", 3), ("A dog saw the cat. " * 50, 2)]
