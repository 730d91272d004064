"""Keep a results folder in step with its last check.

The run judged by its own day and without --strict, and a check may have other terms.
"""

import contextlib
from pathlib import Path

from paceline.gate.objection import Objection, ObjectionRow
from paceline.gate.objections import Decision
from paceline.render.tables import table_text, tables_of
from paceline.store import outputs
from paceline.store.artifacts import write_whole
from paceline.support.paths import RESULTS


def refresh(folder: Path, decision: Decision) -> list[str]:
    """Write anew what shows other objections than these, and name the files that could not be."""
    tables, listed = tables_of(decision), folder / outputs.OBJECTIONS.name
    text = table_text(*tables[outputs.OBJECTIONS])
    with contextlib.suppress(OSError):
        if listed.read_bytes() == text.encode():
            return []
    from paceline.render.html import html_report
    from paceline.render.markdown import markdown_report
    from paceline.render.terminal import terminal_report

    result, terms = decision.result, decision.terms

    def page() -> str:
        # The page draws from samples and traces, whose paths start at the project's folder.
        if folder.resolve() != (project := folder.absolute().parent).joinpath(RESULTS).resolve():
            raise FileNotFoundError(project / RESULTS)
        with contextlib.chdir(project):
            return html_report(result, terms)

    makers = {
        outputs.METRICS: lambda: table_text(*tables[outputs.METRICS]),
        outputs.MARKDOWN: lambda: markdown_report(result, terms),
        outputs.TERMINAL: lambda: terminal_report(result, terms),
        outputs.HTML: page,
        # It comes last, so that a check that is cut short leaves the rest to the next one.
        outputs.OBJECTIONS: lambda: text,
    }
    left = []
    for path, make in ((folder / usual.name, make) for usual, make in makers.items()):
        try:
            if path == listed or path.exists():
                write_whole(path, make())
        except (OSError, ValueError):
            left.append(path.name)
    return left


def list_only(path: Path, objection: Objection) -> None:
    write_whole(path, table_text(ObjectionRow, [objection.row]))
