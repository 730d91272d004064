"""Edits that are about a model or a runtime, but that reach neither side, and so would pass."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from paceline.commands.ci.packages import Keys
from paceline.commands.ci.trees import Tree
from paceline.config.packages import EXPORTER_PACKAGES, package_name, runtime_of
from paceline.prepare.branches import project
from paceline.prepare.branches.git import entries, git

OTHER_PINS = re.compile(
    r"(requirements/.+|[\w.-]*(requirements|constraints)[\w.-]*)\.txt|pyproject\.toml"
    r"|Pipfile|(Pipfile|pdm|pixi)\.lock|environment\.ya?ml"
)
PROSE = (".md", ".rst", ".gitignore")
TO_PIN_IT = f"pin it in {', '.join(project.LOCKS)} or {project.REQUIREMENTS}, which may use `-r`"
TO_TRACK_IT = "track the model with git or Git LFS, or name a revision on the Hub"
TO_COMPARE_PYTHONS = "compare the two with `paceline run`, giving each branch its own `python`"
PYTHON_VERSION = ".python-version"


def unseen_changes(
    base: Tree, shared_models: list[str], branches: list[Keys], config_files: list[Path]
) -> Iterator[tuple[str, str]]:
    """Yield what is not measured, and how to have it measured. The baseline is the first branch."""
    checkouts = [branch["checkout"] for branch in branches]
    ours = {os.path.relpath(path) for path in config_files}
    changed = entries(git(base.top, "diff", "--name-only", "-z", "--no-renames", base.commit))
    names = [os.path.relpath(base.top / name) for name in changed]
    for name in (name for name in names if OTHER_PINS.fullmatch(name)):
        if unread := _unread_packages(name, _edits(base, name), checkouts):
            yield f"{name} changes {unread[0]}, and no side takes its packages from it", TO_PIN_IT
    for model in shared_models:
        naming = f"-G{_as_pattern(Path(model).name)}"
        edited = entries(git(base.top, "diff", "--name-only", "-z", naming, base.commit))
        suspects = [os.path.relpath(base.top / name) for name in edited]
        suspects += (name for name in names if _points_to(name, model))
        for name in (name for name in suspects if name not in ours and not name.endswith(PROSE)):
            yield f"{name} may change {model}, of which both sides have one copy", TO_TRACK_IT
    if not any(checkout.get("has_code") for checkout in checkouts):
        return
    for name in (name for name in names if _changes_python(base, name)):
        yield f"{name} names another Python, and both sides run on one", TO_COMPARE_PYTHONS
    # A variable is the one way to lead a factory to a file that git does not track.
    if any(branch.get("setup") for branch in branches):
        for name in (name for name in names if name.endswith((".dvc", "dvc.lock"))):
            yield f"{name} may change a file that `setup` gives to both sides", TO_TRACK_IT


def _changes_python(base: Tree, name: str) -> bool:
    """Patch releases do not count. uv and pyenv look for the file in the folders above, too."""
    if Path(name).name != PYTHON_VERSION or not Path.cwd().is_relative_to(
        Path(name).resolve().parent
    ):
        return False
    files = (Path(path) for path in (base.path(name), name))
    texts = (file.read_text(encoding="utf-8", errors="replace") for file in files if file.is_file())
    return len({tuple(re.findall(r"(?m)^[^#\d\n]*(\d+\.\d+t?)", text)[:1]) for text in texts}) > 1


def _edits(base: Tree, name: str) -> str:
    """A lock has a package's name and version on different lines, so all of it counts."""
    if name.endswith(".lock") and os.path.isfile(name):
        return Path(name).read_text(encoding="utf-8", errors="replace")
    lines = git(".", "diff", "--no-ext-diff", "--unified=0", base.commit, "--", name).splitlines()
    return "\n".join(line[1:].partition("#")[0] for line in lines if line.startswith(("+", "-")))


def _unread_packages(name: str, edits: str, checkouts: list[Keys]) -> list[str]:
    pinned_by = checkouts[-1].get("pinned_by", "")
    is_read = name == pinned_by or (pinned_by and name == project.PYPROJECT)
    if is_read or "has_code" not in checkouts[-1]:
        return []
    words = map(
        package_name, re.findall(r"^\W*(?:name = \")?([A-Za-z][\w-]*)", edits, re.MULTILINE)
    )
    named = {word for word in words if runtime_of(word) or word in EXPORTER_PACKAGES}
    # What the file that is read pins is what runs, wherever else the package is named.
    return sorted(named - {package_name(pin) for c in checkouts for pin in c.get("allows", [])})


def _points_to(name: str, model: str) -> bool:
    target = Path(os.path.relpath(model))
    is_its_pointer = name.endswith(".dvc") and target.is_relative_to(name.removesuffix(".dvc"))
    return is_its_pointer or Path(name).name == "dvc.lock"


def _as_pattern(text: str) -> str:
    """Escape text for a POSIX pattern."""
    return re.sub(r"[][.*+?(){}|^$\\]", r"\\\g<0>", text)
