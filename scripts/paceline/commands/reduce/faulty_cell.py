"""Choose the cell that `paceline reduce` works on, from a run that is made if it is lacking."""

import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from paceline.commands.two_files import sizes_from
from paceline.gate import wording
from paceline.gate.objections import decide
from paceline.judge.result import CellResult, read_result
from paceline.plan.cells import Cell
from paceline.store import outputs
from paceline.store.artifacts import Project
from paceline.store.basis import require_finished, require_unchanged
from paceline.store.plan_file import last_project
from paceline.support.errors import PacelineError, suggest
from paceline.support.paths import RESULTS
from paceline.workflow.loading import load_config

FAULTS = ("failed", "inaccurate", "slower")
Labels = Mapping[str, str | None]


def fault_of(result: CellResult) -> str:
    return next((state for state in wording.states(result) if state in FAULTS), "")


def chosen_cell(config_files: list[Path], labels: Labels) -> tuple[Project, Cell, CellResult]:
    """Return the worst of the cells that have these labels."""
    if not _is_current(config_files, labels["model"]):
        _run(config_files or _last_configs(), labels["model"])
    require_finished(RESULTS)
    project = last_project()
    # A waiver may have expired since the run.
    judged = decide(read_result(outputs.RESULT)).result
    cells = list(zip(project.plan.cells, judged.cells, strict=True))
    for key, name in ((key, name) for key, name in labels.items() if name):
        known = dict.fromkeys(cell.labels[key] for cell, _ in cells)
        if not (cells := [pair for pair in cells if _has(pair[0], key, name)]):
            raise PacelineError(f"--{key}: the run has no such `{name}`; {suggest(name, known)}")
    faulty = [pair for pair in cells if fault_of(pair[1])]
    # A slowdown that is waived is chosen only if nothing else is at fault.
    faulty = [pair for pair in faulty if not _is_only_waived(pair[1])] or faulty
    faulty = [pair for pair in faulty if pair[0].baseline] or faulty
    for key in ("model", "branch"):
        if len(names := dict.fromkeys(cell.labels[key] for cell, _ in faulty)) > 1:
            raise PacelineError(f"--{key} is needed; choose from: {', '.join(names)}")
    cell, result = min(faulty or cells[::-1], key=lambda pair: wording.rank(pair[1]))
    return project, cell, result


def _is_only_waived(result: CellResult) -> bool:
    return fault_of(result) == "slower" and "waived" in wording.states(result)


def _has(cell: Cell, key: str, name: str) -> bool:
    if cell.labels[key] == name:
        return True
    return key == "shape" and "=" in name and sizes_from([name]).items() <= cell.shape.items()


def _is_current(config_files: list[Path], model: str | None) -> bool:
    try:
        require_finished(RESULTS)
        if not (basis := (result := read_result(outputs.RESULT)).basis):
            return False
        require_unchanged(basis, RESULTS)
    except PacelineError:
        return False
    asked, ran = ([Path(name).resolve() for name in n] for n in (config_files, basis.configs))
    return asked in ([], ran) and model not in result.models_not_run


def _last_configs() -> list[Path]:
    basis = read_result(outputs.RESULT).basis if outputs.RESULT.exists() else None
    names = [Path(name) for name in basis.configs] if basis else []
    # `paceline compare` keeps no config file of its own.
    return names if all(name.exists() for name in names) else [outputs.CONFIG]


def _run(config_files: list[Path], model: str | None) -> None:
    names = [entry.name for entry in load_config(config_files, {}).models]
    if model and model not in names:
        raise PacelineError(f"--model: the config has no `{model}`; {suggest(model, names)}")
    command = [sys.executable, "-m", "paceline", "run", *([f"--only={model}"] if model else [])]
    command += ["--configfile", *map(str, config_files)] if config_files else []
    print("There is no current result, so the cell is run first.", file=sys.stderr)
    subprocess.run(command, stdout=sys.stderr)
