"""How much memory this process holds, or those of its server."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import resource
import sys
from collections.abc import Callable
from pathlib import Path

PEAK, RESIDENT = "VmHWM", "VmRSS"


class _MallocInfo(ctypes.Structure):
    """This is glibc's `struct mallinfo2`."""

    _fields_ = [
        (name, ctypes.c_size_t)
        for name in (
            *("arena", "ordblks", "smblks", "hblks", "hblkhd"),
            *("usmblks", "fsmblks", "uordblks", "fordblks", "keepcost"),
        )
    ]


def peak_bytes() -> int:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Linux carries ru_maxrss over exec, so it may be the parent's. VmHWM starts afresh.
    return _status_bytes(PEAK)


def resident_bytes() -> int:
    """Return what is resident now. Only Linux says that; elsewhere the peak shows a leak too."""
    return _status_bytes(RESIDENT) if sys.platform == "linux" else peak_bytes()


def of_processes(pids: list[int], key: str) -> int:
    total = 0
    for pid in pids:
        # It may have ended since it was listed.
        with contextlib.suppress(OSError, IndexError):
            total += _status_bytes(key, str(pid))
    return total


def allocated_bytes() -> int:
    """Return what malloc has handed out, or 0 without glibc 2.33.

    A leak first fills the holes that loading left in the heap, where the resident size misses it.
    """
    if not (read := _mallinfo()):
        return 0
    info = read()
    return int(info.uordblks + info.hblkhd)


@functools.cache
def _mallinfo() -> Callable[[], _MallocInfo] | None:
    if function := getattr(ctypes.CDLL(None), "mallinfo2", None):
        function.restype = _MallocInfo
    return function


def _status_bytes(key: str, process: str = "self") -> int:
    status = Path(f"/proc/{process}/status").read_bytes()
    return int(status.split(f"{key}:".encode())[1].split()[0]) * 1024
