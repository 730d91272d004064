"""The end of a run in the terminal: the verdict, what blocks, and the next command."""

from tabulate import tabulate

from paceline.gate import wording
from paceline.gate.objection import NOT_SHOWN, Objection
from paceline.gate.objections import Decision, Terms, decide
from paceline.judge.result import CellResult, RunResult
from paceline.render.glossary import used_in
from paceline.render.verdict import Verdict, grouped_warnings, is_inherited, verdict_of
from paceline.store import outputs

COLUMNS = ("model", "shape", "device", "branch", "p50 ms", "ratio [interval]", "result", "operator")
# The report has this many lines, which leaves room for the progress on a screen of 40.
MOST_ROWS = 20
# A run this small has less progress to show, and gets twice the lines.
MOST_DETAILED = 8
MOST_WARNINGS = 3
TABLE_HEAD = 2
# Where a cell gets only a line or two, these notes come after the others.
MINOR = (
    "settings",
    "log",
    "offset by",
    "nodes",
    "appeared",
    "vanished",
    "moved",
    "gates",
    "soak test",
)
# The heading and the notes have the evidence for these objections.
EVIDENT = ("failed", "inaccurate", "slower")


def terminal_report(result: RunResult, terms: Terms | None = None) -> str:
    decision = decide(result, terms)
    result, verdict = decision.result, verdict_of(decision)
    is_small = len(result.cells) <= MOST_DETAILED
    opening = ["", f"{verdict.headline}. {wording.headline(result)}. {decision.sentence}"]
    opening += [verdict.noise] if verdict.noise else []
    opening += [f"{verdict.doubt} {verdict.advice}"] if verdict.doubt else []
    opening += _at_most(list(map(str, decision.to_the_run)), MOST_WARNINGS, "objections")
    warnings = [f"warning: {text}" for text in grouped_warnings(result)]
    closing = _at_most(wording.suites(result), MOST_WARNINGS, "suites")
    closing += _at_most(warnings, MOST_WARNINGS * (1 + is_small), "warnings")
    closing += [f"Next: {verdict.command}"] if verdict.command else []
    closing.append(f"Report: {outputs.HTML}")
    room = MOST_ROWS * (1 + is_small) - len(opening) - len(closing) - 1
    blocks = _what_blocks(decision, verdict, room - is_small * (TABLE_HEAD + len(result.cells)))
    fastest = [f"fastest for {line}" for line in wording.recommendations(result)]
    fastest = _at_most(fastest, max(0, room - len(blocks)) // 3, "rankings")
    table = _table(result, room - len(blocks) - len(fastest))
    rest = _other_notes(result, verdict) if is_small else []
    rest = _at_most(rest, room - len(blocks) - len(fastest) - len(table), "lines")
    lines = [*opening, *blocks, *table, *rest, *fastest]
    words = used_in("\n".join([*lines, *closing]))
    words |= {verdict.command.split()[1]: verdict.purpose} if verdict.purpose else {}
    meanings = "; ".join(f"{word}: {said}" for word, said in words.items())
    return "\n".join([*lines, *([f"({meanings})"] if words else []), *closing])


def _what_blocks(decision: Decision, verdict: Verdict, room: int) -> list[str]:
    """Cells that block for one reason are said once, and all share the lines that there are."""
    groups: dict[str, list[CellResult]] = {}
    for cell in (*verdict.blocking, *verdict.inherited):
        row = cell.summary
        key = row.reason if row.status == "failed" or is_inherited(cell, decision) else row.title
        groups.setdefault(key, []).append(cell)
    shown = list(groups.values())
    more = [f"and {len(shown) - room + 1} more: `paceline check` lists all"] if shown[room:] else []
    shown, lines = shown[: room - len(more)], list[str]()
    for index, cells in enumerate(shown):
        share = (room - len(more) - len(lines)) // (len(shown) - index)
        lines += _cell_lines(cells, decision.to(cells[0]), share)
    return lines + more


def _cell_lines(cells: list[CellResult], found: list[Objection], most: int) -> list[str]:
    cell, others = cells[0], len(cells) - 1
    notes = _with_objections(wording.notes(cell, with_warnings=False), found)
    first, *further = sorted((o.kind for o in found), key=lambda kind: kind not in EVIDENT)
    heading = ", ".join([first + " in the baseline too" * cell.is_shared, *further])
    heading += f": {cell.summary.title}" + (f", and {others} more" if others else "")
    heading += f": {wording.ratio_with_interval(cell.comparison)}" if cell.comparison else ""
    lines = [_indented(label, text) for label, text in notes]
    if sum(map(len, lines)) >= most:
        lines = [_indented(*note) for note in sorted(notes, key=lambda note: note[0] in MINOR)]
    if most > 1 or not notes:
        return [heading, *(line for note in lines for line in note)][:most]
    return [f"{heading}; {lines[0][0].strip()}"]


def _with_objections(notes: list[tuple[str, str]], found: list[Objection]) -> list[tuple[str, str]]:
    """Put each objection's evidence in the place of the notes that would repeat it."""
    own = [objection for objection in found if objection.kind not in EVIDENT]
    repeated = {label for objection in own for label in (objection.kind, *objection.metrics)}
    if NOT_SHOWN in repeated:
        repeated |= {wording.IN_DOUBT}
    # A failure's log and next command have lines of their own.
    advice = "; ".join(o.advice for o in found if o.kind not in ("failed", "inaccurate"))
    return [
        *((objection.kind, objection.evidence) for objection in own),
        *(note for note in notes if note[0] not in repeated),
        *([("to do", advice)] if advice else []),
    ]


def _indented(label: str, text: str) -> list[str]:
    return f"  {label}: {text}".replace("\n", "\n    ").splitlines()


def _other_notes(result: RunResult, verdict: Verdict) -> list[str]:
    lines = []
    for cell in (c for c in result.cells if c not in (*verdict.blocking, *verdict.inherited)):
        notes = wording.notes(cell, with_warnings=False)
        if cell.operators and not any(each.comparison for each in result.cells):
            notes.append(("top operators", wording.top_operators(cell)))
        lines += [cell.summary.title] if notes else []
        lines += [line for note in notes for line in _indented(*note)]
    return lines


def _table(result: RunResult, room: int) -> list[str]:
    cells, more = result.cells, []
    if len(cells) + TABLE_HEAD > room:
        # The baselines' own rows say least, so they go first.
        worst = sorted(wording.worst_first(result), key=lambda cell: not cell.comparison)
        cells = worst[: max(0, room - TABLE_HEAD - 1)]
        more = [f"and {len(result.cells) - len(cells)} more cells: see {outputs.SUMMARY}"]
    rows = [
        [
            *(cell.summary.model, cell.summary.shape, cell.summary.device, cell.summary.branch),
            wording.milliseconds(cell.summary.p50_ms),
            wording.ratio_with_interval(cell.comparison),
            ", ".join(wording.states(cell)),
            cell.comparison.top_operator if cell.comparison else "",
        ]
        for cell in cells
    ]
    return [*tabulate(rows, COLUMNS, disable_numparse=True).splitlines(), *more] if rows else []


def _at_most(lines: list[str], most: int, what: str) -> list[str]:
    if len(lines) <= most or most < 1:
        return lines[: max(most, 0)]
    return [*lines[: most - 1], f"and {len(lines) - most + 1} more {what}: see the report"]
