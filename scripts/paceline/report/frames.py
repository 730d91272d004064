"""The tables and the history as pandas frames."""

import os
import types
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import pandas as pd

from paceline.report import files
from paceline.report.changes import ChangePointRow, Search
from paceline.report.check import read_result
from paceline.report.gate import Judgement, judge
from paceline.report.past import Measurement, Series, read_series
from paceline.report.result import RunResult
from paceline.report.tables import FORMULA_STARTS, tables_of
from paceline.store.artifacts import RESULTS
from paceline.store.basis import require_finished
from paceline.store.records import Record
from paceline.support.errors import PacelineError

DTYPES = {str: "string", int: "Int64", float: "float64", bool: "boolean"}
TIMES = ("measured", "measured_before", "measured_after")
HISTORY_COLUMNS: dict[str, Any] = {
    **dict.fromkeys(["measured", "record", "model", "shape", "scenario", "branch", "device"], str),
    "series": int,
    "run": int,
    **dict.fromkeys(["cpu", "hardware", "runtime_version", "commit", "status"], str),
    "p50_ms": float,
    "baseline": str,
    "baseline_commit": str,
    **dict.fromkeys(["ratio", "ci_low", "ci_high"], float),
    **dict.fromkeys(["verdict", "top_operator"], str),
}


def _table(path: Path) -> "cached_property[pd.DataFrame]":
    return cached_property(lambda results: frame_of(*tables_of(results._judgement)[path]))


class Results:
    """A results folder. Each frame is read when it is first asked for."""

    objections = _table(files.OBJECTIONS)
    summary = _table(files.SUMMARY)
    comparison = _table(files.COMPARISON)
    metrics = _table(files.METRICS)
    operators = _table(files.OPERATORS)
    changes = _table(files.CHANGES)
    quality = _table(files.QUALITY)
    ranking = _table(files.RANKING)

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def result(self) -> RunResult:
        require_finished(self.folder)
        return read_result(self.folder / files.RESULT.name)

    @cached_property
    def history(self) -> pd.DataFrame:
        return history_frame(self._series)

    @cached_property
    def change_points(self) -> pd.DataFrame:
        return frame_of(ChangePointRow, Search(self._series).rows)

    @cached_property
    def _judgement(self) -> Judgement:
        return judge(self.result)

    @cached_property
    def _series(self) -> list[Series]:
        return list(read_series(self.folder / files.HISTORY.name, {}).values())


def load(folder: str | os.PathLike[str] = RESULTS) -> Results:
    """Open a results folder, or the project folder that holds one."""
    for path in (Path(folder).expanduser().absolute() / name for name in ("", RESULTS)):
        if any((path / each.name).exists() for each in (files.RESULT, files.HISTORY)):
            return Results(path)
    raise PacelineError(f"{folder} holds no results: finish `paceline run` first")


def frame_of(kind: type[Record], rows: Iterable[Record]) -> pd.DataFrame:
    columns = {name: field.annotation for name, field in kind.model_fields.items()}
    return _typed(list(map(vars, rows)), columns)


def history_frame(every: list[Series]) -> pd.DataFrame:
    rows = [
        _history_row(measurement) | {"series": number, "run": run}
        for number, series in enumerate(every, 1)
        for run, measurement in enumerate(series, 1)
    ]
    ratios = {name: float for row in rows for name in row if name not in HISTORY_COLUMNS}
    return _typed(rows, HISTORY_COLUMNS | ratios)


def csv_of(frame: pd.DataFrame) -> str:
    """Write a frame as the run's own tables are written."""
    frame = frame.copy()
    for name in frame.select_dtypes(["object", "string"]):
        text = (
            frame[name].map(lambda v: "; ".join(v) if isinstance(v, list) else v).astype("string")
        )
        frame[name] = text.mask(text.str.startswith(FORMULA_STARTS, na=False), "'" + text)
    formats: dict[str, Any] = {"float_format": "%.6g", "date_format": "%Y-%m-%dT%H:%M:%S+00:00"}
    return frame.to_csv(index=False, lineterminator="\n", **formats)


def _typed(rows: list[dict[str, Any]], columns: dict[str, Any]) -> pd.DataFrame:
    frame = pd.DataFrame(rows, columns=list(columns), dtype=object)
    frame = frame.astype({name: _dtype(annotation) for name, annotation in columns.items()})
    for name in (name for name in TIMES if name in columns):
        frame[name] = pd.to_datetime(frame[name], utc=True, format="ISO8601", errors="coerce")
    return frame


def _dtype(annotation: Any) -> str:
    if get_origin(annotation) is Literal:
        return DTYPES[str]
    is_optional = isinstance(annotation, types.UnionType)
    return DTYPES.get(get_args(annotation)[0] if is_optional else annotation, "object")


def _history_row(run: Measurement) -> dict[str, Any]:
    parts = (part for part in (run.summary, run.comparison, run.machine) if part)
    row = {key: getattr(p, key) for p in parts for key in p.__struct_fields__ if key != "runtime"}
    row |= {"measured": run.measured, "record": run.run, "commit": run.version.commit}
    row["baseline_commit"] = run.baseline.commit if run.baseline else None
    return row | {f"{metric.metric}_ratio": metric.ratio for metric in run.ratios}
