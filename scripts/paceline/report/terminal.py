"""The table at the end of a run."""

from tabulate import tabulate

from paceline.report import files, wording
from paceline.report.result import RunResult

COLUMNS = ("model", "shape", "device", "branch", "p50 ms", "ratio [interval]", "result", "operator")
MOST_ROWS = 60
# In a larger run, only cells with something to say get lines of their own.
MOST_DETAILED = 8


def terminal_report(result: RunResult) -> str:
    worst, hidden = wording.worst_first(result)[:MOST_ROWS], len(result.cells) - MOST_ROWS
    rows = [
        [
            *(cell.summary.model, cell.summary.shape, cell.summary.device, cell.summary.branch),
            wording.milliseconds(cell.summary.p50_ms),
            wording.ratio_with_interval(cell.comparison),
            ", ".join(wording.states(cell)),
            cell.comparison.top_operator if cell.comparison else "",
        ]
        for cell in (worst if hidden > 0 else result.cells)
    ]
    lines = [""]
    for cell in worst:
        notes = wording.notes(cell)
        if cell.operators and len(result.cells) <= MOST_DETAILED:
            notes.append(("top operators", wording.top_operators(cell)))
        lines += [cell.summary.title] if notes else []
        lines += [f"  {label}: {text}".replace("\n", "\n    ") for label, text in notes]
    lines += ["", tabulate(rows, COLUMNS, disable_numparse=True)]
    lines += [f"and {hidden} more, none worse: see {files.SUMMARY}"] if hidden > 0 else []
    lines.append("")
    lines += [f"fastest for {line}" for line in wording.recommendations(result)[:MOST_ROWS]]
    lines += [f"warning: {warning}" for warning in result.warnings]
    return "\n".join([*lines, f"{wording.headline(result)}. Report: {files.HTML}"])
