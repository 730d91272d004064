"""What the terminal shows while a run goes on."""

import contextlib
import logging
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from paceline.plan.jobs import AnySpec
from paceline.store.artifacts import Artifact
from paceline.support.masking import scrub

INTERVAL_S = 15
TAIL_BYTES = 2000
SHOWN_CHARACTERS = 100
# Snakemake logs these events for each job, which would repeat our own lines.
REPEATED_EVENTS = ("job_info", "job_started", "job_finished", "shellcmd")
# These lines of Snakemake's are the same in every run.
ROUTINE = (
    *("Using workflow specific profile", "Assuming unrestricted", "Building DAG", "Using shell"),
    *("Provided cores", "Rules claiming", "Conda environments:", "Select jobs", "Complete log"),
    "Elapsed time",
)
TABLE_PADDING = re.compile(r"^(job +count|[- ]+|all +1)\n", re.MULTILINE)
# While this is set, the run shows the progress, and its jobs print no lines of their own.
QUIET_VARIABLE = "PACELINE_QUIET_JOBS"
# In a log, progress is shown in this many parts, and a job is named once it has taken this long.
PARTS, LONG_S = 4, 300
ERASE_LINE = "\r\x1b[K"


def hush_routine(logger: logging.Logger) -> None:
    """Keep Snakemake's routine lines from the terminal. Its log file has them all."""

    def is_news(record: logging.LogRecord) -> bool:
        if str(record.msg).startswith("Job stats:"):
            record.msg = TABLE_PADDING.sub("", record.msg).rstrip()
        is_banner = getattr(record, "event", None) == "workflow_started"
        return not is_banner and not str(record.msg).startswith(ROUTINE)

    def filter_new_handlers(_: logging.LogRecord) -> bool:
        # Snakemake makes its handlers later, and gives no sign of it but its first line.
        _filter_terminal(logger, is_news)
        return True

    logger.addFilter(filter_new_handlers)


def hush(logger: logging.Logger) -> None:
    """Replace the lines about each job with one that is written over, or in a log with a few."""

    def is_news(record: logging.LogRecord) -> bool:
        event = getattr(record, "event", None)
        if event != "progress":
            return event not in REPEATED_EVENTS
        done, total = vars(record)["done"], vars(record)["total"]
        if sys.stderr.isatty():
            _overwrite(f"{done} of {total} jobs done" if done < total else "")
            return False
        return bool(done < total and PARTS * done // total > PARTS * (done - 1) // total)

    os.environ[QUIET_VARIABLE] = "1"
    _filter_terminal(logger, is_news)


def _filter_terminal(logger: logging.Logger, is_news: Callable[[logging.LogRecord], bool]) -> None:
    for handler in logger.handlers:
        if not isinstance(handler, logging.FileHandler):
            handler.addFilter(is_news)


def _overwrite(line: str) -> None:
    """The cursor goes back to the start, so that any other line replaces this one."""
    sys.stderr.write(f"{ERASE_LINE}{line[: shutil.get_terminal_size().columns - 1]}\r")
    sys.stderr.flush()


@contextlib.contextmanager
def only_our_lines(log: Path) -> Iterator[None]:
    """Send what child processes print to a log, and keep the terminal for `print`."""
    sys.stdout.flush()
    terminal = {stream: os.dup(stream) for stream in (1, 2)}
    with (
        tempfile.TemporaryFile() as file,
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
            file.seek(0)
            log.write_text(scrub(file.read().decode(errors="replace")), encoding="utf-8")


def still_running(artifact: Artifact[AnySpec], seconds: float) -> None:
    """Report a slow job with its log's last line, such as a download's bar or a build's step."""
    with artifact.log.open("rb") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - TAIL_BYTES))
        lines = log.read().decode(errors="replace").strip().splitlines()
    # Indented lines are skipped, because Python's warnings quote source code that way.
    last = next((line for line in reversed(lines[1:]) if line[:1].strip()), "")
    latest = "" if "Warning" in last else "".join(filter(str.isprintable, last))[:SHOWN_CHARACTERS]
    line = _line("...", artifact, ": ".join(filter(None, [f"{seconds:.0f} s so far", latest])))
    if QUIET_VARIABLE in os.environ and sys.stderr.isatty():
        _overwrite(line)
    elif QUIET_VARIABLE not in os.environ or seconds % LONG_S < INTERVAL_S < seconds / 2:
        sys.stderr.write(f"{line}\n")


def ended(artifact: Artifact[AnySpec], seconds: float) -> None:
    if QUIET_VARIABLE not in os.environ:
        # The line goes out in one write, since jobs share the terminal.
        sys.stderr.write(f"{ending(artifact, seconds)}\n")


def ending(artifact: Artifact[AnySpec], seconds: float = 0.0) -> str:
    failure = artifact.outcome.failure
    if failure is None:
        return _line("done", artifact, f"{seconds:.1f} s")
    if failure.log != str(artifact.log):
        return _line("skipped", artifact, f"the {failure.stage} before it gave it nothing to do")
    state = "absent" if failure.absent else "failed"
    return _line(state, artifact, f"{failure.reason}\n  log: {failure.log}")


def _line(state: str, artifact: Artifact[AnySpec], detail: str) -> str:
    return f"{state:<7} {artifact.job.stage:<11} {artifact.job.stem}: {detail}"
