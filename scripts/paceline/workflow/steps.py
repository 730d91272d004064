"""The functions behind the Snakemake rules that cover a whole run."""

import yaml

from paceline.gate.objections import decide
from paceline.gate.waivers import idle_waivers
from paceline.judge.result import read_result
from paceline.store import outputs
from paceline.store.artifacts import Project, write_whole


def compare(project: Project) -> None:
    from paceline.history import recording
    from paceline.judge.collect import collect
    from paceline.render.tables import write_tables

    decision = decide(collect(project))
    result = decision.result
    result.warnings += idle_waivers(result, decision.terms.today)
    recording.append(result, outputs.HISTORY)
    result.basis = project.basis
    write_tables(result)
    write_whole(outputs.CONFIG, yaml.safe_dump(result.config, allow_unicode=True, sort_keys=False))
    write_whole(outputs.RESULT, result.model_dump_json())


def report() -> None:
    from paceline.render.html import html_report
    from paceline.render.markdown import markdown_report
    from paceline.render.terminal import terminal_report

    result = read_result(outputs.RESULT)
    write_whole(outputs.HTML, html_report(result))
    write_whole(outputs.MARKDOWN, markdown_report(result))
    write_whole(outputs.TERMINAL, terminal_report(result))
