"""The parts of a run, larger than a cell, that were never set against the baseline."""

from collections.abc import Iterator

from paceline.gate import wording
from paceline.gate.objection import NOT_COMPARED, Objection
from paceline.judge.result import RunResult


def unmeant_gaps(result: RunResult) -> Iterator[Objection]:
    rows = [cell.summary for cell in result.cells]
    if all(row.status == "skipped" for row in rows):
        absent = {cell.summary.device for cell in result.cells if cell.is_absent}
        if (required := [row for row in rows if row.device not in absent]) or not rows:
            why = f", such as {required[0].title}: {required[0].reason}" if required else ""
            yield Objection(
                kind="nothing ran",
                evidence=f"every cell was skipped{why}",
                advice="give the config a model and a device that go together",
            )
            return
    # A failure, or a cell with no counterpart, blocks already and says more.
    explained = {row.branch for row in rows if row.status == "failed"}
    explained |= {name for cell in result.cells for name in cell.lacking}
    for name in _lone_branches(result):
        if _shares_a_device(result, name) and not explained & {name, result.baseline}:
            both = (row for row in rows if row.branch in (name, result.baseline))
            skipped = next((row for row in both if row.status == "skipped"), None)
            why = f", as {skipped.title} is skipped: {skipped.reason}" if skipped else ""
            yield _lone(name, why, "give both a device that is here, or take the branch out")


def chosen_gaps(result: RunResult) -> Iterator[Objection]:
    """List the gaps that the config's `devices` or the command's `--only` asked for."""
    for name in _lone_branches(result):
        if not _shares_a_device(result, name):
            is_new = all(cell.summary.branch != result.baseline for cell in result.cells)
            advice = "give the `devices` of both a device in common"
            yield _lone(name, "", "the base has none of these models yet" if is_new else advice)
    if partial := wording.partial(result):
        yield Objection(kind=NOT_COMPARED, evidence=partial, advice="run it without --only")


def _lone(branch: str, why: str, advice: str) -> Objection:
    evidence = f"no cell of {branch} met the baseline{why}"
    return Objection(branch=branch, kind=NOT_COMPARED, evidence=evidence, advice=advice)


def _lone_branches(result: RunResult) -> list[str]:
    names = dict.fromkeys(cell.summary.branch for cell in result.cells)
    compared = {cell.summary.branch for cell in result.cells if cell.comparison}
    return [name for name in names if result.baseline and name not in {*compared, result.baseline}]


def _shares_a_device(result: RunResult, branch: str) -> bool:
    ours, theirs = (
        {cell.summary.device for cell in result.cells if cell.summary.branch == name}
        for name in (branch, result.baseline)
    )
    return bool(ours & theirs)
