"""Find the processes below one, and guard a server's so that none outlives its owner. Linux only.

The guard runs as a script, so this file imports nothing of ours.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

GUARD = "paceline-guard"
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
SHOWN_LOG_LINES = 60
POLL_S = 0.005


def descendants(root: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
        if fields := _status(pid):
            children.setdefault(int(fields[1]), []).append(pid)
    found = [*children.get(root, [])]
    for pid in found:
        found += children.get(pid, [])
    return found


def guards_below(root: int) -> list[int]:
    return [
        pid for pid in descendants(root) if GUARD.encode() in _read(pid, "cmdline").split(b"\0")
    ]


def running_threads(pids: Iterable[int]) -> int:
    count = 0
    for pid in pids:
        with contextlib.suppress(OSError):
            states = (_status(f"{pid}/task/{name}")[:1] for name in os.listdir(f"/proc/{pid}/task"))
            count += sum(state == [b"R"] for state in states)
    return count


def signal_all(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


@contextlib.contextmanager
def adopting(guards: list[int], most_s: float) -> Iterator[None]:
    """Take over the guards whose owner ends inside, and wait for them.

    Their servers' memory is then free, and their CPU time counts as this process's own.
    """
    if guards:
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    try:
        yield
    finally:
        deadline = time.monotonic() + most_s
        for pid in guards:
            ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 0)
            with contextlib.suppress(ChildProcessError):
                while not os.waitpid(pid, os.WNOHANG)[0] and time.monotonic() < deadline:
                    time.sleep(POLL_S)


def _read(pid: int | str, name: str) -> bytes:
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/{name}").read_bytes()
    return b""


def _status(pid: int | str) -> list[bytes]:
    """Give the fields after its name, or none if it has ended. A zombie has one thread left."""
    fields = _read(pid, "stat").rpartition(b")")[2].split()
    return [] if fields[:1] == [b"Z"] and fields[17] == b"1" else fields


def _kill_all() -> None:
    while pids := descendants(os.getpid()):
        signal_all(pids, signal.SIGKILL)
        time.sleep(POLL_S)


def _kill_when_abandoned() -> None:
    """The pipe closes however its owner ends, and SIGKILL also ends a server that is stopped."""
    os.read(0, 1)
    _kill_all()


def guard(log_fd: int, command: list[str]) -> int:
    """Run the command until it fails or standard input closes, and then show the end of its log."""
    prctl = ctypes.CDLL(None).prctl
    # A process that leaves its parent or its session comes back to this one.
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    server = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=log_fd,
        stderr=log_fd,
        start_new_session=True,
        preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL),
    )
    threading.Thread(target=_kill_when_abandoned, daemon=True).start()
    if status := server.wait():
        _kill_all()
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    lines = os.pread(log_fd, os.fstat(log_fd).st_size, 0).splitlines()[-SHOWN_LOG_LINES:]
    with contextlib.suppress(OSError):
        os.write(1, b"".join(b"server: " + line + b"\n" for line in lines))
    return 128 - status if status < 0 else status


if __name__ == "__main__":
    sys.exit(guard(int(sys.argv[2]), sys.argv[3:]))
