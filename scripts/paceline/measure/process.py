"""The host's handle on a worker process."""

import contextlib
import json
import os
import re
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Generator, Mapping
from statistics import median
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from paceline.measure.spinning import ClockWatch
from paceline.plugins.records import SCRATCH_VARIABLE
from paceline.plugins.scenario import CALL
from paceline.store.records import SlicedCall
from paceline.support import process_tree
from paceline.support.commands import worker_variables
from paceline.support.errors import PacelineError
from paceline.support.masking import scrub
from paceline.support.paths import LAUNCHER
from paceline.worker.protocol import ThreadUse
from paceline.worker.service import Service

# A call counts as having waited if the process's other threads took more than this share of its
# CPU time. Even an idle thread takes some, because it wakes at each stop.
LARGEST_SHARED_CPU = 0.03
WATCH_INTERVAL_S = 1.0
# A busy-wait must last a few milliseconds for a slice to cut it, which is dozens of these.
PROBE_INTERVAL_S = 0.0001
# These are the words of CUDA, cuDNN, cuBLAS, TensorRT, HIP, Vulkan and the runtimes' allocators.
# A second process gets "busy or unavailable" from a card in exclusive-process mode.
OUT_OF_MEMORY = re.compile(
    "out.?of.?(device.)?memory|failed to allocate|alloc(ation)?.failed|MemoryAllocation"
    "|is smaller than requested bytes|RESOURCE_EXHAUSTED|busy or unavailable",
    re.IGNORECASE,
)
Given = ParamSpec("Given")
Reply = TypeVar("Reply")


class WorkerError(PacelineError):
    """A worker refused, crashed or hung."""

    def __init__(self, message: str) -> None:
        super().__init__(scrub(message))


class DeviceAbsent(WorkerError):
    """The machine, or the branch's build of the runtime, lacks the device."""


class WorkerHung(WorkerError):
    """A worker gave no answer in time."""


def describe_exit(returncode: int) -> str:
    if returncode >= 0:
        return f"exited with status {returncode}"
    hint = " (out of memory?)" if returncode == -signal.SIGKILL else ""
    return f"was killed by {signal.Signals(-returncode).name}{hint}"


def _remote(
    method: Callable[Concatenate[Service, Given], Reply],
) -> Callable[Concatenate["Worker", Given], Reply]:
    """Give a method that has the worker's process run this one of its service."""

    def call(worker: "Worker", /, *arguments: Given.args, **named: Given.kwargs) -> Reply:
        worker._send(method.__name__, *arguments, **named)
        return worker._receive(method.__name__)

    return call


