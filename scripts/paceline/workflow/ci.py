"""`paceline ci`: run the config on a change and its base, and leave all that a CI job shows."""

import os
from pathlib import Path

from paceline.report import files
from paceline.report.check import check, read_result, uncompared
from paceline.report.markdown import escape, markdown_report
from paceline.report.waivers import apply_waivers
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
    write_whole(SUMMARY, NO_VERDICT.format("The run was cut short."))
    for path in (JUNIT, files.HTML):
        path.unlink(missing_ok=True)
    set_unfinished("`paceline ci` ended before its run")
    try:
        sides = run_against(config_files, base_commit(base))
        status = check(files.RESULT, strict, JUNIT)
        apply_waivers(result := read_result(files.RESULT), strict=strict)
        if not status and (lone := uncompared(result)):
            print(ending := f"The check fails, as a branch was {lone[0]}.")
            status = 1
        else:
            ending = f"The check {'fails' if status else 'passes'}{' with --strict' * strict}."
        write_whole(SUMMARY, f"{markdown_report(result)}\n\n{escape(f'{ending} {sides}')}\n")
    except PacelineError as error:
        write_whole(SUMMARY, NO_VERDICT.format(escape(redact(str(error)))))
        raise
    finally:
        if path_of_job := os.environ.get("GITHUB_STEP_SUMMARY"):
            with open(path_of_job, "ab") as file:
                file.write(SUMMARY.read_bytes())
    return status
