"""The run's verdict in plain words: what was shown, what it could hide, and what to do."""

import re
from dataclasses import dataclass

from paceline.gate import wording
from paceline.gate.objection import NOT_COMPARED, NOT_SHOWN, SLOWER_SUITE, Objection
from paceline.gate.objections import Decision
from paceline.judge.result import NOISY, CellResult, RunResult, SuiteRow
from paceline.render.glossary import purpose_of

NUMBERS = re.compile(r"\d[\d.,]*")
SHOWN_MODELS = 3


@dataclass(frozen=True)
class Verdict:
    headline: str
    # These cells block, worst first. Those that fail in the baseline too are kept apart.
    blocking: list[CellResult]
    inherited: list[CellResult]
    # The gate's list is split in the same way.
    objections: list[Objection]
    inherited_objections: list[Objection]
    # This says what the undecided comparisons could still hide.
    doubt: str
    advice: str
    command: str
    # This says that the machine was noisy, if it was.
    noise: str

    @property
    def purpose(self) -> str:
        return purpose_of(self.command)


def verdict_of(decision: Decision) -> Verdict:
    cells = wording.worst_first(decision.result)
    objected = [cell for cell in cells if decision.to(cell)]
    inherited = [cell for cell in objected if is_inherited(cell, decision)]
    blocking = [cell for cell in objected if not is_inherited(cell, decision)]
    undecided = wording.undecided(cells)
    doubt = advice = ""
    # An undecided cell that blocks has said all this in its objection.
    if passing := [cell for cell in undecided if not decision.to(cell)]:
        worst, count = passing[0], sum(1 for cell in cells if cell.comparison)
        doubt = (
            f"{len(passing)} of {count} comparisons could not be shown to be harmless: "
            f"{worst.summary.title} {wording.doubt(worst)}. That does not block."
        )
        note = worst.comparison.note if worst.comparison else ""
        advice = note or "raise `budget_s` to tell, and the next run adds to what was measured"
        advice = f"{advice[0].upper()}{advice[1:]}."
    command = next((c.next_command for c in (*blocking, *inherited) if c.next_command), "")
    found = _headline(decision, blocking, inherited, undecided)
    word = "Blocked" if decision.objections else "Not blocked"
    headline = f"{word}: {found}{_other_slowdown(decision.result, cells, found)}"
    folded = {cell.summary.place for cell in inherited}
    own = [each for each in decision.objections if each.place not in folded]
    theirs = [each for each in decision.objections if each.place in folded]
    noise = _noise(cells)
    return Verdict(headline, blocking, inherited, own, theirs, doubt, advice, command, noise)


def _other_slowdown(result: RunResult, cells: list[CellResult], said: str) -> str:
    """A slowdown that was shown is in the heading, whatever else is."""
    slower = [cell for cell in cells if cell.comparison and cell.comparison.verdict == "slower"]
    slower.sort(key=lambda cell: "waived" in wording.states(cell))
    found = [
        _fault(c, "slower") + ", which is waived" * ("waived" in wording.states(c)) for c in slower
    ]
    found += [_slower_suite(row) for row in result.suite if row.verdict == "slower"]
    return "" if not found or any(text in said for text in found) else f"; {found[0]}"


def _slower_suite(row: SuiteRow) -> str:
    return f"the models together are {_slower(row.ratio)} on {row.branch}"


def _noise(cells: list[CellResult]) -> str:
    found = [[text for text in cell.summary.warnings if text.startswith(NOISY)] for cell in cells]
    if not (noisy := [texts[0].removeprefix(NOISY) for texts in found if texts]):
        return ""
    return f"The machine was noisy for {len(noisy)} of {len(cells)} cells: {noisy[0]}."


def is_inherited(cell: CellResult, decision: Decision) -> bool:
    """Say whether all that is wrong with a cell is a fault that the baseline has too."""
    return cell.is_shared and all(o.kind == cell.summary.status for o in decision.to(cell))


