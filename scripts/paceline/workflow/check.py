"""`paceline check`: judge the stored result, show the objections, and give the exit status."""

import contextlib
from pathlib import Path

from paceline.gate import wording
from paceline.gate.objection import no_verdict
from paceline.gate.objections import Decision, Terms, decide
from paceline.gate.waivers import idle_waivers
from paceline.judge.result import MetricRow, RunResult, read_result
from paceline.render.junit import junit_of, junit_xml
from paceline.render.refresh import list_only, refresh
from paceline.store import outputs
from paceline.store.artifacts import write_whole
from paceline.store.basis import require_finished, require_unchanged
from paceline.support.credentials import redact
from paceline.support.errors import PacelineError


def check(
    path: Path, strict: bool = False, junit: Path | None = None, all_metrics: bool = False
) -> int:
    """Print what blocks the merge, and return the exit status."""
    return checked(path, Terms(strict), junit, all_metrics).exit_status


def checked(
    path: Path, terms: Terms, junit: Path | None = None, all_metrics: bool = False
) -> Decision:
    # An earlier check's file must not be taken for this one's.
    if junit and junit.is_file():
        junit.unlink()
    try:
        require_finished(path.parent)
        result = read_result(path)
        if result.basis:
            require_unchanged(result.basis, path.parent)
    except PacelineError as error:
        # The cause matters more than a file that cannot be written.
        with contextlib.suppress(OSError):
            leave_no_verdict(str(error), path.parent, junit)
        raise
    decision = decide(result, terms)
    if junit:
        write_whole(junit, junit_xml(result, terms))
    remarks = _remarks(decision, all_metrics)
    if left := refresh(path.parent, decision):
        remarks.append(f"note: {', '.join(left)} could not be written anew to show this verdict")
    first, last = wording.not_shown(decision.result), wording.headline(decision.result)
    print(first, *decision.objections, *remarks, decision.sentence, last, sep="\n")
    return decision


def leave_no_verdict(cause: str, folder: Path, junit: Path | None) -> None:
    """Put the cause where a program would look for objections, and find none."""
    objection = no_verdict(redact(cause))
    if junit:
        write_whole(junit, junit_of(objection))
    if (listed := folder / outputs.OBJECTIONS.name).exists():
        list_only(listed, objection)


def metric_lines(result: RunResult, every: bool) -> list[str]:
    """List the metrics that got worse and do not block for it, or on request all of them."""
    return [
        f"{'' if every else why}{cell.summary.title}: {row.metric} {row.verdict}, "
        f"{wording.change(row)}"
        for cell in wording.worst_first(result)
        for row in cell.metrics
        if (why := _why_it_passes(row)) or every
    ]


def _why_it_passes(row: MetricRow) -> str:
    if row.verdict != "worse" or row.blocks or row.waived:
        return ""
    return "within its limit: " if row.gates else "not gated: "


def _remarks(decision: Decision, all_metrics: bool) -> list[str]:
    result = decision.result
    remarks = [*wording.suites(result), *metric_lines(result, all_metrics)]
    remarks += [f"{gap.kind}: {gap.evidence}" for gap in decision.accepted]
    remarks += [
        f"waived: {cell.summary.title}: {wording.ratio_with_interval(cell.comparison)}; {text}"
        for cell in result.cells
        if (text := wording.waivers(cell, waived=True))
    ]
    remarks += [
        f"mended: the baseline is wrong in {row.title}: {row.cause or row.reason}"
        for row in (cell.summary for cell in result.cells if cell.is_mended)
    ]
    remarks += [f"soak test: {text}"] if (text := wording.soak(result.cells)) else []
    remarks += [f"warning: {text}" for text in idle_waivers(result, decision.terms.today)]
    if not result.basis:
        remarks.append("note: this result does not record its files, so it may be stale")
    return remarks
