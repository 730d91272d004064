"""Read the history's records as series of measurements."""

import contextlib
import functools
import itertools
import json
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, cast

import msgspec

from paceline.gate import wording
from paceline.history.stored import Comparison, Heats, Machine, Metric, Provenance, Run, Summary
from paceline.history.suites import SUITE_MODEL, as_cells
from paceline.judge.result import CellResult, metric_verdict
from paceline.support.credentials import redacted, shown_recipe

DAMAGED = (OSError, ValueError, msgspec.MsgspecError)


class Version(msgspec.Struct, gc=False):
    """What one side of a run was made of."""

    recipe: dict[str, str]
    settings: dict[str, Any]
    runtime_version: str

    @property
    def commit(self) -> str:
        return self.recipe.get("commit", "")


class Measurement(msgspec.Struct, gc=False):
    # This is the name of the run's file in the history, without its ending.
    run: str
    measured: str
    machine: Machine
    summary: Summary
    comparison: Comparison | None
    metrics: tuple[Metric, ...]
    lacking: dict[str, str] | None
    version: Version
    baseline: Version | None
    rates: tuple[str, ...]
    unchecked: tuple[str, ...] = ()
    is_unshown: bool = False

    @property
    def as_cell(self) -> CellResult:
        """It has all that the wording of a cell's states and metrics reads."""
        return cast(CellResult, self)

    @property
    def states(self) -> list[str]:
        return wording.states(self.as_cell)

    @property
    def ratios(self) -> tuple[Metric, ...]:
        """The first release stored no metrics, so there the comparison stands for `latency`."""
        if self.metrics or not (row := self.comparison):
            return self.metrics
        return (Metric("latency", row.ratio, row.ci_low, row.ci_high, metric_verdict(row.verdict)),)


Series = list[Measurement]
SeriesKey = tuple[str, ...]


def series_key(row: Any, hardware: str, device: Any, scenario_options: Any) -> SeriesKey:
    """Other hardware or settings start a new series. The settings are given as JSON."""
    return row.model, row.shape, row.branch, row.device, hardware, device, scenario_options


def key_of(cell: CellResult) -> SeriesKey:
    source = cell.provenance
    settings = (json.dumps(s, sort_keys=True) for s in (source.device, source.scenario_options))
    return series_key(cell.summary, source.machine.hardware if source.machine else "", *settings)


def latest_records(folder: Path, most_bytes: float) -> list[Path]:
    """List the latest records that fit in `most_bytes`, oldest first."""
    newest = sorted(folder.glob("*.json"), reverse=True)
    sizes = itertools.accumulate(path.lstat().st_size for path in newest)
    paths = [path for path, size in zip(newest, sizes, strict=True) if size <= most_bytes]
    return paths[::-1]


def say_passed_over(path: Path) -> None:
    print(f"passed over {path}: damaged, or from a newer Paceline", file=sys.stderr)


def read_series(
    folder: Path,
    labels: Mapping[str, str],
    most_bytes: float = math.inf,
    suites_from: float = math.inf,
) -> dict[SeriesKey, Series]:
    """Give each cell's measurements, oldest first, from the latest `most_bytes` of records.

    A suite has a series too, if it has `suites_from` cells.
    """
    found: dict[SeriesKey, dict[str, Measurement]] = {}
    version_of = functools.cache(_version)
    for path in latest_records(folder, most_bytes):
        try:
            entries = list(_entries(path, labels, version_of, suites_from))
        except DAMAGED:
            say_passed_over(path)
            continue
        for key, source, measurement in entries:
            heats = found.setdefault(key, {})
            if source.heat_id not in heats or measurement.summary.model == SUITE_MODEL:
                heats[source.heat_id] = measurement
            # A heat that gained pairs later replaces its earlier self.
            for earlier in source.earlier_heat_ids:
                heats.pop(earlier, None)
    return {key: sorted(found[key].values(), key=lambda m: m.measured) for key in sorted(found)}


def recorded_heats(paths: list[Path]) -> Iterator[str]:
    """Yield the ids of the heats whose samples these records hold. A damaged one holds none."""
    for path in paths:
        with contextlib.suppress(*DAMAGED):
            yield from msgspec.json.decode(path.read_bytes(), type=Heats).samples


def _entries(
    path: Path, labels: Mapping[str, str], version_of: Callable[..., Version], suites_from: float
) -> Iterator[tuple[SeriesKey, Provenance, Measurement]]:
    result, versions = msgspec.json.decode(path.read_bytes(), type=Run, strict=False).result, {}
    large = (suite for suite in result.suite if suite.cells >= suites_from)
    result.cells += [cell for suite in large for cell in as_cells(suite, result.cells)]
    for cell in result.cells:
        row, source = cell.summary, cell.provenance
        versions[row.model, row.shape, row.device, row.branch] = version_of(
            bytes(source.recipe), bytes(source.device), row.runtime_version
        )
    run = path.stem
    for cell in result.cells:
        row, source, compared = cell.summary, cell.provenance, cell.comparison
        if not source.machine or any(getattr(row, k) != name for k, name in labels.items()):
            continue
        where = row.model, row.shape, row.device
        measurement = Measurement(
            *(run, source.measured, source.machine, row, compared, cell.metrics),
            cell.lacking or None,
            versions[*where, row.branch],
            versions.get((*where, compared.baseline)) if compared else None,
            result.rates,
            cell.unchecked,
            cell.is_unshown,
        )
        settings = _in_order(bytes(source.device)), _in_order(bytes(source.scenario_options))
        yield series_key(row, source.machine.hardware, *settings), source, measurement


def _version(recipe: bytes, settings: bytes, runtime_version: str) -> Version:
    parts = msgspec.json.decode(recipe, type=dict[str, str])
    parts = shown_recipe(parts)
    shared = {sys.intern(key): sys.intern(value) for key, value in parts.items()}
    return Version(
        shared, redacted(msgspec.json.decode(settings, type=dict[str, Any])), runtime_version
    )


@functools.cache
def _in_order(settings: bytes) -> str:
    return json.dumps(json.loads(settings), sort_keys=True)
