"""Walk a folder whose content goes into a digest."""

import os
from collections.abc import Iterator
from pathlib import Path


def files_under(folder: Path, follow_links: bool = False, hidden: bool = True) -> Iterator[str]:
    """Yield the files' relative names, skipping .git and bytecode, which changes with use."""
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=follow_links):
        # A link may lead back to a folder above it.
        if follow_links and (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real if follow_links else parent)
        folders[:] = sorted(name for name in folders if name not in ("__pycache__", ".git"))
        if not hidden:
            folders[:], files = ([n for n in names if n[0] != "."] for names in (folders, files))
        prefix = os.path.relpath(parent, folder)
        yield from (os.path.normpath(os.path.join(prefix, name)) for name in sorted(files))


def modules_under(folder: Path, left_out: str) -> Iterator[str]:
    """Yield the modules and libraries below an entry of Python's path, and its packages' data."""
    packages = set()
    for parent, folders, files in os.walk(folder):
        if "__init__.py" in files or os.path.dirname(parent) in packages:
            packages.add(parent)
        folders[:] = sorted(
            name
            for name in folders
            if name != "__pycache__"
            and (name.isidentifier() or (parent in packages and name[0] != "."))
            and not os.path.exists(os.path.join(parent, name, "pyvenv.cfg"))
            and (name != left_out or os.path.exists(os.path.join(parent, name, "__init__.py")))
        )
        # The entry itself may be the project, whose other files are a user's notes and logs.
        has_data = parent in packages and parent != str(folder)
        for name in sorted(files):
            if has_data or name.endswith((".py", ".so")) or ".so." in name:
                yield os.path.relpath(os.path.join(parent, name), folder)


def link_files(source: Path, folder: Path, leave_out: str = "") -> None:
    for name in (name for name in files_under(source) if name != leave_out):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to((source / name).resolve())
