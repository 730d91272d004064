"""The table at the end of a run."""

from tabulate import tabulate

from paceline.report import files, wording
from paceline.report.result import RunResult

COLUMNS = ("model", "shape", "device", "branch", "p50 ms", "ratio [interval]", "result", "operator")


def terminal_report(result: RunResult) -> str:
    rows = [
        [
            *(cell.summary.model, cell.summary.shape, cell.summary.device, cell.summary.branch),
            wording.milliseconds(cell.summary.p50_ms),
            wording.ratio_with_interval(cell.comparison),
            ", ".join(wording.states(cell)),
            cell.comparison.top_operator if cell.comparison else "",
        ]
        for cell in result.cells
    ]
    lines = ["", tabulate(rows, COLUMNS, disable_numparse=True), ""]
    for cell in wording.worst_first(result):
        notes = wording.notes(cell)
        if cell.operators:
            notes.append(("top operators", wording.top_operators(cell)))
        lines.append(cell.summary.title)
        lines += [f"  {label}: {text}".replace("\n", "\n    ") for label, text in notes]
    lines += [f"warning: {warning}" for warning in result.warnings]
    return "\n".join([*lines, "", f"{wording.headline(result)}. Report: {files.MARKDOWN}"])
