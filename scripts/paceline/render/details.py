"""What the HTML report's script draws: each cell's figures, cut down to what a chart can show."""

import base64
import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from paceline.gate import wording
from paceline.gate.objections import Decision
from paceline.history.changes import LATENCY, ChangePointRow, Search, describe
from paceline.history.lineage import lineages_of
from paceline.history.reading import Measurement, Series, key_of, read_series
from paceline.judge.parallel import map_over
from paceline.judge.records import latencies_ms, read_samples
from paceline.judge.result import CellResult, MetricRow
from paceline.render.glossary import purpose_of
from paceline.render.pictures import Streams, scores_of, suite_of
from paceline.render.verdict import is_inherited
from paceline.scenarios.concurrent import Concurrent
from paceline.scenarios.server import Server
from paceline.store import outputs

POINTS_OVER_TIME = 90
MEMORY_POINTS = 20
QUANTILES = np.linspace(0, 1, 41).clip(0, 0.99)
SHOWN_OPERATORS = 12
SHOWN_PREDICTIONS = 10
SHOWN_RUNS = 60
# The page holds the traces of its first cells, up to this size, so they travel with it.
TRACE_BYTES = 1 << 20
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
    "kl_divergence": "KL divergence",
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
}


def page_data(
    decision: Decision, cells: list[CellResult], link: Callable[[str], str]
) -> dict[str, Any]:
    """Build the page's data. Most cells share a recipe, so each is stored once, by number."""
    result = decision.result
    past = read_series(outputs.HISTORY, {}, HISTORY_BYTES)
    changes: dict[tuple[str, str], list[ChangePointRow]] = {}
    for change in Search(past.values(), only=LATENCY).rows:
        changes.setdefault((change.title, change.record_after), []).append(change)
    recipes: dict[tuple[tuple[str, str], ...], int] = {}
    kinds: dict[str, int] = {}
    ranked = {row.place: row for row in result.ranking}
    undecided = {
        row.place
        for rows in wording.rankings(result)
        if wording.rivals(rows, "inconclusive")
        for row in rows
    }
    streams = Streams(result)

    def entry_of(cell: CellResult) -> Any:
        row, source, compared = cell.summary, cell.provenance, cell.comparison
        rank = ranked.get(row.place)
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
            "divergence": row.kl_divergence,
            "size": row.size_mb,
            "engine": f"{row.runtime} {row.precision}",
            "hardware": source.machine and source.machine.hardware,
            "rank": rank and [rank.p50_ms, rank.recommended and row.place not in undecided],
            "isUndecided": row.place in undecided,
            "figures": [(label, value) for label, value in figures if value not in (None, "")],
            "notes": wording.notes(cell),
            "sides": (sides := _sides(cell, result.baseline)),
            "stream": streams.of(cell, sides),
            "scores": [scores_of(each) for each in cell.evaluation],
            "predictions": [
                [p.line, p.label, p.before, p.after] for p in cell.predictions[:SHOWN_PREDICTIONS]
            ],
            "metrics": list(map(_metric, cell.metrics)),
            "operators": [
                [o.operator, o.calls, o.self_ms] for o in cell.operators[:SHOWN_OPERATORS]
            ],
            "changes": _changes(cell),
            "differences": cell.differences,
            "quality": [[q.mode, q.loss, q.reference_loss, q.perplexity] for q in cell.quality],
            "history": _history(past.get(key_of(cell), []), row.title, changes),
            "next": cell.next_command,
            "purpose": purpose_of(cell.next_command),
            "isInherited": is_inherited(cell, decision),
            "medians": compared and [compared.baseline_p50_ms, compared.branch_p50_ms],
            "links": {
                "trace": link(row.trace_path and f"{row.trace_path}.gz"),
                "samples": link(row.samples_path),
                "log": link(row.log),
                "scenario logs": link(row.scenario_logs_path),
            },
            "compiled": row.compiled_path,
        }
        return _compact(entry)

    shown = map_over(entry_of, cells, len(cells))
    traces = _embedded(cell.summary.trace_path for cell in cells)
    for entry, cell, trace in zip(shown, cells, traces, strict=True):
        entry["recipe"] = recipes.setdefault(tuple(cell.provenance.recipe.items()), len(recipes))
        entry["trace"] = trace
        names = {row.operator for row in cell.operators}
        names |= {change.name for change in cell.changes if change.kind == "operator"}
        entry["kinds"] = kinds.setdefault(" ".join(sorted(names)), len(kinds))
    suites = _compact([suite_of(row, result) for row in result.suite if row.cells > 1])
    shared = {"recipes": list(recipes), "kinds": list(kinds), "suites": suites}
    return {"cells": shown, "baseline": result.baseline, **shared}


