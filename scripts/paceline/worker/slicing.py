"""Run one call in slices: the process stops itself after each. Linux only."""

from __future__ import annotations

import ctypes
import os
import resource
import signal
import struct
import time
from collections.abc import Callable

from paceline.worker.protocol import ThreadUse

SIGEV_SIGNAL = 0


class Slicer:
    """Stops the process on a timer of the calling thread's CPU time, so never during a sleep.

    A sleep would otherwise go by during the other side's slice, and count for nothing.
    """

    def __init__(self) -> None:
        self._timer = ctypes.c_void_p()
        self._library = ctypes.CDLL("librt.so.1", use_errno=True)
        event = struct.pack("Pii48x", 0, signal.SIGSTOP, SIGEV_SIGNAL)
        self._ask("timer_create", time.CLOCK_THREAD_CPUTIME_ID, event, ctypes.byref(self._timer))

    def run(self, call: Callable[[], object], slice_ns: int) -> ThreadUse:
        """Run the call in slices. Each ends on a kernel tick, when CPU timers are checked."""
        elsewhere = _threads_on_other_cpus()
        beside, switches, cpu = _beside_ns(elsewhere), _switches(), time.thread_time_ns()
        self._stop_every(slice_ns)
        try:
            call()
        finally:
            self._stop_every(0)
        return ThreadUse(
            cpu_ns=time.thread_time_ns() - cpu,
            switches=_switches() - switches,
            beside_ns=_beside_ns(elsewhere) - beside,
        )

    def _stop_every(self, ns: int) -> None:
        self._ask("timer_settime", self._timer, 0, struct.pack("4l", 0, ns, 0, ns), None)

    def _ask(self, function: str, *arguments: object) -> None:
        if getattr(self._library, function)(*arguments):
            raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


def _switches() -> int:
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw


def _threads_on_other_cpus() -> list[int]:
    own, found = os.sched_getaffinity(0), []
    for thread in map(int, os.listdir("/proc/self/task")):
        try:
            if own.isdisjoint(os.sched_getaffinity(thread)):
                found.append(thread)
        except ProcessLookupError:
            continue
    return found


def _beside_ns(elsewhere: list[int]) -> int:
    """Return the CPU time of other threads, even ended ones, that can take the caller's CPU."""
    others = 0
    for thread in elsewhere:
        try:
            # This builds the id of a thread's CPU clock, as pthread_getcpuclockid does.
            others += time.clock_gettime_ns(~thread << 3 | 6)
        except OSError:
            continue  # It has ended, so its time counts as if it had been beside the caller.
    return time.process_time_ns() - time.thread_time_ns() - others
