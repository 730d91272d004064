"""The append-only record of runs: one file each, which no rule owns."""

import math
import uuid
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from tabulate import tabulate

from paceline.plan.digests import digest
from paceline.report import wording
from paceline.report.past import latest_records, recorded_heats, say_passed_over
from paceline.report.result import CellResult, RunResult
from paceline.store.artifacts import write_whole
from paceline.store.records import Record, Samples

STAMP = "%Y%m%dT%H%M%SZ"
# Heats may be dated by another machine's clock.
CLOCK_SKEW = timedelta(days=1)
COLUMNS = (
    "measured",
    "version",
    "commit",
    "p50 ms",
    "ratio [interval]",
    "against",
    "result",
    "operator",
)


SomeRecord = TypeVar("SomeRecord", bound=Record)


class _WithoutSamples(Record):
    format: Literal[1] = 1
    recorded: str
    result: RunResult


class HistoryRecord(_WithoutSamples):
    # This holds, by heat id, the samples of the heats that no earlier run recorded.
    samples: dict[str, Samples]


def append(result: RunResult, folder: Path) -> Path | None:
    """Record the run, if it holds a heat that no earlier record does."""
    new = {
        cell.provenance.heat_id: (cell.provenance.measured, cell.summary.samples_path)
        for cell in result.cells
        if cell.provenance.heat_id
    } | {row.heat_id: (row.measured, row.samples_path) for row in result.ranking}
    if not new:
        return None
    oldest = min(datetime.fromisoformat(measured) for measured, _ in new.values())
    for known in recorded_heats(_since(folder, oldest - CLOCK_SKEW)):
        new.pop(known, None)
    if not new:
        return None
    now = datetime.now(UTC)
    # The samples are copied as they were stored. The result was made from them, so they are whole.
    record = {
        "format": 1,
        "recorded": now.isoformat(),
        "result": msgspec.Raw(result.model_dump_json()),
        "samples": {heat: msgspec.Raw(Path(path).read_bytes()) for heat, (_, path) in new.items()},
    }
    path = folder / f"{now:{STAMP}}-{uuid.uuid4().hex[:8]}.json"
    write_whole(path, msgspec.json.encode(record))
    return path


def read(folder: Path, since: datetime | None = None) -> Iterator[HistoryRecord]:
    return _opened(_since(folder, since), HistoryRecord)


def _since(folder: Path, since: datetime | None) -> list[Path]:
    return [p for p in sorted(folder.glob("*.json")) if not since or p.name >= f"{since:{STAMP}}"]


def series_key(cell: CellResult) -> str:
    """Identify a cell's series in the history. Other hardware or settings start a new one."""
    row, source = cell.summary, cell.provenance
    hardware = source.machine.hardware if source.machine else ""
    settings = [hardware, source.device, source.scenario_options]
    return digest([row.model, row.shape, row.branch, row.device, *settings])


def series(
    folder: Path, labels: Mapping[str, str], most_bytes: float = math.inf
) -> list[list[CellResult]]:
    """List each cell's measurements, oldest first, from the latest `most_bytes` of records."""
    found: dict[str, dict[str, CellResult]] = {}
    for record in _opened(latest_records(folder, most_bytes), _WithoutSamples):
        for cell in record.result.cells:
            row, source = cell.summary, cell.provenance
            if source.machine and all(getattr(row, key) == name for key, name in labels.items()):
                heats = found.setdefault(series_key(cell), {})
                heats.setdefault(source.heat_id, cell)
                # A heat that gained pairs later replaces its earlier self.
                for earlier in source.earlier_heat_ids:
                    heats.pop(earlier, None)
    ordered = [sorted(s.values(), key=lambda c: c.provenance.measured) for s in found.values()]
    return sorted(ordered, key=lambda cells: cells[0].summary.title)


def _opened(paths: Iterable[Path], kind: type[SomeRecord]) -> Iterator[SomeRecord]:
    for path in paths:
        try:
            yield kind.model_validate_json(path.read_bytes())
        except (OSError, ValueError):
            say_passed_over(path)


def describe(cells: list[CellResult], all_metrics: bool = False) -> str:
    first, machine = cells[0].summary, cells[0].provenance.machine
    assert machine
    rows = [
        [
            cell.provenance.measured,
            cell.summary.runtime_version,
            cell.provenance.recipe.get("commit", "")[:10],
            wording.milliseconds(cell.summary.p50_ms),
            wording.ratio_with_interval(cell.comparison),
            cell.comparison.baseline if cell.comparison else "",
            ", ".join(wording.states(cell)),
            cell.comparison.top_operator if cell.comparison else "",
        ]
        for cell in cells
    ]
    shown = [cell.metrics if all_metrics else wording.further_metrics(cell) for cell in cells]
    columns = (*COLUMNS, "metrics") if any(shown) else COLUMNS
    for row, metrics in zip(rows, shown, strict=True) if any(shown) else []:
        row.append(wording.metric_verdicts(metrics))
    where = f"{first.card or machine.cpu} ({machine.hardware})"
    hardware = f"{where}, {first.precision}, threads: {first.threads}"
    return f"{first.title}\n{hardware}\n{tabulate(rows, columns, disable_numparse=True)}\n"