def grouped_warnings(result: RunResult) -> list[str]:
    """Give each warning once, with the number of its cells. Its figures are the first cell's.

    A noisy machine is left out, since the verdict says that first.
    """
    groups: dict[str, list[tuple[str, str]]] = {}
    for row in (cell.summary for cell in result.cells):
        for text in (text for text in row.warnings if not text.startswith(NOISY)):
            groups.setdefault(NUMBERS.sub("", text), []).append((text, row.title))
    ordered = sorted(groups.values(), key=lambda group: -len(group))
    places = (f"{len(g)} cells, such as {g[0][1]}" if g[1:] else g[0][1] for g in ordered)
    return [*result.warnings, *(f"{g[0][0]} ({p})" for g, p in zip(ordered, places, strict=True))]


def _headline(
    decision: Decision,
    blocking: list[CellResult],
    inherited: list[CellResult],
    undecided: list[CellResult],
) -> str:
    result = decision.result
    if blocking:
        first = blocking[0].summary.model
        others = [m for m in dict.fromkeys(c.summary.model for c in blocking) if m != first]
        verb = "blocks" if len(others) == 1 else "block"
        fault = _fault(blocking[0], _first_kind(blocking[0], decision))
        return fault + (f"; {_names(others)} {verb} too" if others else "")
    blocked = {(o.branch, o.device) for o in decision.objections if o.kind == SLOWER_SUITE}
    if row := next((row for row in result.suite if (row.branch, row.device) in blocked), None):
        return _slower_suite(row)
    if inherited:
        names = _model_names(inherited)
        return f"the baseline has faults that block too, in {names}"
    compared = [cell for cell in result.cells if cell.comparison]
    if not compared:
        timed = [cell for cell in result.cells if cell.summary.p50_ms]
        return f"{_model_names(timed) or 'nothing'} ran, and nothing was compared"
    if gaps := decision.to_the_run:
        return f"not all was compared: {gaps[0].evidence.partition(', as ')[0]}"
    open_cells = [c for c in undecided if c.comparison and c.comparison.verdict == "inconclusive"]
    if open_cells:
        names = _model_names(open_cells)
        return f"it is not known whether {names} got slower"
    if decision.accepted:
        return f"{decision.accepted[0].evidence}"
    for state, ending in (("waived", ", which is waived"), ("faster", "")):
        if cell := next(
            (c for c in wording.worst_first(result) if state in wording.states(c)), None
        ):
            return _fault(cell, wording.own_states(cell)[0]) + ending
    if row := next((row for row in result.suite if row.verdict == "slower"), None):
        return _slower_suite(row)
    names = _model_names(undecided or compared)
    if undecided:
        return f"the typical call of {names} is no slower, but other figures are undecided"
    return f"no slowdown and no wrong answer in {names}"


def _first_kind(cell: CellResult, decision: Decision) -> str:
    """Give the worst kind of objection that the branch itself is to blame for."""
    kinds = [objection.kind for objection in decision.to(cell)]
    own = [kind for kind in kinds if not (cell.is_shared and kind == cell.summary.status)]
    return next((state for state in wording.STATES if state in own), own[0])


def _fault(cell: CellResult, state: str) -> str:
    row, ratio = cell.summary, cell.comparison.ratio if cell.comparison else 1
    rows = sorted(cell.metrics, key=lambda m: (not m.blocks, not m.waived))
    worse = next((m.metric for m in rows if m.verdict == "worse"), "")
    how = {
        "failed": "fails",
        "inaccurate": "gives wrong answers",
        "slower": f"is {_slower(ratio)}",
        "faster": f"takes {_percent(ratio)} less time",
        "inconclusive": "could be worse",
        NOT_SHOWN: "was not shown to be no worse",
        NOT_COMPARED: "was not compared in full",
    }.get(state, f"is worse in {worse}")
    if state == "no counterpart":
        return f"{row.model} was not compared on {', '.join(cell.lacking)}"
    return f"{row.model} {how} on {row.branch}"


def _slower(ratio: float) -> str:
    return f"{ratio:.1f} times as slow" if ratio >= 2 else f"{_percent(ratio)} slower"


def _percent(ratio: float) -> str:
    return f"{100 * abs(ratio - 1):.2g}%" if abs(ratio - 1) < 0.99 else "99%"


def _model_names(cells: list[CellResult]) -> str:
    return _names(list(dict.fromkeys(cell.summary.model for cell in cells)))


def _names(names: list[str]) -> str:
    if names[SHOWN_MODELS:]:
        return f"{', '.join(names[: SHOWN_MODELS - 1])} and {len(names) - SHOWN_MODELS + 1} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
