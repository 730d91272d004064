"""The tables and the history as pandas frames."""

import math
import os
import types
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import pandas as pd

from paceline.analysis.margins import LARGE_SUITE
from paceline.gate.objections import Decision, decide
from paceline.history.changes import ChangePointRow, Search
from paceline.history.reading import Series, read_series
from paceline.history.suites import SUITE_MODEL
from paceline.judge.result import RunResult, read_result
from paceline.render.listing import history_table
from paceline.render.tables import tables_of
from paceline.store import outputs
from paceline.store.basis import require_finished
from paceline.store.records import Record
from paceline.support.errors import PacelineError
from paceline.support.paths import RESULTS

DTYPES = {str: "string", int: "Int64", float: "float64", bool: "boolean"}
TIMES = ("measured", "measured_before", "measured_after")


def _table(path: Path) -> "cached_property[pd.DataFrame]":
    return cached_property(lambda results: _frame_of(*tables_of(results._decision)[path]))


class Results:
    """A results folder. Each frame is read when it is first asked for."""

    objections = _table(outputs.OBJECTIONS)
    summary = _table(outputs.SUMMARY)
    comparison = _table(outputs.COMPARISON)
    suite = _table(outputs.SUITE)
    metrics = _table(outputs.METRICS)
    operators = _table(outputs.OPERATORS)
    changes = _table(outputs.CHANGES)
    quality = _table(outputs.QUALITY)
    evaluation = _table(outputs.EVALUATION)
    predictions = _table(outputs.PREDICTIONS)
    ranking = _table(outputs.RANKING)

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def result(self) -> RunResult:
        require_finished(self.folder)
        return read_result(self.folder / outputs.RESULT.name)

    @cached_property
    def history(self) -> pd.DataFrame:
        return _frame(*history_table(self._series({}, math.inf)))

    @cached_property
    def suite_history(self) -> pd.DataFrame:
        return _frame(*history_table(self._series({"model": SUITE_MODEL}, 1)))

    @cached_property
    def change_points(self) -> pd.DataFrame:
        return _frame_of(ChangePointRow, Search(self._series({}, LARGE_SUITE)).rows)

    @cached_property
    def _decision(self) -> Decision:
        return decide(self.result)

    def _series(self, labels: dict[str, str], suites_from: float) -> list[Series]:
        folder = self.folder / outputs.HISTORY.name
        return list(read_series(folder, labels, suites_from=suites_from).values())


def load(folder: str | os.PathLike[str] = RESULTS) -> Results:
    """Open a results folder, or the project folder that holds one."""
    for path in (Path(folder).expanduser().absolute() / name for name in ("", RESULTS)):
        if any((path / each.name).exists() for each in (outputs.RESULT, outputs.HISTORY)):
            return Results(path)
    raise PacelineError(f"{folder} holds no results: finish `paceline run` first")


def _frame_of(kind: type[Record], rows: Iterable[Record]) -> pd.DataFrame:
    columns = {name: field.annotation for name, field in kind.model_fields.items()}
    return _frame(columns, list(map(vars, rows)))


def _frame(columns: dict[str, Any], rows: list[dict[str, Any]]) -> pd.DataFrame:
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
