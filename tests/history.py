"""A history's records, opened whole, and a result as the history lists it."""

import tempfile
from pathlib import Path
from typing import Literal

from paceline.judge.result import RunResult
from paceline.render.listing import listing
from paceline.store.artifacts import write_whole
from paceline.store.records import Record, Samples


class WholeRecord(Record):
    format: Literal[1] = 1
    recorded: str
    result: RunResult
    samples: dict[str, Samples]


def records(folder):
    return [WholeRecord.model_validate_json(p.read_bytes()) for p in sorted(folder.glob("*.json"))]


def listed(result, all_metrics=False):
    record = WholeRecord(recorded="", result=result, samples={})
    with tempfile.TemporaryDirectory() as results:
        write_whole(Path(results, "history/run.json"), record.model_dump_json())
        return listing(Path(results), {}, False, False, all_metrics)
