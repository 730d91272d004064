"""The objects under a run's storage prefix, through Snakemake's storage plug-in."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from paceline.store.artifacts import write_whole
from paceline.support.errors import PacelineError
from paceline.support.masking import scrub


class Bucket:
    def __init__(self, provider: Any, prefix: str) -> None:
        self._provider, self._prefix = provider, prefix.removesuffix("/")

    @property
    def copies(self) -> Path:
        """Give the folder in which Snakemake keeps a job's inputs and outputs, by their keys."""
        with self._object("key") as stored:
            return Path(stored.local_path()).parent

    def has(self, key: str) -> bool:
        with self._object(key) as stored:
            return bool(stored.exists())

    def fetch(self, key: str, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        with self._object(key, file) as stored:
            stored.retrieve_object()

    def read(self, key: str) -> bytes:
        with tempfile.TemporaryDirectory() as scratch:
            self.fetch(key, file := Path(scratch, "object"))
            return file.read_bytes()

    def store(self, key: str, file: Path) -> None:
        with self._object(key, file) as stored:
            stored.store_object()

    def write(self, key: str, content: str) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            write_whole(file := Path(scratch, "object"), content)
            self.store(key, file)

    def remove(self, key: str) -> None:
        with self._object(key) as stored:
            stored.remove()

    @contextlib.contextmanager
    def _object(self, key: str, file: Path | None = None) -> Iterator[Any]:
        try:
            stored = self._provider.object(f"{self._prefix}/{key}")
            if file:
                stored.set_local_path(file)
            yield stored
        except Exception as error:  # Each plug-in lets its own client's errors through.
            cause = " ".join(str(error).split())[:300]
            raise PacelineError(scrub(f"the store at {self._prefix} failed: {cause}")) from None
