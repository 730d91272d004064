"""The records of a model's `evaluate`."""

from pathlib import Path
from typing import Any, NamedTuple

from paceline.prepare.models.tables import Columns, plain, read_records

MOST_RECORDS = 100_000


class Labelled(NamedTuple):
    line: int
    texts: list[str]
    label: str


def read_labelled(path: Path, texts: list[str], label: str) -> list[Labelled]:
    count = 0

    def make(line: int, fields: dict[str, Any]) -> Labelled:
        nonlocal count
        if (count := count + 1) > MOST_RECORDS:
            raise ValueError(
                f"the file is past the limit of {MOST_RECORDS:,} records: take a sample"
            )
        *own, given = (_text(name, fields.get(plain(name))) for name in (*texts, label))
        return Labelled(line, own, given)

    return read_records(path, Columns([[*texts, label]]), make)


def _text(name: str, value: Any) -> str:
    if not isinstance(value, str | int | float | None):
        raise ValueError(f"`{name}` must be text or a number, not {value!r:.40}")
    # pandas writes a missing value as NaN.
    if value is None or value != value or not str(value).strip():
        raise ValueError(f"`{name}` is empty")
    return str(value).strip()
