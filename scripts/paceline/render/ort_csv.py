"""A run's timings in the detail columns of `onnxruntime.transformers.benchmark`."""

from datetime import datetime
from pathlib import Path
from typing import cast

from paceline.judge.records import latencies_ms, percentile, read_samples
from paceline.judge.result import CellResult, RunResult
from paceline.plugins import DeviceSettings
from paceline.plugins.loading import built_in
from paceline.render.tables import csv_text
from paceline.support.errors import PacelineError, suggest
from paceline.support.paths import RESULTS

COLUMNS = (
    *("engine", "version", "providers", "device", "precision", "optimizer", "io_binding"),
    *("model_name", "inputs", "threads", "batch_size", "sequence_length", "custom_layer_num"),
    *("datetime", "test_times", "QPS", "average_latency_ms", "latency_variance"),
    *("latency_90_percentile", "latency_95_percentile", "latency_99_percentile"),
)


def ort_csv(result: RunResult, results: Path, branch: str | None) -> str:
    """Render the CSV. Its columns cannot tell branches apart, nor mark a cell as inaccurate."""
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
    owned = {(tuple(row[:labels]), c.summary.branch) for row, c in zip(rows, cells, strict=True)}
    if len(owned) > len({tuple(row[:labels]) for row in rows}):
        raise PacelineError(
            f"these columns cannot tell the branches apart: give --branch, of {', '.join(branches)}"
        )
    return csv_text(COLUMNS, rows)


def _row(cell: CellResult, results: Path) -> list[object]:
    summary, source = cell.summary, cell.provenance
    path = results / Path(summary.samples_path).relative_to(RESULTS)
    times = latencies_ms(read_samples(path), source.seat)
    # A runtime from outside the package may not be installed where the results are read.
    runtime, device = built_in().runtimes.get(summary.runtime), cast(DeviceSettings, source.device)
    own = runtime.benchmark_columns(device, bool(summary.fused_attention)) if runtime else {}
    # ONNX Runtime's benchmark gives the variance in seconds squared, times 1000.
    figures = [summary.throughput, times.mean(), times.var() / 1000]
    tails = [percentile(times, percent) for percent in (90, 95, 99)]
    return [
        own.get("engine", summary.runtime),
        summary.runtime_version,
        own.get("providers", "NA"),
        "cuda" if summary.card else "cpu",
        summary.precision,
        own.get("optimizer", ""),
        own.get("io_binding", ""),
        " ".join(filter(None, [summary.model, summary.scenario_label])),
        source.recipe["inputs"].count("]"),
        summary.threads,
        summary.sizes.get("batch", ""),
        summary.sizes.get("sequence", ""),
        "",
        f"{datetime.fromisoformat(source.measured).astimezone():%Y-%m-%d %H:%M:%S.%f}",
        len(times),
        *("" if value is None else f"{value:.2f}" for value in [*figures, *tails]),
    ]
