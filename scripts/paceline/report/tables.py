"""The CSV tables."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path

from paceline.report import files
from paceline.report.gate import Judgement, judge
from paceline.report.objection import ObjectionRow
from paceline.report.result import (
    ChangeRow,
    ComparisonRow,
    MetricRow,
    OperatorRow,
    QualityRow,
    RankRow,
    RunResult,
    SummaryRow,
)
from paceline.store.artifacts import write_whole
from paceline.store.records import Record

# A spreadsheet would run text that starts with one of these.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def tables_of(judgement: Judgement) -> dict[Path, tuple[type[Record], Iterable[Record]]]:
    result, cells = judgement.result, judgement.result.cells
    # A decoder's shapes and phases share one loss.
    losses = {(r.model, r.branch, r.device, r.mode): r for cell in cells for r in cell.quality}
    return {
        files.OBJECTIONS: (ObjectionRow, (objection.row for objection in judgement.objections)),
        files.SUMMARY: (SummaryRow, (cell.summary for cell in cells)),
        files.COMPARISON: (ComparisonRow, (cell.comparison for cell in cells if cell.comparison)),
        files.METRICS: (MetricRow, (row for cell in cells for row in cell.metrics)),
        files.OPERATORS: (OperatorRow, (row for cell in cells for row in cell.operators)),
        files.CHANGES: (ChangeRow, (row for cell in cells for row in cell.changes)),
        files.QUALITY: (QualityRow, losses.values()),
        files.RANKING: (RankRow, result.ranking),
    }


def write_tables(result: RunResult) -> None:
    for path, (kind, rows) in tables_of(judge(result)).items():
        write_whole(path, table_text(kind, rows))


def csv_text(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(map(_field, row) for row in rows)
    return text.getvalue()


def table_text(kind: type[Record], rows: Iterable[Record]) -> str:
    return csv_text(kind.model_fields, (vars(row).values() for row in rows))


def _field(value: object) -> object:
    match value:
        case float():
            return f"{value:.6g}"
        case bool():
            return str(value).lower()
        case dict():
            return _field("; ".join(f"{key}: {count}" for key, count in value.items()))
        case list():
            return _field("; ".join(value))
        case str() if value.startswith(FORMULA_STARTS):
            return f"'{value}"
    return value
