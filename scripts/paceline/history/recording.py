"""The append-only record of runs: one file each, which no rule owns."""

import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec

from paceline.history.reading import recorded_heats
from paceline.judge.result import RunResult
from paceline.store.artifacts import write_whole

STAMP = "%Y%m%dT%H%M%SZ"
# Heats may be dated by another machine's clock.
CLOCK_SKEW = timedelta(days=1)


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
    since = f"{oldest - CLOCK_SKEW:{STAMP}}"
    for known in recorded_heats([path for path in folder.glob("*.json") if path.name >= since]):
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
