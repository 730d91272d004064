"""The texts that a loss is computed on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from paceline.prepare.models.tables import Columns, read_records

COLUMNS = Columns([["text"], ["prompt", "completion"]])


@dataclass(frozen=True)
class Passage:
    prompt: str  # read, but not scored
    completion: str


def read_passages(path: Path) -> list[Passage]:
    return read_records(path, COLUMNS, _passage)


def _passage(_: int, fields: dict[str, Any]) -> Passage:
    for name, value in fields.items():
        if not isinstance(value, str):
            raise ValueError(f"`{name}` must be text, not {value!r:.40}")
    if fields.get("text") and fields.get("completion"):
        raise ValueError("it has both `text` and `completion`: keep one")
    if fields.get("text", "").strip():
        return Passage("", fields["text"])
    if "prompt" in fields and fields.get("completion"):
        return Passage(fields["prompt"], fields["completion"])
    raise ValueError(f"it needs {COLUMNS}, and not empty")
