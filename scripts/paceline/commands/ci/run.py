"""`paceline ci`: run the config on a change and its base, and leave all that a CI job shows."""

import os
import subprocess
import sys
from pathlib import Path

import yaml

from paceline.commands.ci import trees
from paceline.commands.ci.forge import base_commit
from paceline.commands.ci.sides import ACCEPT, Sides
from paceline.config.keys import Config
from paceline.gate.objections import Terms
from paceline.render.markdown import escape, markdown_report
from paceline.render.packages import package_lines
from paceline.store import outputs, private_texts
from paceline.store.artifacts import write_whole
from paceline.store.basis import set_unfinished
from paceline.support.credentials import conceal, redact
from paceline.support.errors import PacelineError
from paceline.support.paths import RESULTS
from paceline.workflow.check import checked, leave_no_verdict
from paceline.workflow.loading import config_paths, load_config

JUNIT, SUMMARY, CONFIG = RESULTS / "junit.xml", RESULTS / "summary.md", RESULTS / "ci.yaml"
NO_VERDICT = "## Paceline: there is no verdict\n\n{}\n"
ACCEPTED = "The change loosens the gate, and that was accepted"
WAITING = "Waiting for --accept-policy (the label paceline-accept), and so not applied"


def compare_with_base(
    config_files: list[Path], base: str | None, strict: bool, cores: int | None, is_accepted: bool
) -> int:
    # Whatever ends this run, an earlier one's pass must not be posted or uploaded for it.
    _leave_no_verdict("The run was cut short.")
    outputs.HTML.unlink(missing_ok=True)
    set_unfinished("`paceline ci` ended before its run")
    try:
        sides = write_config(config_paths(config_files, {}), base, is_accepted)
        print(ending := _commits(sides), flush=True)
        command = [sys.executable, "-P", "-m", "paceline", "run", "--configfile", str(CONFIG)]
        subprocess.run([*command, *(["--cores", str(cores)] if cores else [])])
        decision = checked(outputs.RESULT, Terms(strict, in_ci=True), JUNIT)
        remarks = [*package_lines(decision.result), *map(redact, _remarks(sides))]
        print(*remarks, sep="\n")
        report = markdown_report(decision.result, decision.terms, remarks)
        outcome = "fails" if decision.objections else "passes"
        ending = f"The check {outcome}{' with --strict' * strict}. {ending}"
        write_whole(SUMMARY, f"{report}\n\n{escape(ending)}\n")
    except (PacelineError, OSError) as error:
        _leave_no_verdict(str(error))
        raise
    finally:
        if path_of_job := os.environ.get("GITHUB_STEP_SUMMARY"):
            with open(path_of_job, "ab") as file:
                file.write(SUMMARY.read_bytes())
    return decision.exit_status


def write_config(paths: list[Path], base: str | None, is_accepted: bool) -> Sides:
    CONFIG.unlink(missing_ok=True)
    trees.keep_out_of_git()
    new, head, commit = load_config(paths, {}), trees.working_tree(), base_commit(base)
    if commit == head.commit and not head.is_edited:
        raise PacelineError(f"the checkout is the base itself, {commit[:10]}: nothing would differ")
    tree = trees.checked_out(commit, head)
    sides = Sides(_config_of(tree, paths, is_accepted) or new, new, tree, head, paths, is_accepted)
    write_whole(
        CONFIG, yaml.safe_dump(conceal(sides.config()), allow_unicode=True, sort_keys=False)
    )
    private_texts.save_sources()
    return sides


def _config_of(base: trees.Tree, paths: list[Path], is_accepted: bool) -> Config | None:
    own = trees.own_config_files(base, paths)
    try:
        return trees.config_of(base, own) if own else None
    except PacelineError as error:
        if is_accepted:
            return None
        raise PacelineError(
            f"the base's config cannot be used, so the change would set its own gate; {ACCEPT}. "
            f"At the base, {error}"
        ) from None


def _commits(sides: Sides) -> str:
    edits = " with uncommitted changes" * sides.head.is_edited
    return f"It ran at {sides.head.commit[:10]}{edits}, against the base {sides.base.commit[:10]}."


def _remarks(sides: Sides) -> list[str]:
    heading, looser = ACCEPTED if sides.is_accepted else WAITING, sides.policy.looser
    return [*([f"{heading}: {'; '.join(looser)}."] if looser else []), *sides.remarks]


def _leave_no_verdict(cause: str) -> None:
    write_whole(SUMMARY, NO_VERDICT.format(escape(redact(cause))))
    leave_no_verdict(cause, RESULTS, JUNIT)
