"""Tie a process's life to its parent's."""

import ctypes
import os
import signal
import sys

PR_SET_PDEATHSIG = 1


def die_with(parent_pid: int, by: int = signal.SIGKILL) -> None:
    """Have Linux kill this process, running or stopped, when its parent ends.

    Elsewhere a stopped worker gets SIGHUP as its process group is orphaned, and a running one
    ends at its next read.
    """
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, by)
    # The parent may have gone before the call above.
    try:
        os.kill(parent_pid, 0)
    except ProcessLookupError:
        os._exit(1)
