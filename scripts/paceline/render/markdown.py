"""report.md, for a pull-request comment."""

import re

from paceline.gate import wording
from paceline.gate.objections import Terms, decide
from paceline.judge.result import RunResult
from paceline.render.packages import package_lines
from paceline.render.templating import template_environment
from paceline.render.verdict import grouped_warnings, is_inherited, verdict_of

MARKUP = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])|^[#+=-]")
# GitHub takes 65,536 characters in a comment. This leaves room for a line of the poster's own.
LARGEST_BYTES = 60_000
LONGEST_TEXT = 1500
MOST_ROWS, MOST_REMARKS = 256, 4


def escape(value: object) -> str:
    """Escape a value so that Markdown shows it as plain text, even in a table cell."""
    text = str(value)
    text = text if len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}…"
    return re.sub(r"\r\n?|\n", "<br>", MARKUP.sub(r"\\\g<0>", text))


def markdown_report(
    result: RunResult, terms: Terms | None = None, remarks: list[str] | None = None
) -> str:
    """Render the report, dropping the least important rows until it fits in a comment."""
    templates = template_environment(finalize=escape, lstrip_blocks=True)
    template = templates.get_template("report.md.j2")
    decision = decide(result, terms)
    result, verdict = decision.result, verdict_of(decision)
    cells = wording.worst_first(result)
    parts = {
        "verdict": verdict,
        "sentence": decision.sentence,
        "remarks": remarks or package_lines(result)[:MOST_REMARKS],
        "warnings": grouped_warnings(result),
        "news": [
            cell for cell in cells if wording.is_news(cell) and not is_inherited(cell, decision)
        ],
        "inherited": [cell for cell in cells if is_inherited(cell, decision)],
        "rest": [cell for cell in cells if not wording.is_news(cell)],
        "fastest": wording.recommendations(result),
    }
    most = MOST_ROWS
    while True:
        text = template.render(parts, result=result, most=most, say=wording)
        if len(text.encode()) <= LARGEST_BYTES or not most:
            return text
        most = most * 3 // 4
