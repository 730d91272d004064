"""Keep a results folder in step with its last check.

The run judged by its own day and without --strict, and a check may have other terms.
"""

import contextlib
from pathlib import Path

from paceline.report import files
from paceline.report.gate import Judgement
from paceline.report.objection import Objection, ObjectionRow
from paceline.report.tables import table_text, tables_of
from paceline.store.artifacts import RESULTS, write_whole


def refresh(folder: Path, judgement: Judgement) -> list[str]:
    """Write anew what shows other objections than these, and name the files that could not be."""
    tables, listed = tables_of(judgement), folder / files.OBJECTIONS.name
    text = table_text(*tables[files.OBJECTIONS])
    with contextlib.suppress(OSError):
        if listed.read_bytes() == text.encode():
            return []
    from paceline.report.html import html_report
    from paceline.report.markdown import markdown_report
    from paceline.report.terminal import terminal_report

    result, terms = judgement.result, judgement.terms

    def page() -> str:
        # The page draws from samples and traces, whose paths start at the project's folder.
        if folder.resolve() != (project := folder.absolute().parent).joinpath(RESULTS).resolve():
            raise FileNotFoundError(project / RESULTS)
        with contextlib.chdir(project):
            return html_report(result, terms)

    makers = {
        files.METRICS: lambda: table_text(*tables[files.METRICS]),
        files.MARKDOWN: lambda: markdown_report(result, terms),
        files.TERMINAL: lambda: terminal_report(result, terms),
        files.HTML: page,
        # It comes last, so that a check that is cut short leaves the rest to the next one.
        files.OBJECTIONS: lambda: text,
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
