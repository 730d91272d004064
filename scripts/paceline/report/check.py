"""The merge gate."""

from pathlib import Path

from paceline.errors import PacelineError
from paceline.report import wording
from paceline.report.result import RunResult


def read_result(path: Path) -> RunResult:
    try:
        return RunResult.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        raise PacelineError(f"there is no {path}: finish `paceline run` first") from None
    except (OSError, ValueError):
        raise PacelineError(f"{path} is damaged, or from a newer Paceline") from None


def objections(result: RunResult, strict: bool = False) -> list[str]:
    lines = []
    for cell in wording.worst_first(result):
        summary, row = cell.summary, cell.comparison
        if summary.status in ("failed", "inaccurate"):
            lines.append(f"{summary.status}: {summary.title}: {summary.reason}")
        if row and (row.verdict == "slower" or (strict and row.verdict == "inconclusive")):
            detail = ", ".join(
                filter(None, [wording.ratio_with_interval(row), row.top_operator, row.note])
            )
            lines.append(f"{row.verdict}: {summary.title}: {detail}")
    return lines


def check(path: Path, strict: bool = False) -> int:
    """Print what blocks the merge; the exit status."""
    result = read_result(path)
    lines = objections(result, strict)
    print(*lines, wording.headline(result), sep="\n")
    return 1 if lines else 0
