"""The CSV tables."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path

from paceline.records import Record
from paceline.report import files
from paceline.report.result import ChangeRow, ComparisonRow, OperatorRow, RunResult, SummaryRow
from paceline.store import write_whole

# A spreadsheet would run text that starts with one of these.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_tables(result: RunResult) -> None:
    cells = result.cells
    _write(files.SUMMARY, SummaryRow, (cell.summary for cell in cells))
    _write(files.COMPARISON, ComparisonRow, (cell.comparison for cell in cells if cell.comparison))
    _write(files.OPERATORS, OperatorRow, (row for cell in cells for row in cell.operators))
    _write(files.CHANGES, ChangeRow, (row for cell in cells for row in cell.changes))


def _write(path: Path, kind: type[Record], rows: Iterable[Record]) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(kind.model_fields)
    writer.writerows([_field(getattr(row, name)) for name in kind.model_fields] for row in rows)
    write_whole(path, text.getvalue())


def _field(value: object) -> object:
    match value:
        case float():
            return f"{value:.6g}"
        case dict():
            return _field("; ".join(f"{key}: {count}" for key, count in value.items()))
        case list():
            return _field("; ".join(value))
        case str() if value.startswith(FORMULA_STARTS):
            return f"'{value}"
    return value
