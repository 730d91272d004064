"""`paceline ci`: run the config on a change and its base, and leave all that a CI job shows."""

import os
from pathlib import Path

from paceline.report import files
from paceline.report.check import checked, leave_no_verdict
from paceline.report.gate import Terms
from paceline.report.markdown import escape, markdown_report
from paceline.store.artifacts import RESULTS, write_whole
from paceline.store.basis import set_unfinished
from paceline.support.credentials import redact
from paceline.support.errors import PacelineError
from paceline.workflow.pull_request import (
    base_commit,
    run_against,
)

JUNIT, SUMMARY = RESULTS / "junit.xml", RESULTS / "summary.md"
NO_VERDICT = "## Paceline: there is no verdict\n\n{}\n"


def compare_with_base(config_files: list[Path], base: str | None, strict: bool) -> int:
    # Whatever ends this run, an earlier one's pass must not be posted or uploaded for it.
    _leave_no_verdict("The run was cut short.")
    files.HTML.unlink(missing_ok=True)
    set_unfinished("`paceline ci` ended before its run")
    try:
        sides = run_against(config_files, base_commit(base))
        judgement = checked(files.RESULT, Terms(strict, in_ci=True), JUNIT)
        report = markdown_report(judgement.result, judgement.terms)
        outcome = "fails" if judgement.objections else "passes"
        ending = f"The check {outcome}{' with --strict' * strict}. {sides}"
        write_whole(SUMMARY, f"{report}\n\n{escape(ending)}\n")
    except (PacelineError, OSError) as error:
        _leave_no_verdict(str(error))
        raise
    finally:
        if path_of_job := os.environ.get("GITHUB_STEP_SUMMARY"):
            with open(path_of_job, "ab") as file:
                file.write(SUMMARY.read_bytes())
    return judgement.exit_status


def _leave_no_verdict(cause: str) -> None:
    write_whole(SUMMARY, NO_VERDICT.format(escape(redact(cause))))
    leave_no_verdict(cause, RESULTS, JUNIT)
