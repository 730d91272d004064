"""What the HTML report's script draws: each cell's figures, cut down to what a chart can show."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from paceline.report import files, history, wording
from paceline.report.records import latencies_ms
from paceline.report.result import CellResult, MetricRow, RunResult
from paceline.scenarios.concurrent import Concurrent
from paceline.scenarios.server import Server
from paceline.store.records import Samples

POINTS_OVER_TIME = 90
MEMORY_POINTS = 20
QUANTILES = np.linspace(0, 1, 41).clip(0, 0.99)
SHOWN_OPERATORS = 12
SHOWN_RUNS = 30
HISTORY_BYTES = 150 << 20
LOADED_SCENARIOS = (Concurrent.name, Server.name)
# The page shows these summary columns, under these labels.
FIGURES = {
    "p50_ms": "p50 ms",
    "p90_ms": "p90 ms",
    "p99_ms": "p99 ms",
    "samples": "samples",
    "throughput": "items/s",
    "tokens_per_s": "tokens/s",
    "rel_error": "rel_error",
    "baseline_error": "baseline_error",
    "tolerance": "tolerance",
    "token_agreement": "greedy agreement",
    "precision": "precision",
    "threads": "threads",
    "runtime": "runtime",
    "runtime_version": "version",
    "card": "card",
    "driver": "driver",
    "compile_s": "compile s",
    "peak_memory_mb": "peak MB",
    "device_memory_mb": "device MB",
    "device_busy_ms": "device busy ms",
    "device_idle_ms": "device idle ms",
    "copy_ms": "copies ms",
    "energy_mj": "energy mJ",
}


def page_data(
    result: RunResult, cells: list[CellResult], link: Callable[[str], str]
) -> dict[str, Any]:
    """Build the page's data. Most cells share a recipe, so each is stored once, by number."""
    past = {history.series_key(s[0]): s for s in history.series(files.HISTORY, {}, HISTORY_BYTES)}
    recipes: dict[tuple[tuple[str, str], ...], int] = {}
    ranked = {(r.model, r.shape, r.branch, r.device): r for r in result.ranking}
    shown = []
    for cell in cells:
        row, source = cell.summary, cell.provenance
        rank = ranked.get((row.model, row.shape, row.branch, row.device))
        figures = ((label, getattr(row, key)) for key, label in FIGURES.items())
        entry = {
            **row.model_dump(include={"model", "shape", "branch", "device", "sizes"}),
            "scenario": row.scenario_label,
            "isLoaded": row.scenario in LOADED_SCENARIOS,
            "title": row.title,
            "states": wording.states(cell),
            "ratio": wording.ratio_with_interval(cell.comparison),
            "p50": row.p50_ms,
            "error": row.rel_error,
            "hardware": source.machine and source.machine.hardware,
            "rank": rank and [rank.p50_ms, rank.recommended],
            "figures": [(label, value) for label, value in figures if value not in (None, "")],
            "notes": wording.notes(cell),
            "sides": _sides(cell, result.baseline),
            "metrics": list(map(_metric, cell.metrics)),
            "operators": [
                [o.operator, o.calls, o.self_ms] for o in cell.operators[:SHOWN_OPERATORS]
            ],
            "changes": _changes(cell),
            "differences": cell.differences,
            "quality": [[q.mode, q.loss, q.reference_loss, q.perplexity] for q in cell.quality],
            "history": list(map(_past_run, past.get(history.series_key(cell), [])[-SHOWN_RUNS:])),
            "recipe": recipes.setdefault(tuple(source.recipe.items()), len(recipes)),
            "links": {
                "trace": link(row.trace_path),
                "samples": link(row.samples_path),
                "log": link(row.log),
                "scenario logs": link(row.scenario_logs_path),
            },
            "compiled": row.compiled_path,
        }
        shown.append(_compact(entry))
    return {"cells": shown, "recipes": list(recipes), "baseline": result.baseline}


def _sides(cell: CellResult, baseline: str) -> list[dict[str, Any]]:
    if not cell.summary.samples_path:
        return []
    samples, sides = Samples.model_validate_json(Path(cell.summary.samples_path).read_bytes()), []
    names = {0: baseline} if cell.comparison else {}
    for side, name in (names | {cell.provenance.seat: cell.summary.branch}).items():
        times = latencies_ms(samples, side)
        picked = np.linspace(0, len(times) - 1, min(len(times), POINTS_OVER_TIME)).astype(int)
        quantiles = np.quantile(times, QUANTILES).tolist()
        side_data = {"name": name, "quantiles": quantiles, "times": times[picked].tolist()}
        longest = max(samples.pairs, key=lambda pair: pair[cell.provenance.seat].calls)
        sides.append(side_data | {"memory": _memory(longest[side].memory)})
    return sides


def _memory(points: list[tuple[int, int, int]]) -> list[list[float]]:
    """Give the calls, and the kB that a worker had gained, by the counter that rose more."""
    if len(points) < 2:
        return []
    counter = max((1, 2), key=lambda counter: points[-1][counter] - points[0][counter])
    kept = [*points[: -1 : math.ceil(len(points) / MEMORY_POINTS)], points[-1]]
    return [[point[0], (point[counter] - points[0][counter]) / 1000] for point in kept]


def _metric(row: MetricRow) -> list[Any]:
    """Give a row of the page's table, which ends by saying whether it is shown unasked."""
    values = map(wording.amount, (row.baseline_value, row.branch_value))
    ratio = "" if math.isnan(row.ratio) else wording.ratio_with_interval(row)
    gate = f"{100 * row.threshold:.3g}%" if row.gates and row.threshold else ""
    is_shown = row.gates or row.verdict == "worse"
    return [row.metric, row.verdict, *values, row.unit, ratio, gate, is_shown]


def _changes(cell: CellResult) -> list[list[Any]]:
    rows = [change for change in cell.changes if change.kind == "operator"]
    largest = sorted(rows, key=lambda change: -abs(change.delta_ms))[:SHOWN_OPERATORS]
    return [[c.name, c.baseline_calls, c.branch_calls, c.delta_ms] for c in largest]


def _past_run(cell: CellResult) -> list[Any]:
    source = cell.provenance
    version = " ".join([cell.summary.runtime_version, source.recipe.get("commit", "")[:10]]).strip()
    ratio = cell.comparison and cell.comparison.ratio
    return [
        source.measured[:16],
        version,
        cell.summary.p50_ms,
        ratio,
        cell.comparison and cell.comparison.baseline,
        ", ".join(wording.states(cell)),
        wording.metric_verdicts(wording.further_metrics(cell)),
    ]


def _compact(value: Any) -> Any:
    """Round floats to five digits, enough to draw. JSON has no NaN, so that becomes a string."""
    if isinstance(value, float):
        return float(f"{value:.5g}") if math.isfinite(value) else str(value)
    if isinstance(value, dict):
        return {key: _compact(item) for key, item in value.items()}
    return list(map(_compact, value)) if isinstance(value, list | tuple) else value
