"""A line in the terminal for each job that ends, and for each that is taking long."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from paceline.plan.jobs import AnySpec
from paceline.store.artifacts import Artifact

INTERVAL_S = 15
TAIL_BYTES = 2000
SHOWN_CHARACTERS = 100
# Snakemake logs these events for each job, which would repeat our own lines.
REPEATED_EVENTS = ("job_info", "job_started", "job_finished", "shellcmd")


def hush(logger: logging.Logger) -> None:
    """Hide Snakemake's lines about each job from the terminal. Its log file keeps them all."""

    def is_news(record: logging.LogRecord) -> bool:
        event = getattr(record, "event", None)
        if event == "progress":
            done, total = vars(record)["done"], vars(record)["total"]
            return bool(10 * done // total > 10 * (done - 1) // total)
        return event not in REPEATED_EVENTS and record.msg != "Select jobs to execute..."

    for handler in logger.handlers:
        if not isinstance(handler, logging.FileHandler):
            handler.addFilter(is_news)


@contextlib.contextmanager
def only_our_lines(log: Path) -> Iterator[None]:
    """Send what child processes print to a log, and keep the terminal for `print`."""
    sys.stdout.flush()
    terminal = {stream: os.dup(stream) for stream in (1, 2)}
    with (
        log.open("w") as file,
        open(terminal[1], "w", buffering=1, errors="backslashreplace", closefd=False) as ours,
        contextlib.redirect_stdout(ours),
    ):
        for stream in terminal:
            os.dup2(file.fileno(), stream)
        try:
            yield
        finally:
            for stream, copy in terminal.items():
                os.dup2(copy, stream)


def still_running(artifact: Artifact[AnySpec], seconds: float) -> None:
    """Report a slow job with its log's last line, such as a download's bar or a build's step."""
    with artifact.log.open("rb") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - TAIL_BYTES))
        lines = log.read().decode(errors="replace").strip().splitlines()
    # Indented lines are skipped, because Python's warnings quote source code that way.
    last = next((line for line in reversed(lines[1:]) if line[:1].strip()), "")
    latest = "" if "Warning" in last else "".join(filter(str.isprintable, last))[:SHOWN_CHARACTERS]
    _say("...", artifact, ": ".join(filter(None, [f"{seconds:.0f} s so far", latest])))


def ended(artifact: Artifact[AnySpec], seconds: float) -> None:
    failure = artifact.outcome.failure
    if failure is None:
        _say("done", artifact, f"{seconds:.1f} s")
    elif failure.log != str(artifact.log):
        _say("passed", artifact, f"nothing to do, after the {failure.stage} before it")
    else:
        _say(
            "absent" if failure.absent else "failed",
            artifact,
            f"{failure.reason}\n  log: {failure.log}",
        )


def _say(state: str, artifact: Artifact[AnySpec], detail: str) -> None:
    # The line goes out in one write, since jobs share the terminal.
    sys.stderr.write(f"{state:<6} {artifact.job.stage:<11} {artifact.job.stem}: {detail}\n")
