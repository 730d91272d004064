"""report.md, for a pull-request comment."""

import re
from pathlib import Path

import jinja2

from paceline.report import wording
from paceline.report.result import RunResult

MARKUP = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])|^[#+=-]")


def escape(value: object) -> str:
    """Text that stays text, in a table's cell too."""
    return MARKUP.sub(r"\\\g<0>", str(value)).replace("\n", "<br>")


def markdown_report(result: RunResult) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        finalize=escape,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    machines = {
        f"{machine.cpu}, {len(machine.affinity)} CPUs, {machine.system}"
        for cell in result.cells
        if (machine := cell.provenance.machine)
    }
    return templates.get_template("report.md.j2").render(
        result=result, cells=wording.worst_first(result), machines=sorted(machines), say=wording
    )
