"""The append-only record of runs: one file each, which no rule owns."""

import sys
import uuid
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

from tabulate import tabulate

from paceline.plan.digests import digest
from paceline.records import Record, Samples
from paceline.report import wording
from paceline.report.result import CellResult, RunResult
from paceline.store import write_whole

STAMP = "%Y%m%dT%H%M%SZ"
# Heats may be dated by another machine's clock.
CLOCK_SKEW = timedelta(days=1)
COLUMNS = ("measured", "version", "commit", "p50 ms", "ratio [interval]", "result", "operator")


class HistoryRecord(Record):
    format: Literal[1] = 1
    recorded: str
    result: RunResult
    # Of the heats that this run was the first to record, by heat id.
    samples: dict[str, Samples]


def append(result: RunResult, folder: Path) -> Path | None:
    """Record the run, if it holds a heat that no earlier record does."""
    new = {cell.provenance.heat_id: cell for cell in result.cells if cell.provenance.heat_id}
    if not new:
        return None
    oldest = min(datetime.fromisoformat(cell.provenance.measured) for cell in new.values())
    for record in read(folder, since=oldest - CLOCK_SKEW):
        new = {heat: cell for heat, cell in new.items() if heat not in record.samples}
    if not new:
        return None
    now = datetime.now(UTC)
    samples = {
        heat: Samples.model_validate_json(Path(cell.summary.samples_path).read_bytes())
        for heat, cell in new.items()
    }
    path = folder / f"{now:{STAMP}}-{uuid.uuid4().hex[:8]}.json"
    write_whole(
        path,
        HistoryRecord(recorded=now.isoformat(), result=result, samples=samples).model_dump_json(),
    )
    return path


def read(folder: Path, since: datetime | None = None) -> Iterator[HistoryRecord]:
    for path in sorted(folder.glob("*.json")):
        if since is None or path.name >= f"{since:{STAMP}}":
            try:
                yield HistoryRecord.model_validate_json(path.read_bytes())
            except ValueError:
                print(f"passed over {path}: damaged, or from a newer Paceline", file=sys.stderr)


def series(folder: Path, labels: Mapping[str, str]) -> list[list[CellResult]]:
    """Each cell's measurements, oldest first. Other hardware or settings start another series."""
    found: dict[str, dict[str, CellResult]] = {}
    for record in read(folder):
        for cell in record.result.cells:
            row, source = cell.summary, cell.provenance
            if source.machine and all(getattr(row, key) == name for key, name in labels.items()):
                names = [row.model, row.shape, row.branch, row.device]
                key = digest([names, source.machine.hardware, source.device])
                found.setdefault(key, {}).setdefault(source.heat_id, cell)
    ordered = [sorted(s.values(), key=lambda c: c.provenance.measured) for s in found.values()]
    return sorted(ordered, key=lambda cells: cells[0].summary.title)


def describe(cells: list[CellResult]) -> str:
    first, machine = cells[0].summary, cells[0].provenance.machine
    assert machine
    rows = [
        [
            cell.provenance.measured,
            cell.summary.runtime_version,
            cell.provenance.recipe.get("commit", "")[:10],
            wording.milliseconds(cell.summary.p50_ms),
            wording.ratio_with_interval(cell.comparison),
            ", ".join(wording.states(cell)),
            cell.comparison.top_operator if cell.comparison else "",
        ]
        for cell in cells
    ]
    hardware = f"{machine.cpu} ({machine.hardware}), {first.precision}, threads: {first.threads}"
    return f"{first.title}\n{hardware}\n{tabulate(rows, COLUMNS, disable_numparse=True)}\n"
