"""What `paceline history` prints."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import asdict
from tabulate import tabulate

from paceline.analysis.margins import LARGE_SUITE
from paceline.gate import wording
from paceline.history.changes import ChangePointRow, Search
from paceline.history.reading import Series, read_series
from paceline.history.suites import SUITE_MODEL
from paceline.render.tables import csv_text, table_text
from paceline.store import outputs
from paceline.support.errors import PacelineError

HISTORY_COLUMNS: dict[str, Any] = {
    **dict.fromkeys(["measured", "record", "model", "shape", "scenario", "branch", "device"], str),
    "series": int,
    "run": int,
    **dict.fromkeys(["cpu", "hardware", "runtime_version", "commit", "status"], str),
    "p50_ms": float,
    "baseline": str,
    "baseline_commit": str,
    **dict.fromkeys(["ratio", "ci_low", "ci_high"], float),
    **dict.fromkeys(["verdict", "top_operator"], str),
}


COLUMNS = ["measured", "version", "commit", "p50 ms", "ratio [interval]", "against", "result"]
COLUMNS += ["operator"]


def listing(
    results: Path, labels: Mapping[str, str], changes: bool, as_csv: bool, all_metrics: bool
) -> str:
    folder = results / outputs.HISTORY.name
    # A table of measurements has either cells or suites, so that its rows can be averaged.
    least = math.inf if as_csv and not changes else LARGE_SUITE
    least = 1 if labels.get("model") == SUITE_MODEL else least
    if not (every := list(read_series(folder, labels, suites_from=least).values())):
        raise PacelineError(f"{folder} holds no measurement{' of such a cell' if labels else ''}")
    if changes:
        return (
            table_text(ChangePointRow, Search(every).rows) if as_csv else Search(every).describe()
        )
    if as_csv:
        columns, rows = history_table(every)
        return csv_text(columns, (map(row.get, columns) for row in rows))
    return "\n".join(_described(series, all_metrics) for series in every)


def history_table(every: list[Series]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Give the columns, each with its type, and a row for each measurement."""
    columns, rows = dict(HISTORY_COLUMNS), []
    for number, series in enumerate(every, 1):
        for place, run in enumerate(series, 1):
            parts = (asdict(part) for part in (run.summary, run.comparison, run.machine) if part)
            row = {key: value for part in parts for key, value in part.items()}
            row |= {"measured": run.measured, "record": run.run, "series": number, "run": place}
            row["commit"] = run.version.commit
            row["baseline_commit"] = run.baseline.commit if run.baseline else None
            ratios = {f"{metric.metric}_ratio": metric.ratio for metric in run.ratios}
            columns |= dict.fromkeys(ratios, float)
            rows.append(row | {name: r for name, r in ratios.items() if not math.isnan(r)})
    return columns, rows


def _described(series: Series, all_metrics: bool) -> str:
    first, machine, rows = series[0].summary, series[0].machine, []
    for run in series:
        cell, compared = run.as_cell, run.comparison
        shown = cell.metrics if all_metrics else wording.further_metrics(cell)
        row = [run.measured, run.summary.runtime_version, run.version.commit[:10]]
        row += [
            wording.milliseconds(run.summary.p50_ms),
            wording.ratio_with_interval(cell.comparison),
        ]
        row += [compared.baseline if compared else "", ", ".join(run.states)]
        rows.append(
            [*row, compared.top_operator if compared else "", wording.metric_verdicts(shown)]
        )
    columns = [*COLUMNS, "metrics"] if any(row[-1] for row in rows) else COLUMNS
    table = tabulate([row[: len(columns)] for row in rows], columns, disable_numparse=True)
    title = f"{first.model} {first.shape} on {first.device}, {first.branch}"
    where = f"{first.card or machine.cpu} ({machine.hardware})"
    return f"{title}\n{where}, {first.precision}, threads: {first.threads}\n{table}\n"
