"""Find the source that each stage runs, because Snakemake does not see edits to modules."""

import functools
import re
from pathlib import Path

from paceline.plan.stages import STAGES
from paceline.plugins.loading import PluginSource
from paceline.support.files import files_under
from paceline.support.paths import PACKAGE

ENTRIES = {name: stage.function for name, stage in STAGES.items()}
ENTRIES["report"] = "workflow.steps:compare"
# This also matches imports inside a function, or in a command that starts another Python.
IMPORT = re.compile(r"\bfrom (paceline(?:\.[\w.]+)?) import (\([^)]*\)|[\w, ]+)")
# These modules start or read other files by path, which no import shows.
BY_PATH = {
    "measure/process.py": "worker/*.py",
    "prepare/branches/installed.py": "prepare/branches/probe.py",
    "kinds/_texts.py": "kinds/sample_text.txt",
    "prepare/models/calling.py": "worker/launch.py",
    "workflow/steps.py": "render/templates/*",
}


@functools.cache
def files_of(stage: str) -> tuple[str, ...]:
    """List the stage's own module, and all that it imports, directly or not."""
    return _with_imports(_module_files(ENTRIES[stage].partition(":")[0].split(".")))


def code_of(source: PluginSource) -> list[str]:
    """Read a plug-in's own files, and the files of this package that they import."""
    path = Path(source.path)
    inside = (path / name for name in files_under(path, follow_links=True, hidden=False))
    own = [file for file in (path, *inside) if file.is_file()]
    texts = [file.read_bytes().decode(errors="backslashreplace") for file in own]
    imported = _with_imports([name for text in texts for name in _imported_by(text)])
    return [*(str(file.relative_to(path)) for file in own), *texts, *map(text_of, imported)]


def _with_imports(waiting: list[str]) -> tuple[str, ...]:
    found: set[str] = set()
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
    return (*(p.relative_to(PACKAGE).as_posix() for p in paths), *_imported_by(text_of(name)))


def _imported_by(text: str) -> list[str]:
    return [
        name
        for module, members in IMPORT.findall(text)
        for member in re.findall(r"\w+", members)
        for name in _module_files([*module.split(".")[1:], member])
    ]


def _module_files(parts: list[str]) -> list[str]:
    """List the files that importing a module runs, including each parent's `__init__.py`."""
    stems = ("/".join(parts[:length]) for length in range(1, len(parts) + 1))
    return [
        name for stem in stems for name in (f"{stem}/__init__.py", f"{stem}.py") if _exists(name)
    ]


@functools.cache
def _exists(name: str) -> bool:
    return (PACKAGE / name).is_file()
