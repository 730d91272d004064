"""The answer of `paceline compare`, in a few sentences."""

from pathlib import Path

from paceline.gate import wording
from paceline.gate.objection import NOT_SHOWN
from paceline.gate.objections import Decision
from paceline.judge.result import CellResult, SummaryRow

# The sentences above these notes have said the same.
SAID = ("inaccurate", "failed", "skipped", "log")


def describe(decision: Decision, old_name: str, new_name: str, folder: Path) -> str:
    """A language model has two cells on each side, one for each phase."""
    result, half = decision.result, len(decision.result.cells) // 2
    lines = []
    for old, new in zip(result.cells[:half], result.cells[half:], strict=True):
        row = new.summary
        for name, summary in ((old_name, old.summary), (new_name, row)):
            if summary.status in ("failed", "skipped"):
                lines.append(f"{name} {summary.status}: {summary.reason}")
                lines += [f"  log: {folder / summary.log}"] if summary.log else []
        if old.summary.status == "inaccurate":
            lines.append(
                f"The old {_noun(row)} is wrong against its unoptimised run: {old.summary.reason}"
            )
        if new.comparison:
            threads = f"{row.threads} thread{'s' if row.threads != 1 else ''}"
            lines.append(f"At {row.shape}, on {row.runtime} {row.runtime_version} with {threads}:")
            lines += [_answers(new), _speed(new, result.threshold)]
            lines += [f"  {key}: {text}" for key, text in wording.notes(new) if key not in SAID]
    return "\n".join([*lines, *dict.fromkeys(_objections(decision))])


def _noun(row: SummaryRow) -> str:
    return "file" if row.phase else "graph"


def _objections(decision: Decision) -> list[str]:
    """Two files have no config, so the advice that needs one is left out."""
    lines = [decision.sentence]
    for each in decision.objections:
        if each.kind in SAID:
            lines.append(
                f"  {each.kind}: the {each.branch} {_noun(decision.result.cells[0].summary)}"
            )
        else:
            lines.append(
                f"  {each.kind}: {each.message if each.kind == NOT_SHOWN else each.evidence}"
            )
    return lines


def _answers(cell: CellResult) -> str:
    row = cell.summary
    if row.status == "inaccurate":
        return f"They do not agree, so it is inaccurate: {row.reason}"
    if row.baseline_error is None and row.kl_divergence is not None:
        return f"They agree: the KL divergence is {row.kl_divergence:.2g} nats a token."
    if row.baseline_error is None:
        return "Their answers were not compared."
    error = wording.error(row.baseline_error)
    return f"They agree: the error is {error}, within the tolerance of {row.tolerance:g}."


def _speed(cell: CellResult, threshold: float) -> str:
    row = cell.comparison
    assert row
    verdict = {
        "slower": f"The new {_noun(cell.summary)} is slower",
        "faster": f"The new {_noun(cell.summary)} is faster",
        "same": f"Their speed is the same, to within {100 * threshold:g}%",
        "inconclusive": "Which is faster is inconclusive",
    }[row.verdict]
    times = " to ".join(map(wording.milliseconds, (row.baseline_p50_ms, row.branch_p50_ms)))
    return f"{verdict}: {times} ms, a ratio of {wording.ratio_with_interval(row)}."
