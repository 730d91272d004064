"""The CSV tables."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path

from paceline.gate.objection import ObjectionRow
from paceline.gate.objections import Decision, decide
from paceline.judge.result import (
    ChangeRow,
    ComparisonRow,
    EvaluationRow,
    MetricRow,
    OperatorRow,
    PredictionRow,
    QualityRow,
    RankRow,
    RunResult,
    SuiteRow,
    SummaryRow,
)
from paceline.store import outputs
from paceline.store.artifacts import write_whole
from paceline.store.records import Record

# A spreadsheet would run text that starts with one of these.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def tables_of(decision: Decision) -> dict[Path, tuple[type[Record], Iterable[Record]]]:
    result, cells = decision.result, decision.result.cells
    # A decoder's shapes and phases share one loss.
    losses = {(r.model, r.branch, r.device, r.mode): r for cell in cells for r in cell.quality}
    return {
        outputs.OBJECTIONS: (ObjectionRow, (objection.row for objection in decision.objections)),
        outputs.SUMMARY: (SummaryRow, (cell.summary for cell in cells)),
        outputs.COMPARISON: (ComparisonRow, (cell.comparison for cell in cells if cell.comparison)),
        outputs.SUITE: (SuiteRow, result.suite),
        outputs.METRICS: (MetricRow, (row for cell in cells for row in cell.metrics)),
        outputs.OPERATORS: (OperatorRow, (row for cell in cells for row in cell.operators)),
        outputs.CHANGES: (ChangeRow, (row for cell in cells for row in cell.changes)),
        outputs.QUALITY: (QualityRow, losses.values()),
        outputs.EVALUATION: (EvaluationRow, (row for cell in cells for row in cell.evaluation)),
        outputs.PREDICTIONS: (PredictionRow, (row for cell in cells for row in cell.predictions)),
        outputs.RANKING: (RankRow, result.ranking),
    }


def write_tables(result: RunResult) -> None:
    for path, (kind, rows) in tables_of(decide(result)).items():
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
