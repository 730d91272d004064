"""The figures behind the page's pictures of token streams, task quality and suites."""

from typing import Any

from paceline.judge.result import CellResult, EvaluationRow, RunResult, SuiteRow, SummaryRow
from paceline.plugins.records import DEFAULT_NEW_TOKENS
from paceline.plugins.scenario import TPOT, TTFT


class Streams:
    """A server times a whole answer in one cell, but a graph has a cell for each phase."""

    def __init__(self, result: RunResult) -> None:
        self._cells = {(*_stream(c.summary), c.summary.phase): c for c in result.cells}

    def of(self, cell: CellResult, sides: list[dict[str, Any]]) -> list[list[Any]]:
        """Give each side's name, its times to the first token and per token, and the tokens."""
        row, names = cell.summary, [side["name"] for side in sides]
        tokens = row.sizes.get("new_tokens", DEFAULT_NEW_TOKENS)
        if sides and all(TPOT in side["noted"] and TTFT in side["noted"] for side in sides):
            return [[s["name"], s["noted"][TTFT], s["noted"][TPOT], tokens] for s in sides]
        phases = [self._cells.get((*_stream(row), phase)) for phase in ("prefill", "decode")]
        firsts, laters = (_medians(each) if each and row.phase else [] for each in phases)
        # The branch comes last in each, and may be alone.
        both = zip(reversed(names), reversed(firsts), reversed(laters), strict=False)
        return [[name, first, later, tokens] for name, first, later in both][::-1]


def _stream(row: SummaryRow) -> tuple[str, ...]:
    return row.model, str(row.sizes), row.device, row.branch


def _medians(cell: CellResult) -> list[float]:
    if cell.comparison:
        return [cell.comparison.baseline_p50_ms, cell.comparison.branch_p50_ms]
    return [cell.summary.p50_ms] if cell.summary.p50_ms else []


def scores_of(row: EvaluationRow) -> dict[str, Any]:
    return {
        "name": f"{row.metric} against {row.baseline or 'the source model'}: {row.verdict}",
        "interval": [row.ci_low, row.difference, row.ci_high],
        "band": [-row.threshold, row.threshold],
        "state": row.verdict,
    }


def suite_of(row: SuiteRow, result: RunResult) -> dict[str, Any]:
    """Give it in percent, with a dot for each cell."""
    ratios = (c.comparison.ratio for c in result.cells if c.comparison and row.covers(c.summary))
    return {
        "name": f"{row.branch} on {row.device}, {row.cells} cells: {row.verdict}",
        "interval": [100 * (ratio - 1) for ratio in (row.ci_low, row.ratio, row.ci_high)],
        "band": [-100 * row.threshold, 100 * row.threshold],
        "dots": sorted({round(100 * (ratio - 1), 2) for ratio in ratios}),
        "state": row.verdict,
    }
