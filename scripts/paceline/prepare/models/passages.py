"""Read the texts that a loss is computed on, from JSONL or CSV as people save them."""

import csv
import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from paceline.prepare.models.user_files import read_text
from paceline.support.errors import PacelineError

COLUMNS = ("text", "prompt", "completion")
WANTED = "`text`, or `prompt` and `completion`"
DELIMITERS = ",;\t"
MOST_LINES_TO_HEADER = 4
LARGEST_BYTES = 256 << 20


@dataclass(frozen=True)
class Passage:
    prompt: str  # read, but not scored
    completion: str


def read_passages(path: Path) -> list[Passage]:
    if path.stat().st_size > LARGEST_BYTES:
        raise PacelineError(f"{path} is past the limit of {LARGEST_BYTES >> 20} MiB: take a sample")
    # Normalise line breaks, in quoted cells too, since CRLF would give different tokens.
    lines = io.StringIO(read_text(path), newline=None).readlines()
    rows = _csv_rows if path.suffix.lower() == ".csv" else _json_rows
    try:
        passages = [_passage(line, row) for line, row in rows(lines)]
    except ValueError as error:
        raise PacelineError(f"{path}, {error}") from None
    if not passages:
        raise PacelineError(f"{path} holds no text")
    return passages


def _json_rows(lines: list[str]) -> Iterator[tuple[int, list[tuple[str, Any]]]]:
    for number, line in enumerate(lines, 1):
        # Files that were joined end to end keep their byte order marks.
        if line := line.strip().lstrip("\ufeff"):
            try:
                row = json.loads(line, object_pairs_hook=tuple)
            except json.JSONDecodeError as error:
                raise ValueError(f"line {number}: not one whole JSON object: {error.msg}") from None
            if not isinstance(row, tuple):
                raise ValueError(f"line {number}: each line must be an object with {WANTED}")
            yield number, list(row)


def _csv_rows(lines: list[str]) -> Iterator[tuple[int, list[tuple[str, Any]]]]:
    csv.field_size_limit(LARGEST_BYTES)
    first, mark, header = _header(lines)
    # A space after each delimiter of the header is layout, and not the start of a text.
    is_spaced = f"{mark} " in lines[first]
    reader = csv.reader(lines[first + 1 :], delimiter=mark, strict=True, skipinitialspace=is_spaced)
    number = first + 2
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise ValueError(
                    f"line {number}: more cells than the header has: quote text with a `{mark}`"
                )
            if any(cell.strip() for cell in cells):
                yield number, list(zip(header, cells, strict=False))
            number = first + 2 + reader.line_num
    except csv.Error as error:
        raise ValueError(f"line {number}: {error}: is a quote left open?") from None


def _header(lines: list[str]) -> tuple[int, str, list[str]]:
    """Find the header's line index, delimiter and names, below any title or `sep=` line."""
    filled = [(n, line) for n, line in enumerate(lines) if line.strip(f'{DELIMITERS} "\n')]
    marks = DELIMITERS
    for index, line in filled[:MOST_LINES_TO_HEADER]:
        if stated := re.fullmatch(r'"?sep=(.)"?[,;\s]*', line, re.IGNORECASE):
            marks = stated[1]
        for mark in marks:
            cells = next(csv.reader([line], delimiter=mark, skipinitialspace=True))
            names = [name.strip().lower() for name in cells]
            if "text" in names or {"prompt", "completion"} <= set(names):
                return index, mark, names
    raise ValueError(f"line {filled[0][0] + 1 if filled else 1}: the header must name {WANTED}")


def _passage(line: int, row: list[tuple[str, Any]]) -> Passage:
    fields: dict[str, str] = {}
    for key, value in row:
        if (name := key.strip().lower()) in COLUMNS and value is not None:
            if name in fields:
                raise ValueError(f"line {line}: `{name}` is given twice")
            if not isinstance(value, str):
                raise ValueError(f"line {line}: `{name}` must be text, not {value!r:.40}")
            fields[name] = value
    if fields.get("text") and fields.get("completion"):
        raise ValueError(f"line {line}: it has both `text` and `completion`: keep one")
    if fields.get("text", "").strip():
        return Passage("", fields["text"])
    if "prompt" in fields and fields.get("completion"):
        return Passage(fields["prompt"], fields["completion"])
    raise ValueError(f"line {line}: it needs {WANTED}, and not empty")
