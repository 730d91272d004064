"""`paceline ci`: run the config on a change and its base, and leave all that a CI job shows."""

import os
import subprocess
import sys
from pathlib import Path

import yaml

from paceline.report import files
from paceline.report.check import check, read_result, uncompared
from paceline.report.markdown import escape, markdown_report
from paceline.report.waivers import apply_waivers
from paceline.store.artifacts import RESULTS, write_whole
from paceline.store.basis import LOCK, set_unfinished
from paceline.support.credentials import redact
from paceline.support.errors import PacelineError
from paceline.workflow.loading import config_paths, load_config
from paceline.workflow.pull_request import (
    base_commit,
    branches_against,
    edited,
    head_commit,
    holds_base,
)

BRANCHES, JUNIT, SUMMARY = (RESULTS / name for name in ("ci.yaml", "junit.xml", "summary.md"))
NO_VERDICT = "## Paceline: there is no verdict\n\n{}\n"


def compare_with_base(config_files: list[Path], base: str | None, strict: bool) -> int:
    # Whatever ends this run, an earlier one's pass must not be posted or uploaded for it.
    write_whole(SUMMARY, NO_VERDICT.format("The run was cut short."))
    for path in (JUNIT, files.HTML):
        path.unlink(missing_ok=True)
    set_unfinished("`paceline ci` ended before its run")
    try:
        sides = _run(config_files, base_commit(base))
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


def _run(config_files: list[Path], base: str) -> str:
    """Run the workflow, and say what its two sides were."""
    paths = config_paths(config_files, {})
    branches = branches_against(load_config(paths, {}), base, paths)
    write_whole(BRANCHES, yaml.safe_dump({"branches": branches}, allow_unicode=True))
    sides = f"It ran at {head_commit()[:10]}, against the base {base[:10]}."
    if not holds_base(branches[0]):
        sides = f"It ran at {head_commit()[:10]} on the config's own branches; none is the base."
    elif names := edited(base, [*paths, LOCK]):
        sides += (
            f" The change edits {' and '.join(names)}, whose devices, shapes, timing and locked "
            "versions apply to both sides."
        )
    print(sides, flush=True)
    subprocess.run([sys.executable, "-m", "paceline", "run", "--configfile", *paths, BRANCHES])
    return sides
