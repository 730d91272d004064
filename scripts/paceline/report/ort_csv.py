"""A run's timings in the detail columns of `onnxruntime.transformers.benchmark`."""

from datetime import datetime
from pathlib import Path

from paceline.errors import PacelineError
from paceline.plan.validation import suggest
from paceline.records import Samples
from paceline.report.records import latencies_ms, percentile
from paceline.report.result import CellResult, RunResult
from paceline.report.tables import csv_text
from paceline.store import RESULTS

COLUMNS = (
    *("engine", "version", "providers", "device", "precision", "optimizer", "io_binding"),
    *("model_name", "inputs", "threads", "batch_size", "sequence_length", "custom_layer_num"),
    *("datetime", "test_times", "QPS", "average_latency_ms", "latency_variance"),
    *("latency_90_percentile", "latency_95_percentile", "latency_99_percentile"),
)


def ort_csv(result: RunResult, results: Path, branch: str | None) -> str:
    """Its columns cannot tell branches apart, nor mark a cell as inaccurate."""
    branches = list(dict.fromkeys(cell.summary.branch for cell in result.cells))
    if branch is not None and branch not in branches:
        raise PacelineError(f"--branch: the run has no `{branch}`; {suggest(branch, branches)}")
    cells = [
        cell
        for cell in result.cells
        if cell.summary.status == "ok" and branch in (None, cell.summary.branch)
    ]
    rows = [_row(cell, results) for cell in cells]
    labels = COLUMNS.index("datetime")
    owners = {tuple(row[:labels]): c.summary.branch for row, c in zip(rows, cells, strict=True)}
    if any(
        owners[tuple(row[:labels])] != c.summary.branch for row, c in zip(rows, cells, strict=True)
    ):
        raise PacelineError(
            f"these columns cannot tell the branches apart: give --branch, of {', '.join(branches)}"
        )
    return csv_text(COLUMNS, rows)


def _row(cell: CellResult, results: Path) -> list[object]:
    summary, source = cell.summary, cell.provenance
    path = results / Path(summary.samples_path).relative_to(RESULTS)
    times = latencies_ms(Samples.model_validate_json(path.read_bytes()), source.seat)
    options, target = source.device["options"], source.device["target"]
    is_ort = summary.runtime == "onnxruntime"
    optimizer = "by_script" if summary.fused_attention else "by_ort"
    # Its variance is of seconds, times 1000.
    figures = [summary.throughput, times.mean(), times.var() / 1000]
    tails = [percentile(times, percent) for percent in (90, 95, 99)]
    return [
        "torch2" if options.get("mode") == "inductor" else summary.runtime,
        summary.runtime_version,
        target if is_ort else "NA",
        "cuda" if summary.card else "cpu",
        summary.precision,
        ("no_opt" if options["optimization"] == "none" else optimizer) if is_ort else "",
        str(target != "cpu") if is_ort else "",
        " ".join(filter(None, [summary.model, summary.phase])),
        source.recipe["inputs"].count("]"),
        summary.threads,
        summary.sizes.get("batch", ""),
        summary.sizes.get("sequence", ""),
        "",
        f"{datetime.fromisoformat(source.measured).astimezone():%Y-%m-%d %H:%M:%S.%f}",
        len(times),
        *("" if value is None else f"{value:.2f}" for value in [*figures, *tails]),
    ]