def _sides(cell: CellResult, baseline: str) -> list[dict[str, Any]]:
    if not cell.summary.samples_path:
        return []
    samples = read_samples(Path(cell.summary.samples_path))
    names, sides = {0: baseline} if cell.comparison and cell.comparison.pairs else {}, []
    for side, name in (names | {cell.provenance.seat: cell.summary.branch}).items():
        times = latencies_ms(samples, side)
        picked = np.linspace(0, len(times) - 1, min(len(times), POINTS_OVER_TIME)).astype(int)
        quantiles = np.quantile(times, QUANTILES).tolist()
        side_data = {"name": name, "quantiles": quantiles, "times": times[picked].tolist()}
        longest = max(samples.pairs, key=lambda pair: pair[cell.provenance.seat].calls)
        noted = {
            time: float(
                np.median([ms for pair in samples.pairs for ms in pair[side].times_ms(time)])
            )
            for time in longest[side].times
        }
        sides.append(side_data | {"memory": _memory(longest[side].memory), "noted": noted})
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
    is_shown = row.gates or row.verdict == "worse"
    return [row.metric, row.verdict, *values, row.unit, ratio, wording.gated_at(row), is_shown]


def _changes(cell: CellResult) -> list[list[Any]]:
    rows = [change for change in cell.changes if change.kind == "operator"]
    rows.sort(key=lambda change: -abs(change.delta_ms))
    shown = [[c.name, c.baseline_calls, c.branch_calls, c.delta_ms] for c in rows[:SHOWN_OPERATORS]]
    others = sum(change.delta_ms for change in rows[SHOWN_OPERATORS:])
    return [*shown, ["(all others)", None, None, others]] if others else shown


def _embedded(traces: Iterable[str]) -> Iterator[str]:
    room = TRACE_BYTES
    for path in (Path(f"{trace}.gz") for trace in traces):
        content = path.read_bytes() if room > 0 and path.is_file() else b""
        room -= len(content)
        yield base64.b64encode(content).decode() if room > 0 else ""


def _history(
    series: Series, title: str, changes: dict[tuple[str, str], list[ChangePointRow]]
) -> dict[str, Any]:
    """Give the latest runs, and the changes that ended in them."""
    numbered = list(enumerate(series, 1))[-SHOWN_RUNS:]
    levels: dict[int, float] = {}
    # Levels of different lineages have no common scale, so only the latest is drawn.
    lineages = lineages_of(series) if series[1:] else []
    for lineage in sorted(lineages, key=lambda each: each.runs[-1].measured)[-1:]:
        found = np.exp(lineage.tracks()[LATENCY].levels).tolist()
        levels |= dict(zip(map(id, lineage.runs), found, strict=True))
    found_here = [c for _, run in numbered for c in changes.get((title, run.run), [])]
    return {
        "runs": [[number, *_past_run(run)] for number, run in numbered],
        "points": [
            [number, *(levels[id(run)] * v / c.ratio for v in (c.ratio, c.ci_low, c.ci_high))]
            for number, run in numbered
            if (c := run.comparison) and id(run) in levels
        ],
        "changes": [[c.run_before, c.run_after, describe(c), c.bisect] for c in found_here],
    }


def _past_run(run: Measurement) -> list[Any]:
    cell = run.as_cell
    return [
        run.measured[:16].replace("T", " "),
        f"{run.summary.runtime_version} {run.version.commit[:10]}".strip(),
        run.summary.p50_ms,
        wording.ratio_with_interval(cell.comparison),
        run.comparison and run.comparison.baseline,
        ", ".join(run.states),
        wording.metric_verdicts(wording.further_metrics(cell)),
    ]


def _compact(value: Any) -> Any:
    """Round floats to five digits, enough to draw. JSON has no NaN, so that becomes a string."""
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return float(f"{value:.5g}") if math.isfinite(value) else str(value)
    if isinstance(value, dict):
        return {key: _compact(item) for key, item in value.items()}
    return list(map(_compact, value)) if isinstance(value, list | tuple) else value
