"""How the baseline's cells stand to the branches': not compared, mended, or failing alike."""

from collections.abc import Mapping

from paceline.plan.cells import Cell, Plan
from paceline.report.result import CellResult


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
            are_right = (each.summary.status == "ok" and each.comparison for each in branches)
            own.is_mended = status == "inaccurate" and all(are_right)
            for result in (own, *branches):
                result.is_shared = _fault(result) == _fault(own) and not own.is_mended


def _fault(result: CellResult) -> tuple[str, str]:
    """Two cells have one fault if they fail in the same stage, or are wrong at the same node."""
    row = result.summary
    return row.status, row.reason.partition(":")[0] if row.log else row.first_wrong_node
