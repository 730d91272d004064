"""report.md, for a pull-request comment."""

import re

from paceline.gate import wording
from paceline.gate.objections import Terms, decide
from paceline.judge.result import RunResult
from paceline.render.glossary import purpose_of, used_in
from paceline.render.packages import package_lines
from paceline.render.templating import CODE, template_environment
from paceline.render.verdict import grouped_warnings, is_inherited, verdict_of

MARKUP = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])|^[#+=-]")
# GitHub takes 65,536 characters in a comment. This leaves room for the glossary.
LARGEST_BYTES = 59_000
LONGEST_TEXT = 1500
MOST_ROWS, MOST_REMARKS = 256, 4


class _Markdown(str):
    """This has been escaped already."""


def escape(value: object) -> str:
    """Escape a value so that Markdown shows it as plain text, even in a table cell."""
    if isinstance(value, _Markdown):
        return value
    return re.sub(r"\r\n?|\n", "<br>", MARKUP.sub(r"\\\g<0>", _cut(str(value))))


def prose(text: str) -> str:
    """Escape one of our own sentences, but keep what it has in backticks as code."""
    parts = CODE.split(_cut(text))
    return _Markdown("".join(f"`{p}`" if i % 2 else escape(p) for i, p in enumerate(parts)))


def _command(text: str) -> str:
    return text if "`" in text else prose(f"`{text}`")


def _cut(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}…"


def markdown_report(
    result: RunResult, terms: Terms | None = None, remarks: list[str] | None = None
) -> str:
    """Render the report, dropping the least important rows until it fits in a comment."""
    templates = template_environment(finalize=escape, lstrip_blocks=True)
    templates.filters |= {"prose": prose, "command": _command}
    templates.globals["purpose_of"] = purpose_of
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
            words = " ".join(f"*{word}*: {said}." for word, said in used_in(text).items())
            return f"{text}\n{words}\n"
        most = most * 3 // 4
