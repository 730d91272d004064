"""Digests of local files' content, remembered for as long as the files are untouched."""

import contextlib
import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from paceline.plan.digests import digest
from paceline.store import RESULTS, file_digest, file_stamp, files_under, write_whole

MEMO = RESULTS / "jobs" / "fingerprints.json"
# Installing a source folder leaves these in it.
BUILD_LEFTOVER = re.compile(r"^(build|dist|\.venv)/|\.egg-info/")


class Fingerprints:
    def __init__(self) -> None:
        self._known: dict[str, Any] = {}
        self._changed = False
        with contextlib.suppress(OSError, ValueError):
            self._known = json.loads(MEMO.read_bytes())

    def remembered(self, question: str, path: Path, answer: Callable[[Path], Any]) -> Any:
        key, stamp = f"{question} {path.absolute()}", file_stamp(path)
        if key not in self._known or self._known[key][0] != stamp:
            self._known[key] = [stamp, answer(path)]
            self._changed = True
        return self._known[key][1]

    def of_files(self, paths: Iterable[Path]) -> list[str]:
        return [self.remembered("sha256", path, file_digest) for path in paths]

    def of_path(self, path: Path) -> str:
        """Of a file or a package's folder, wherever it lies."""
        if path.is_file():
            return digest(self.of_files([path]))
        names = [name for name in files_under(path) if not BUILD_LEFTOVER.search(name)]
        names = [name for name in names if (path / name).is_file()]
        return digest([names, self.of_files(path / name for name in names)])

    def save(self) -> None:
        if self._changed:
            write_whole(MEMO, json.dumps(self._known))
