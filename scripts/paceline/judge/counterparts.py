"""How the baseline's cells stand to the branches': not compared, mended, or failing alike."""

import math
from collections.abc import Mapping

from paceline.judge.result import CellResult, SummaryRow
from paceline.plan.cells import Cell, Plan
from paceline.support.errors import are_alike

# Two errors differ clearly if one is this many times the other.
CLEARLY = 4


def add_uncompared(results: Mapping[Cell, CellResult], plan: Plan) -> None:
    baseline, *branches = plan.config.branches
    by_labels = {tuple(cell.labels.values()): result for cell, result in results.items()}
    for cell, result in results.items():
        if cell.branch is not baseline or result.summary.status == "skipped":
            continue
        for branch in branches:
            other = by_labels.get(tuple((cell.labels | {"branch": branch.name}).values()))
            if branch.devices and cell.device.name not in branch.devices:
                result.left_out_by.append(branch.name)
            elif other is None and branch.checkout:
                result.lacking[branch.name] = (
                    "the change takes this cell away; if that is meant, run with --accept-policy"
                )
            elif other is None:
                result.lacking[branch.name] = "its overrides leave out this shape"
            elif other.summary.status == "skipped":
                result.lacking[branch.name] = f"its cell is skipped: {other.summary.reason}"


def add_baselines_faults(results: Mapping[Cell, CellResult]) -> None:
    """Mark the faults that the baseline has, and those of them that every branch mends."""
    others: dict[Cell, list[CellResult]] = {}
    for cell, result in results.items():
        if cell.baseline:
            others.setdefault(cell.baseline, []).append(result)
    for cell, branches in others.items():
        own = results[cell]
        if (status := own.summary.status) in ("failed", "inaccurate"):
            own.is_mended = status == "inaccurate" and all(_mends(each, own) for each in branches)
            for result in (own, *branches):
                result.is_shared = not own.is_mended and _is_same_fault(result.summary, own.summary)


def _mends(branch: CellResult, baseline: CellResult) -> bool:
    """An error that only just crosses the tolerance has not been mended."""
    ours, theirs = branch.summary, baseline.summary
    if ours.status != "ok" or not branch.comparison:
        return False
    if theirs.rel_error is not None and not theirs.rel_error <= (theirs.tolerance or 0):
        return ours.rel_error is not None and _is_far_less(ours.rel_error, theirs.rel_error)
    # Another check failed the baseline, so two errors that are both in tolerance say nothing.
    figures = [(ours.kl_divergence, theirs.kl_divergence), (_drift(branch), _drift(baseline))]
    known = [(own, other) for own, other in figures if own is not None and other is not None]
    return all(_is_far_less(own, other) for own, other in known)


def _is_far_less(ours: float, theirs: float) -> bool:
    return CLEARLY * ours < theirs or math.isnan(theirs)


def _drift(cell: CellResult) -> float | None:
    return max((abs(row.drift) for row in cell.quality), default=None)


def _is_same_fault(row: SummaryRow, baseline: SummaryRow) -> bool:
    if (row.status, row.first_wrong_node) != (baseline.status, baseline.first_wrong_node):
        return False
    ours, theirs = (each.rel_error or each.kl_divergence or 0 for each in (row, baseline))
    is_as_bad = row.status == "failed" or ours <= CLEARLY * theirs or str(ours) == str(theirs)
    return is_as_bad and are_alike(row.reason, baseline.reason)
