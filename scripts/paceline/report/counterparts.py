"""The baseline's cells that a branch was not compared with."""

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
