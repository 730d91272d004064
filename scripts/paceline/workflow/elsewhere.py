"""Run the workflow on a config that we made, in a folder that the caller has locked."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from paceline.report import files
from paceline.report.check import read_result
from paceline.report.result import RunResult
from paceline.store.artifacts import RESULTS
from paceline.store.basis import unfinished
from paceline.support.errors import PacelineError
from paceline.support.lifetime import die_with

REFUSED = "the last run was refused: "


def run_in(folder: Path, config: dict[str, object]) -> RunResult:
    (folder / files.RESULT).unlink(missing_ok=True)
    (folder / RESULTS).mkdir(exist_ok=True)
    log = folder / "step.log"
    # The config file is kept outside the project, because a URL in it may hold credentials.
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file, log.open("w") as output:
        json.dump(config, file, ensure_ascii=False)
        file.flush()
        # Our own lock keeps others out, and unlike Snakemake's it ends when we are killed.
        command = [sys.executable, "-m", "paceline", "run", "--nolock", "--configfile", file.name]
        parent = os.getpid()
        subprocess.run(
            command, cwd=folder, stdout=output, stderr=output, preexec_fn=lambda: die_with(parent)
        )
    if (folder / files.RESULT).exists():
        return read_result(folder / files.RESULT)
    if (cause := unfinished(folder / RESULTS)).startswith(REFUSED):
        raise PacelineError(cause.removeprefix(REFUSED))
    tail = "\n".join(log.read_text(errors="replace").splitlines()[-5:])
    raise PacelineError(f"the step did not finish ({log}):\n{tail}")
