"""The functions behind the Snakemake rules that cover a whole run."""

import sys

import yaml

from paceline.report import files
from paceline.report.check import check as check_result
from paceline.report.check import read_result
from paceline.store.artifacts import Project, write_whole
from paceline.store.basis import set_unfinished


def compare(project: Project) -> None:
    from paceline.report import history
    from paceline.report.collect import collect
    from paceline.report.tables import write_tables

    result = collect(project.plan, project.store)
    history.append(result, files.HISTORY)
    result.basis = project.basis
    write_tables(result)
    write_whole(files.CONFIG, yaml.safe_dump(result.config, allow_unicode=True, sort_keys=False))
    write_whole(files.RESULT, result.model_dump_json())


def report(project: Project | None = None) -> None:
    from paceline.report.html import html_report
    from paceline.report.markdown import markdown_report
    from paceline.report.terminal import terminal_report

    result = read_result(files.RESULT)
    write_whole(files.HTML, html_report(result))
    write_whole(files.MARKDOWN, markdown_report(result))
    write_whole(files.TERMINAL, terminal_report(result))


def check(project: Project | None = None) -> None:
    """Mark the run as finished, since this rule comes last, and exit with the gate's status."""
    set_unfinished("")
    sys.exit(check_result(files.RESULT))
