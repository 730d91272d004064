"""Import a user's factory, and describe its errors. This runs in the branch's environment."""

from __future__ import annotations

import functools
import importlib
import os
import re
import sys
import traceback
from pathlib import Path
from typing import Any

from paceline.support.errors import PacelineError, suggest
from paceline.support.paths import PACKAGE

RETURNS = (
    "it must return (an nn.Module, a dict of example tensors by name), or (a callable, a list of "
    "example arguments)"
)
INSTALL = "give the branch `pip: [.]`, a `git` ref or a release that has it"
ONLY_TRACKED = "; a side has only the files that git tracks, so name others in a `setup` variable"
LONGEST_ERROR = 600
# In an environment that has a copy of the project, this leads to the project's folder.
PROJECT = "project"


def imported(factory: str, venv: Path | None = None) -> Any:
    name, _, attribute = factory.partition(":")
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise PacelineError(f"the branch has no module `{error.name}`: {INSTALL}") from None
    # The host lends its packages for torch's sake, and its copy of the code is no branch's.
    if venv and not Path(module.__file__ or "").resolve().is_relative_to(venv.resolve()):
        raise PacelineError(f"`{name}` is installed beside Paceline, not by the branch: {INSTALL}")
    try:
        return functools.reduce(getattr, attribute.split("."), module)
    except AttributeError:
        public = [n for n, value in vars(module).items() if callable(value) and n[0] != "_"]
        raise PacelineError(
            f"`{name}` has no `{attribute}`; {suggest(attribute, public)}"
        ) from None


def enter_project() -> None:
    """In the folder of the run, every branch would read the working tree by relative paths."""
    project = Path(sys.prefix, PROJECT)
    os.chdir(project if project.is_dir() else os.sep)


def is_callable_with_examples(returned: Any) -> bool:
    is_pair = isinstance(returned, (tuple, list)) and len(returned) == 2
    return is_pair and callable(returned[0]) and isinstance(returned[1], (list, tuple))


def kind_of(returned: Any) -> str:
    if isinstance(returned, (tuple, list)):
        return f"({', '.join(type(item).__name__ for item in returned)})"
    return type(returned).__name__


def in_their_frames(error: BaseException) -> str:
    """Describe an exception by the user's own frames, with paths as they are in their package."""
    if isinstance(error, PacelineError):
        return str(error)
    torch = getattr(sys.modules.get("torch"), "__path__", [])
    libraries = (str(PACKAGE), *torch, importlib.__path__[0], "<")
    frames = traceback.extract_tb(error.__traceback__)
    theirs = traceback.format_list([f for f in frames if not f.filename.startswith(libraries)])
    cause = "".join(traceback.format_exception_only(type(error), error)).strip()[:LONGEST_ERROR]
    if isinstance(error, FileNotFoundError) and os.path.isdir(os.path.join(sys.prefix, PROJECT)):
        cause += ONLY_TRACKED
    folders = rf'File "[^"]*/(site-packages|venv/{PROJECT})/'
    return re.sub(folders, 'File "', f"{cause}\n{''.join(theirs)}".strip())
