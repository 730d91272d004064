"""Phrases that the terminal, the Markdown report and `paceline check` share."""

import math
from collections import Counter

from paceline.report.result import CellResult, ComparisonRow, RunResult

# Worst first.
STATES = ("failed", "inaccurate", "slower", "inconclusive", "faster", "same", "ok", "skipped")
SHOWN_OPERATORS = 3
SHOWN_NAMES = 5
SMALLEST_SHOWN_SHARE = 0.05


def states(cell: CellResult) -> list[str]:
    """A cell can be both inaccurate and slower."""
    found = [] if cell.summary.status == "ok" else [cell.summary.status]
    return [*found, cell.comparison.verdict] if cell.comparison else [*found] or ["ok"]


def worst_first(result: RunResult) -> list[CellResult]:
    def rank(cell: CellResult) -> tuple[int, float]:
        size = abs(math.log(cell.comparison.ratio)) if cell.comparison else 0
        return STATES.index(states(cell)[0]), -size

    return sorted(result.cells, key=rank)


def headline(result: RunResult) -> str:
    counts = Counter(state for cell in result.cells for state in states(cell))
    compared = sum(1 for cell in result.cells if cell.comparison)
    parts = [f"{counts['slower']} of {compared} slower"] if compared else []
    if not compared:
        timed = sum(1 for cell in result.cells if cell.summary.p50_ms)
        parts.append(f"{timed} of {len(result.cells)} timed, none compared")
    others = ("inaccurate", "failed", "inconclusive", "faster", "same", "skipped")
    return ", ".join(parts + [f"{counts[state]} {state}" for state in others if counts[state]])


def milliseconds(value: float | None) -> str:
    return "" if value is None else f"{value:.0f}" if value >= 1000 else f"{value:#.4g}"


def ratio_with_interval(row: ComparisonRow | None) -> str:
    if row is None:
        return ""
    if row.ci_high > 1000 * row.ratio:
        return f"{row.ratio:.3f} [too few pairs]"
    return f"{row.ratio:.3f} [{row.ci_low:.3f}, {row.ci_high:.3f}]"


def top_operators(cell: CellResult) -> str:
    return ", ".join(f"{row.operator} {row.share:.0%}" for row in cell.operators[:SHOWN_OPERATORS])


def blamed(cell: CellResult, kind: str, direction: int = 1) -> str:
    """What went with the change or, with a direction of -1, against it."""
    rows = [c for c in cell.changes if c.kind == kind][::direction][:SHOWN_OPERATORS]
    # A fusion moves far more time than it changes, and shares of 500% would only puzzle.
    has_shares = direction > 0 and all(c.share < 1.2 for c in cell.changes)
    return ", ".join(
        f"{c.name} {c.delta_ms:+.3g} ms" + f" ({c.share:.0%})" * has_shares
        for c in rows
        if c.share * direction >= SMALLEST_SHOWN_SHARE
    )


def shortened(names: list[str]) -> str:
    more = len(names) - SHOWN_NAMES
    return ", ".join(names[:SHOWN_NAMES]) + f" and {more} more" * (more > 0)


def notes(cell: CellResult) -> list[tuple[str, str]]:
    """All that is worth saying of a cell beyond its row, each with a label."""
    summary, row = cell.summary, cell.comparison
    found = [(summary.status, summary.reason), ("log", summary.log)]
    found += [
        ("due to", blamed(cell, "operator")),
        ("offset by", blamed(cell, "operator", -1)),
        ("nodes", blamed(cell, "node")),
        *((kind, shortened(names)) for kind, names in cell.graph_differences.items()),
    ]
    if row:
        found.append((row.verdict, row.note))
        if row.p99_verdict in ("slower", "faster"):
            found.append(("p99", f"{row.p99_verdict}, ratio {row.p99_ratio:.2f}"))
        if row.memory_verdict in ("larger", "smaller"):
            found.append(("peak memory", f"{row.memory_verdict}, ratio {row.memory_ratio:.2f}"))
    found += [("warning", warning) for warning in summary.warnings]
    return [(label, text) for label, text in found if text]
