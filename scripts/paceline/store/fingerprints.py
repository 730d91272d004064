"""Digests of local files' content, remembered for as long as the files are untouched."""

import contextlib
import itertools
import json
import os
import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

from paceline.plan.digests import digest
from paceline.store.artifacts import file_digest, file_stamp, write_whole
from paceline.store.working_tree import BUILD_LEFTOVER, code_in
from paceline.support.files import files_under, modules_under
from paceline.support.paths import RESULTS

MEMO = RESULTS / "jobs" / "fingerprints.json"
LIBRARY = re.compile(r"\.so($|\.)")
# A larger folder that a variable names is a toolkit or a store, of which only the libraries count.
MOST_FILES, MOST_BYTES = 500, 256 << 20


class Fingerprints:
    def __init__(self) -> None:
        self._known: dict[str, Any] = {}
        self._changed = False
        # This holds the digest of each path that the run's result depends on.
        self.watched: dict[str, str] = {}
        self.surveys: dict[str, dict[str, str]] = {}
        with contextlib.suppress(OSError, ValueError, TypeError):
            self._known = dict(json.loads(MEMO.read_bytes()))

    def remembered(
        self, question: str, path: Path, answer: Callable[[Path], Any], state: str = ""
    ) -> Any:
        """Ask again only if the file has changed, or else the `state` that is given."""
        key, stamp = f"{question} {path.absolute()}", state or file_stamp(path)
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

    def of_tree(
        self, tree: Path, left_out: Collection[Path], as_committed: bool
    ) -> tuple[str, list[str]]:
        """Digest a working tree's code, and list its files."""
        names = code_in(tree, left_out, as_committed)
        return digest([names, self.of_files(tree / name for name in names)]), names

    def now(self, path: Path) -> str:
        """Return the path's current digest, or an empty string if it does not exist."""
        return self.of_path(path) if path.exists() else ""

    def watch(self, path: Path) -> str:
        found = self.watched[str(path)] = self.now(path)
        return found

    def survey(self, kind: str, folder: Path) -> str:
        """Digest and watch a folder's `libraries`, `modules` or installed `packages`."""
        known = self.surveys.setdefault(kind, {})
        if str(folder) not in known:
            known[str(folder)] = self.surveyed(kind, folder)
        return known[str(folder)]

    def surveyed(self, kind: str, folder: Path) -> str:
        ways = {"libraries": self.of_libraries, "modules": self.of_modules, "packages": _stamps}
        return ways[kind](folder)

    def of_modules(self, folder: Path) -> str:
        """Digest what Python can import from a folder, which may be the project's own."""
        return self._of_names(folder, modules_under(folder, left_out=RESULTS.name))

    def of_named_folder(self, folder: Path) -> str:
        """Digest a folder of which nothing is known but that a variable or an option names it."""
        real = folder.resolve()
        if not Path.cwd().is_relative_to(real) and not real.is_relative_to(RESULTS.resolve()):
            names = list(itertools.islice(files_under(folder), MOST_FILES + 1))
            sizes = (os.path.getsize(folder / n) for n in names if os.path.isfile(folder / n))
            if len(names) <= MOST_FILES and sum(sizes) <= MOST_BYTES:
                return self._of_names(folder, names)
        return "".join(self.of_libraries(folder / name) for name in ("", "lib", "lib64"))

    def _of_names(self, folder: Path, names: Iterable[str]) -> str:
        kept = [n for n in names if os.path.isfile(folder / n) and os.access(folder / n, os.R_OK)]
        return digest([kept, self.of_files(folder / name for name in kept)]) if kept else ""

    def of_libraries(self, folder: Path) -> str:
        """Digest the shared libraries in a folder, or return "" if there are none."""
        found = [path for path in sorted(folder.glob("*.so*")) if LIBRARY.search(path.name)]
        readable = [path for path in found if path.is_file() and os.access(path, os.R_OK)]
        # Links are resolved, so that a library with several names is read only once.
        contents = self.of_files(path.resolve() for path in readable)
        return digest([[path.name for path in readable], contents]) if readable else ""

    def save(self) -> None:
        if self._changed:
            write_whole(MEMO, json.dumps(self._known))


def _stamps(folder: Path) -> str:
    """Digest sizes and times, since an environment's packages are often many gigabytes."""
    stamps = []
    for name in files_under(folder, follow_links=True):
        with contextlib.suppress(FileNotFoundError):
            stamps.append([name, *file_stamp(f"{folder}/{name}")[:2]])
    return digest(stamps)
