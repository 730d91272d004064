"""The source that each stage runs. Snakemake does not see edits to modules."""

import functools
import re
from pathlib import Path

PACKAGE = Path(__file__).parent.parent
# Imported on use: a job should not pay for another stage's libraries.
STAGES = {
    "download": "paceline.models.download:download",
    "export": "paceline.models.export:export",
    "inputs": "paceline.models.inputs:inputs",
    "corpus": "paceline.models.corpus:corpus",
    "build": "paceline.branches.build:build",
    "environment": "paceline.branches.environment:environment",
    "compile": "paceline.measure.compile:compile_model",
    "reference": "paceline.measure.references:reference",
    "verify": "paceline.measure.verify:verify",
    "quality": "paceline.measure.quality:quality",
    "time": "paceline.measure.heat:time_contenders",
    "extend": "paceline.workflow.extension:extend",
    "profile": "paceline.measure.profile:profile_contenders",
}
ENTRIES = STAGES | {"report": "paceline.report.steps:compare"}
# Also in a function, or in the text of a command that starts another Python.
IMPORT = re.compile(r"\bfrom (paceline[\w.]*|\.+[\w.]*) import (\([^)]*\)|[\w, ]+)")
# What a module starts or reads by its path, which no import shows.
BY_PATH = {
    "measure/process.py": "worker/**/*.py",
    "branches/installed.py": "branches/probe.py",
    "models/tasks/text.py": "models/sample_text.txt",
    "report/steps.py": "report/templates/*",
}


@functools.cache
def files_of(stage: str) -> tuple[str, ...]:
    """The stage's own module, and all that it imports, directly or not."""
    found: set[str] = set()
    waiting = _module_files(ENTRIES[stage].partition(":")[0].split(".")[1:])
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += _used_by(name)
    return tuple(sorted(found))


@functools.cache
def text_of(name: str) -> str:
    return (PACKAGE / name).read_text(encoding="utf-8")


@functools.cache
def _used_by(name: str) -> tuple[str, ...]:
    paths = PACKAGE.glob(BY_PATH[name]) if name in BY_PATH else []
    used = [path.relative_to(PACKAGE).as_posix() for path in paths]
    for module, members in IMPORT.findall(text_of(name)):
        dots = len(module) - len(module.lstrip("."))
        parts = name.split("/")[:-dots] if dots else []
        parts += filter(None, module.split(".")[1:])
        for member in re.findall(r"\w+", members):
            used += _module_files([*parts, member])
    return tuple(used)


def _module_files(parts: list[str]) -> list[str]:
    """Those that importing it runs: each package's above it too."""
    stems = ("/".join(parts[:length]) for length in range(1, len(parts) + 1))
    return [
        name for stem in stems for name in (f"{stem}/__init__.py", f"{stem}.py") if _exists(name)
    ]


@functools.cache
def _exists(name: str) -> bool:
    return (PACKAGE / name).is_file()
