"""A job's log, which others may read, and so gets what the job prints only once it is masked."""

import json
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from paceline.support import masking


class JobLog:
    """The job prints to a file with no name. A pipe would wake its reader during timed calls."""

    def __init__(self, log: IO[str], printed: IO[bytes], learnt: IO[bytes]) -> None:
        self._log, self._printed, self._learnt = log, printed, learnt
        self._read = {printed: 0, learnt: 0}

    def capture(self) -> None:
        """Call this in the job's process, which alone learns the values that `setup` gives."""
        for stream in (1, 2):
            os.dup2(self._printed.fileno(), stream)
        sys.stdout = open(1, "w", buffering=1, errors="replace", closefd=False)  # noqa: SIM115
        masking.listeners.append(lambda new: self._learnt.write(f"{json.dumps(new)}\n".encode()))

    def copy(self, is_last: bool = False) -> None:
        text = self._new_lines(self._printed, is_last).decode(errors="replace")
        for line in self._new_lines(self._learnt, False).splitlines():
            masking.learn(json.loads(line))
        self._log.write(masking.scrub(text))
        self._log.flush()

    def _new_lines(self, file: IO[bytes], is_last: bool) -> bytes:
        start = self._read[file]
        new = os.pread(file.fileno(), os.fstat(file.fileno()).st_size - start, start)
        # Half a line may hold half a secret, which would not be recognised.
        whole = new if is_last else new[: max(new.rfind(b"\n"), new.rfind(b"\r")) + 1]
        self._read[file] += len(whole)
        return whole


@contextmanager
def job_log(path: Path, first_line: str) -> Iterator[JobLog]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        path.open("w", encoding="utf-8", newline="") as file,
        tempfile.TemporaryFile("a+b", buffering=0) as printed,
        tempfile.TemporaryFile("a+b", buffering=0) as learnt,
    ):
        print(first_line, file=file, flush=True)
        log = JobLog(file, printed, learnt)
        try:
            yield log
        finally:
            log.copy(is_last=True)
