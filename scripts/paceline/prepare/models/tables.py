"""Read named columns from CSV, JSONL or Parquet, as people save them."""

import csv
import io
import json
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from paceline.prepare.models.user_files import read_text
from paceline.support.errors import PacelineError, shortened

DELIMITERS = ",;\t"
MOST_LINES_TO_HEADER = 4
LARGEST_BYTES = 256 << 20
Row = tuple[int, list[tuple[str, Any]]]
Made = TypeVar("Made")


@dataclass(frozen=True)
class Columns:
    """A file must have all the columns of one of these groups, in any letter case."""

    groups: list[list[str]]

    @cached_property
    def names(self) -> set[str]:
        return {plain(name) for group in self.groups for name in group}

    def are_in(self, names: Collection[str]) -> bool:
        return any({plain(name) for name in group} <= set(names) for group in self.groups)

    def __str__(self) -> str:
        return ", or ".join(" and ".join(f"`{name}`" for name in group) for group in self.groups)


def plain(name: str) -> str:
    return name.strip().lower()


def read_records(
    path: Path, columns: Columns, make: Callable[[int, dict[str, Any]], Made]
) -> list[Made]:
    """`make` gets each record's line and its wanted fields, and raises ValueError at a bad one."""
    if path.stat().st_size > LARGEST_BYTES:
        raise PacelineError(f"{path} is past the limit of {LARGEST_BYTES >> 20} MiB: take a sample")
    readers = {".csv": _csv_rows, ".parquet": _parquet_rows}
    made, unit = [], "row" if path.suffix.lower() == ".parquet" else "line"
    try:
        for number, row in readers.get(path.suffix.lower(), _json_rows)(path, columns):
            try:
                made.append(make(number, _fields(row, columns)))
            except ValueError as error:
                raise ValueError(f"{unit} {number}: {error}") from None
    except ValueError as error:
        raise PacelineError(f"{path}, {error}") from None
    if not made:
        raise PacelineError(f"{path} holds no text")
    return made


def _fields(row: list[tuple[str, Any]], columns: Columns) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in row:
        if (name := plain(key)) in columns.names and value is not None:
            if name in fields:
                raise ValueError(f"`{name}` is given twice")
            fields[name] = value
    if not columns.are_in(names := [plain(key) for key, _ in row]):
        raise ValueError(f"it needs {columns}, and has {shortened(names) or 'nothing'}")
    return fields


def _lines(path: Path) -> list[str]:
    # Normalise line breaks, in quoted cells too, since CRLF would give different tokens.
    lines = io.StringIO(read_text(path), newline=None).readlines()
    # In a CSV file of one column, it would pass for a record.
    last = next((n for n in reversed(range(len(lines))) if lines[n].strip()), None)
    if last is not None and lines[last].strip() == "```":
        raise ValueError(f"line {last + 1}: this code fence was copied with the data: remove it")
    return lines


def _parquet_rows(path: Path, columns: Columns) -> Iterator[Row]:
    import pyarrow
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(path)
        if not columns.are_in(list(map(plain, names := file.schema_arrow.names))):
            raise ValueError(f"which has {shortened(names)}, needs {columns}")
        batches = file.iter_batches(columns=[n for n in names if plain(n) in columns.names])
        rows = (list(row.items()) for batch in batches for row in batch.to_pylist())
        yield from enumerate(rows, 1)
    except (pyarrow.ArrowException, OSError) as error:
        raise ValueError(f"which is no whole Parquet file: {error}") from None


def _json_rows(path: Path, columns: Columns) -> Iterator[Row]:
    for number, line in enumerate(_lines(path), 1):
        # Files that were joined end to end keep their byte order marks.
        if line := line.strip().lstrip("\ufeff"):
            try:
                row = json.loads(line, object_pairs_hook=tuple)
            except json.JSONDecodeError as error:
                raise ValueError(f"line {number}: not one whole JSON object: {error.msg}") from None
            if not isinstance(row, tuple):
                raise ValueError(f"line {number}: each line must be an object with {columns}")
            yield number, list(row)


def _csv_rows(path: Path, columns: Columns) -> Iterator[Row]:
    csv.field_size_limit(LARGEST_BYTES)
    first, mark, header = _header(lines := _lines(path), columns)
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
                yield number, list(zip(header, [*cells, *[None] * len(header)], strict=False))
            number = first + 2 + reader.line_num
    except csv.Error as error:
        raise ValueError(f"line {number}: {error}: is a quote left open?") from None


def _header(lines: list[str], columns: Columns) -> tuple[int, str, list[str]]:
    """Find the header's line index, delimiter and names, below any title or `sep=` line."""
    filled = [(n, line) for n, line in enumerate(lines) if line.strip(f'{DELIMITERS} "\n')]
    marks = DELIMITERS
    for index, line in filled[:MOST_LINES_TO_HEADER]:
        if stated := re.fullmatch(r'"?sep=(.)"?[,;\s]*', line, re.IGNORECASE):
            marks = stated[1]
        for mark in marks:
            cells = next(csv.reader([line], delimiter=mark, skipinitialspace=True))
            if columns.are_in(names := list(map(plain, cells))):
                return index, mark, names
    index, line = filled[0] if filled else (0, "")
    raise ValueError(f"line {index + 1}: the header must name {columns}, not {line.strip()!r:.80}")
