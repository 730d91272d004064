"""One verdict for all of a branch's cells on a device: the geometric mean of their ratios."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean, median_low

from paceline.analysis.estimates import Estimate, geometric_mean
from paceline.analysis.margins import LARGE_SUITE
from paceline.analysis.rule import judge
from paceline.judge.result import CellResult, RunResult, SuiteRow
from paceline.plan.jobs import Heat
from paceline.plugins.metric import SUITE


def suites_of(result: RunResult) -> list[SuiteRow]:
    groups: dict[tuple[str, str], list[CellResult]] = {}
    for cell in (cell for cell in result.cells if cell.comparison):
        groups.setdefault((cell.summary.branch, cell.summary.device), []).append(cell)
    given, rows = result.config.get("gates", {}).get(SUITE), []
    for cells in groups.values():
        # A model's own threshold counts, so that the suite does not take back what it allows.
        usual = fmean(cell.threshold or result.threshold for cell in cells)
        rows.append(suite_of(cells, result, given or usual / (1 + (len(cells) >= LARGE_SUITE))))
        rows[-1].gates = given is not False
    return rows


def suite_of(cells: Sequence[CellResult], result: RunResult, threshold: float) -> SuiteRow:
    shared = Counter(cell.provenance.heat_id for cell in cells)
    whole = geometric_mean([_estimate(cell, shared[cell.provenance.heat_id]) for cell in cells])
    pairs = [cell.comparison.pairs for cell in cells if cell.comparison and cell.estimate]
    # This gate's share of the run's error is divided among the suites, not among their cells.
    timed = len({(c.summary.branch, c.summary.device) for c in result.cells if c.estimate})
    gates = {name: limit for name, limit in result.config.get("gates", {}).items() if limit}
    spec = Heat(threshold, 0, result.confidence, comparisons=max(1, timed), gates=gates)
    found = judge(spec, SUITE, whole.interval, median_low(pairs or [1]), threshold)
    return SuiteRow(
        baseline=result.baseline,
        branch=cells[0].summary.branch,
        device=cells[0].summary.device,
        cells=len(cells),
        ratio=found.interval.ratio,
        ci_low=found.interval.low,
        ci_high=found.interval.high,
        verdict=found.verdict,
        threshold=threshold,
    )


def _estimate(cell: CellResult, sharing: int) -> Estimate:
    """Cells that share one heat have one error between them, which does not average out."""
    if not cell.estimate:
        return Estimate(0.0, 0.0, math.inf)
    own = Estimate(**cell.estimate)
    return Estimate(own.log_ratio, own.error * math.sqrt(sharing), own.freedom / sharing, own.slack)
