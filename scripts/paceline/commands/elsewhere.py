"""Run the workflow on a config that we made, in a folder that the caller has locked."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from paceline.judge.result import RunResult, SummaryRow, read_result
from paceline.store import outputs, private_texts
from paceline.store.basis import unfinished
from paceline.store.job_files import step_file
from paceline.store.plan_file import last_project
from paceline.support.errors import PacelineError
from paceline.support.lifetime import die_with
from paceline.support.paths import RESULTS

REFUSED = "the last run was refused: "
LOG = "step.log"


def run_in(folder: Path, config: dict[str, object]) -> RunResult:
    _run(folder, config, outputs.RESULT)
    return read_result(folder / outputs.RESULT)


def verify_in(folder: Path, config: dict[str, object]) -> list[SummaryRow]:
    """Check the cells' answers, and time nothing."""
    from paceline.judge.collect import verified_rows

    _run(folder, config, Path(step_file("compare")), "--until", "verify", "quality", "evaluate")
    with contextlib.chdir(folder):
        project = last_project()
        # What a killed run left undone must not be taken for a version's failure.
        ends = ((cell.verify, cell.quality, cell.evaluation) for cell in project.plan.cells)
        jobs = (job for own in ends for job in own if job)
        if not all(project.store.artifact(job).outcome_path.exists() for job in jobs):
            raise _cut_short(Path())
        return list(verified_rows(project).values())


def _run(folder: Path, config: dict[str, object], product: Path, *flags: str) -> None:
    (folder / product).unlink(missing_ok=True)
    (folder / RESULTS).mkdir(exist_ok=True)
    private_texts.remember(config)
    private_texts.save_sources(folder)
    # The config file is kept outside the project, because it may hold secrets.
    with (
        tempfile.NamedTemporaryFile("w", suffix=".json") as file,
        (folder / LOG).open("w") as output,
    ):
        json.dump(config, file, ensure_ascii=False)
        file.flush()
        # Our own lock keeps others out, and unlike Snakemake's it ends when we are killed.
        command = [sys.executable, "-m", "paceline", "run", *flags, "--nolock"]
        command += ["--configfile", file.name]
        parent = os.getpid()
        subprocess.run(
            command, cwd=folder, stdout=output, stderr=output, preexec_fn=lambda: die_with(parent)
        )
    if (folder / product).exists():
        return
    if (cause := unfinished(folder / RESULTS)).startswith(REFUSED):
        raise PacelineError(cause.removeprefix(REFUSED))
    raise _cut_short(folder)


def _cut_short(folder: Path) -> PacelineError:
    tail = "\n".join((folder / LOG).read_text(errors="replace").splitlines()[-5:])
    return PacelineError(f"the step did not finish ({(folder / LOG).absolute()}):\n{tail}")
