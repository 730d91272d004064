"""Digests of local files' content, remembered for as long as the files are untouched."""

import contextlib
import json
import os
import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

from paceline.plan.digests import digest
from paceline.store.artifacts import RESULTS, file_digest, file_stamp, write_whole
from paceline.store.working_tree import code_in
from paceline.support.files import files_under

MEMO = RESULTS / "jobs" / "fingerprints.json"
# Installing a package from a source folder leaves these behind, so digests skip them.
BUILD_LEFTOVER = re.compile(r"^(build|dist|\.venv)/|\.egg-info/")


class Fingerprints:
    def __init__(self) -> None:
        self._known: dict[str, Any] = {}
        self._changed = False
        # This holds the digest of each path that the run's result depends on.
        self.watched: dict[str, str] = {}
        with contextlib.suppress(OSError, ValueError, TypeError):
            self._known = dict(json.loads(MEMO.read_bytes()))

    def remembered(self, question: str, path: Path, answer: Callable[[Path], Any]) -> Any:
        key, stamp = f"{question} {path.absolute()}", file_stamp(path)
        if key not in self._known or self._known[key][0] != stamp:
            self._known[key] = [stamp, answer(path)]
            self._changed = True
        return self._known[key][1]

    def of_files(self, paths: Iterable[Path]) -> list[str]:
        return [self.remembered("sha256", path, file_digest) for path in paths]

    def of_path(self, path: Path) -> str:
        """Digest the content of a file or a package's folder, regardless of where it is."""
        if path.is_file():
            return digest(self.of_files([path]))
        names = [name for name in files_under(path, True) if not BUILD_LEFTOVER.search(name)]
        names = [name for name in names if (path / name).is_file()]
        return digest([names, self.of_files(path / name for name in names)])

    def of_tree(self, tree: Path, left_out: Collection[Path]) -> tuple[str, list[str]]:
        """Digest a working tree's code, and list its files."""
        names = [name for name in code_in(tree, left_out) if not BUILD_LEFTOVER.search(name)]
        return digest([names, self.of_files(tree / name for name in names)]), names

    def now(self, path: Path) -> str:
        """Return the path's current digest, or an empty string if it does not exist."""
        return self.of_path(path) if path.exists() else ""

    def watch(self, path: Path) -> str:
        found = self.watched[str(path)] = self.now(path)
        return found

    def of_libraries(self, search_path: str) -> str:
        """Digest the shared libraries on a search path, or return "" if there are none."""
        folders = [Path(folder) for folder in search_path.split(os.pathsep) if folder]
        found = [path for folder in folders for path in sorted(folder.glob("*.so*"))]
        readable = [path for path in found if path.is_file() and os.access(path, os.R_OK)]
        # Links are resolved, so that a library with several names is read only once.
        contents = self.of_files(path.resolve() for path in readable)
        return digest([[path.name for path in readable], contents]) if readable else ""

    def save(self) -> None:
        if self._changed:
            write_whole(MEMO, json.dumps(self._known))
