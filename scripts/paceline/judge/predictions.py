"""Turn a model's answers to the labelled records into predictions in the file's own terms."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from paceline.config.evaluation import Evaluate
from paceline.store.records import LabelledRecords, RecordFacts
from paceline.support.errors import PacelineError, shortened


@dataclass
class Answers:
    """What one model gave for each row, with what its records job found out."""

    vectors: np.ndarray
    facts: RecordFacts

    @property
    def has_classes(self) -> bool:
        return not self.facts.pooling and self.vectors.shape[1] > 1

    @property
    def names(self) -> list[str]:
        count, named = self.vectors.shape[1], self.facts.classes
        return named if len(named) == count else list(map(str, range(count)))

    def scores(self) -> np.ndarray:
        """Give two embeddings' cosine, a reranker's logit, or the odds of a second class."""
        vectors = self.vectors.astype(np.float64)
        if self.facts.pooling:
            units = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)
            return (units[::2] * units[1::2]).sum(axis=1)
        if vectors.shape[1] > 2:
            raise PacelineError(f"`spearman` needs a score, and it has {vectors.shape[1]} classes")
        return vectors[:, -1] - (vectors[:, 0] if self.has_classes else 0)

    def classes(self, names: list[str]) -> np.ndarray:
        """Number its predictions as `names` does. A config may list the same ones otherwise."""
        if not self.has_classes:
            raise PacelineError("it gives a score and no class, so use the metric `spearman`")
        if len(names) != len(own := self.names):
            raise PacelineError(f"it has {len(own)} classes, and the baseline's has {len(names)}")
        is_named_alike = sorted(own) == sorted(names) and len(set(own)) == len(own)
        numbers = [names.index(name) for name in own] if is_named_alike else range(len(own))
        return np.array(numbers)[self.vectors.argmax(axis=1)]


@dataclass
class Labels:
    """The file's labels. `names` are the classes of the baseline's model."""

    records: LabelledRecords
    evaluate: Evaluate
    names: list[str]

    @cached_property
    def scores(self) -> np.ndarray:
        values = list(map(_number, self.records.labels))
        for index in (index for index, value in enumerate(values) if value is None):
            raise self._unfit(index, "is no number, which a score is compared with")
        if len(set(values)) < 2:
            raise PacelineError(f"all labels of {self.evaluate.data} are equal, and rank nothing")
        return np.array(values)

    @cached_property
    def classes(self) -> np.ndarray:
        given = self.evaluate.labels
        if given and len(given) != len(self.names):
            raise PacelineError(f"`labels` has {len(given)} names for {len(self.names)} classes")
        keys = list(map(_key, self.records.labels))
        by_name = {_key(name): index for index, name in enumerate(given or self.names)}
        by_number = {_key(str(index)): index for index in range(len(self.names))}
        known = by_name if given else max(by_name, by_number, key=lambda k: len(k.keys() & keys))
        for index in (index for index, key in enumerate(keys) if key not in known):
            choices = shortened(given or self.names, most=10)
            how = f"nor a number from 0 to {len(self.names) - 1}; list the file's own in `labels`"
            raise self._unfit(index, f"is none of {choices}, {'as `labels` has' if given else how}")
        return np.array([known[key] for key in keys])

    @cached_property
    def as_written(self) -> np.ndarray:
        """Give each class as the file has it, and as a number if all of them are whole numbers."""
        written = dict(enumerate(self.evaluate.labels or self.names))
        own = dict(zip(self.classes.tolist(), self.records.labels, strict=True))
        if all(_number(label) == index for index, label in own.items()):
            return np.arange(len(self.names))
        return np.array(list((written | own).values()))

    def _unfit(self, index: int, how: str) -> PacelineError:
        line, label = self.records.lines[index], self.records.labels[index]
        return PacelineError(f"{self.evaluate.data}, line {line}: the label {label!r:.40} {how}")


def _number(label: str) -> float | None:
    try:
        value = float({"true": "1", "false": "0"}.get(label.lower(), label))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def _key(label: str) -> str | float:
    """A spreadsheet saves 1 as 1.0, and people type names in any case."""
    return label.casefold() if (value := _number(label)) is None else value