class Worker:
    """A proxy for a worker process. Calls block, so the host uses no CPU while the worker runs."""

    compile = _remote(Service.compile)
    seed = _remote(Service.seed)
    load = _remote(Service.load)
    preload = _remote(Service.preload)
    load_shipped = _remote(Service.load_shipped)
    save_outputs = _remote(Service.save_outputs)
    feed = _remote(Service.feed)
    overwritten = _remote(Service.overwritten)
    save_least_steady = _remote(Service.save_least_steady)
    time_new_inputs = _remote(Service.time_new_inputs)
    token_losses = _remote(Service.token_losses)
    tokenise = _remote(Service.tokenise)
    save_prompts = _remote(Service.save_prompts)
    save_reference = _remote(Service.save_reference)
    answers_to = _remote(Service.answers_to)
    noted_times = _remote(Service.noted_times)
    run = _remote(Service.run)
    work_left = _remote(Service.work_left)
    take_turn = _remote(Service.take_turn)
    held_memory = _remote(Service.held_memory)
    end_trace = _remote(Service.end_trace)
    peak_memory = _remote(Service.peak_memory)
    device_memory = _remote(Service.device_memory)
    _times_without = _remote(Service.times_without)
    _prepare_slices = _remote(Service.prepare_slices)

    def __init__(
        self,
        python: str,
        timeout_s: float,
        variables: Mapping[str, str] | None = None,
        serves: bool = False,
    ) -> None:
        self.timeout_s, self._serves = timeout_s, serves
        self._stopped: list[int] = []
        self._replies, reply_fd = os.pipe()
        # A worker is killed, so it cannot remove its own temporary files.
        self._scratch = tempfile.TemporaryDirectory(prefix="pl", ignore_cleanup_errors=True)
        given = {SCRATCH_VARIABLE: self._scratch.name, **(variables or {})}
        try:
            self._process = subprocess.Popen(
                [python, "-I", LAUNCHER, str(os.getpid()), str(reply_fd)],
                stdin=subprocess.PIPE,
                bufsize=0,
                pass_fds=[reply_fd],
                env=worker_variables() | given,
                process_group=0,
            )
        except OSError as error:
            os.close(self._replies)
            raise WorkerError(f"cannot start {python}: {error.strerror}") from error
        finally:
            os.close(reply_fd)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with process_tree.adopting(self._guards(), self.timeout_s):
            self._signal(signal.SIGKILL)
            self._process.communicate()
        os.close(self._replies)
        self._scratch.cleanup()

    @property
    def pid(self) -> int:
        return self._process.pid

    def pause(self) -> None:
        """Stop every thread, since an idle thread pool spins and would slow the other side."""
        self._stopped = self.server_processes()
        process_tree.signal_all(self._stopped, signal.SIGSTOP)
        self._signal(signal.SIGSTOP)
        self._await_stop()

    def server_processes(self) -> list[int]:
        """Their guard is not among them: it must stay awake, to end them if this process dies."""
        return [pid for guard in self._guards() for pid in process_tree.descendants(guard)]

    def _guards(self) -> list[int]:
        has_server = self._serves and sys.platform == "linux"
        return process_tree.guards_below(self.pid) if has_server else []

    def resume(self) -> None:
        process_tree.signal_all(self._stopped, signal.SIGCONT)
        self._signal(signal.SIGCONT)

    def prepare_slices(self) -> str:
        """Set up slicing. Return why this worker's calls cannot be sliced, or "" if they can."""
        import psutil

        if sys.platform != "linux":
            return "slices need Linux"
        try:
            is_launched = self._prepare_slices() != self.pid
        except WorkerError as error:
            if self._process.poll() is not None:
                raise
            return f"the worker has no CPU timer ({error})"
        if is_launched or psutil.Process(self.pid).children():
            return "a side has a launcher, or processes of its own"
        try:
            self._clock = ClockWatch(self.pid)
            self._clock.is_on_clock()
        except OSError as error:
            return f"a busy-wait could not be told from work ({error.strerror})"
        return ""

    def busy_waits(self) -> bool:
        """Run one call, and stop it very often to see whether it is reading the clock."""
        self._send("run", 1)
        is_on_clock, deadline = False, time.monotonic() + self.timeout_s
        while not (is_on_clock or select.select([self._replies], [], [], PROBE_INTERVAL_S)[0]):
            if time.monotonic() > deadline:
                raise self._hung("run")
            self.pause()
            is_on_clock = self._clock.is_on_clock()
            self.resume()
        self._receive("run")
        return is_on_clock

    def sliced_call(self, slice_ns: int, has_times: bool = False) -> Generator[SlicedCall | None]:
        """Run one call, a slice per step. Yield None after each slice, then the call's times."""
        self._send("run_sliced", slice_ns)
        wall_ns, stops, began, on_clock = 0, list[tuple[int, int]](), 0, False
        has_ended, has_hung = threading.Event(), threading.Event()

        def watch() -> None:
            # Kill a hung worker from this thread, since waiting for a stop has no time-out.
            while not has_ended.wait(WATCH_INTERVAL_S):
                if (since := began) and wall_ns + time.perf_counter_ns() - since > limit_ns:
                    has_hung.set()
                    self._signal(signal.SIGKILL)

        limit_ns = self.timeout_s * 1e9
        threading.Thread(target=watch, daemon=True).start()
        try:
            while True:
                began = time.perf_counter_ns()
                self.resume()
                self._await_stop()
                since = time.perf_counter_ns()
                wall_ns, began = wall_ns + since - began, 0
                if select.select([self._replies], [], [], 0)[0]:
                    break
                on_clock = on_clock or self._clock.is_on_clock()
                yield None
                stops.append((since, time.perf_counter_ns()))
        except WorkerError:
            if has_hung.is_set():
                raise self._hung("run") from None
            raise
        finally:
            has_ended.set()
        use: ThreadUse = self._receive("run")
        is_shared = use["beside_ns"] > LARGEST_SHARED_CPU * use["cpu_ns"]
        waited, times = use["switches"] != len(stops) or is_shared, {}
        if has_times:
            self.resume()
            times = self._medians_without(stops)
        cpu_ns = use["cpu_ns"] + (0 if waited else max(0, use["beside_ns"]))
        yield SlicedCall(
            wall_ns=wall_ns, cpu_ns=cpu_ns, waited=waited, on_clock=on_clock, times=times
        )

    def sliced_request(self, slice_ns: int, threads: int) -> Generator[SlicedCall | None]:
        """Do as `sliced_call`, but stop its server, and only while all of its threads compute.

        A sleep would otherwise go by during the other side's slice, and count for nothing.
        """
        self.resume()
        self._send("run", 1)
        stops, began, stopped_ns = list[tuple[int, int]](), time.perf_counter_ns(), 0
        while not select.select([self._replies], [], [], slice_ns / 1e9)[0]:
            if time.perf_counter_ns() - began - stopped_ns > self.timeout_s * 1e9:
                raise self._hung("run")
            if process_tree.running_threads(self._stopped) >= threads:
                process_tree.signal_all(self._stopped, signal.SIGSTOP)
                since = time.perf_counter_ns()
                yield None
                stops.append((since, time.perf_counter_ns()))
                process_tree.signal_all(self._stopped, signal.SIGCONT)
                stopped_ns += stops[-1][1] - since
        self._receive("run")
        awake_ns = time.perf_counter_ns() - began - stopped_ns
        times = self._medians_without(stops)
        own = times.pop(CALL)
        yield SlicedCall(
            wall_ns=own, cpu_ns=own, waited=True, times=times, beside_ns=awake_ns - own
        )

    def _medians_without(self, stops: list[tuple[int, int]]) -> dict[str, int]:
        times = {name: round(median(noted)) for name, noted in self._times_without(stops).items()}
        self.pause()
        return times

    def _signal(self, number: int) -> None:
        # Signal the whole group: a branch's `python` may be a script that starts the real one.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def _await_stop(self) -> None:
        _, status = os.waitpid(self.pid, os.WUNTRACED)
        if not os.WIFSTOPPED(status):
            self._process.returncode = os.waitstatus_to_exitcode(status)
            raise WorkerError(f"the worker {describe_exit(self._process.returncode)}")

    def _hung(self, name: str) -> WorkerError:
        return WorkerHung(f"the worker hung: no answer to `{name}` in {self.timeout_s:g} s")

    def _send(self, name: str, *arguments: object, **named: object) -> None:
        assert self._process.stdin
        # If the worker is dead, `_receive` reports it when the replies end.
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps([name, arguments, named]).encode() + b"\n")

    def _receive(self, name: str) -> Any:
        line = b""
        while not line.endswith(b"\n"):
            if not select.select([self._replies], [], [], self.timeout_s)[0]:
                raise self._hung(name)
            if not (chunk := os.read(self._replies, 1 << 16)):
                raise WorkerError(f"the worker {describe_exit(self._process.wait())} in `{name}`")
            line += chunk
        reply = json.loads(line)
        if "error" in reply:
            is_full = OUT_OF_MEMORY.search(reply["error"])
            advice = "; memory ran out: free the device, or use a smaller shape" if is_full else ""
            raise (DeviceAbsent if reply.get("absent") else WorkerError)(reply["error"] + advice)
        return reply["result"]
