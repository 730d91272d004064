"""The host's handle on a worker process."""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Generator, Mapping
from pathlib import Path
from typing import Any, Self

from paceline import worker
from paceline.measure.spinning import ClockWatch
from paceline.plugins.records import Compiled, DeviceSettings, GraphInfo, Identity, Turn
from paceline.plugins.scenario import SINGLE
from paceline.store.records import SlicedCall
from paceline.support.commands import worker_variables
from paceline.support.errors import PacelineError
from paceline.support.masking import scrub
from paceline.worker.protocol import Calls, ThreadUse

LAUNCHER = Path(worker.__file__).with_name("launch.py")
# A call counts as having waited if the process's other threads took more than this share of its
# CPU time. Even an idle thread takes some, because it wakes at each stop.
LARGEST_SHARED_CPU = 0.03
WATCH_INTERVAL_S = 1.0
# A busy-wait must last a few milliseconds for a slice to cut it, which is dozens of these.
PROBE_INTERVAL_S = 0.0001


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


def _whole(paths: Any) -> Any:
    """Make paths absolute, since a callable runs in a folder of its own."""
    return list(map(_whole, paths)) if isinstance(paths, list) else paths and os.path.abspath(paths)


class Worker(Calls):
    """A proxy for a worker process. Calls block, so the host uses no CPU while the worker runs."""

    def __init__(
        self, python: str, timeout_s: float, variables: Mapping[str, str] | None = None
    ) -> None:
        self.timeout_s = timeout_s
        self._replies, reply_fd = os.pipe()
        try:
            self._process = subprocess.Popen(
                [python, "-I", LAUNCHER, str(os.getpid()), str(reply_fd)],
                stdin=subprocess.PIPE,
                bufsize=0,
                pass_fds=[reply_fd],
                env=worker_variables() | dict(variables or {}),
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
        self._signal(signal.SIGKILL)
        self._process.communicate()
        os.close(self._replies)

    @property
    def pid(self) -> int:
        return self._process.pid

    def pause(self) -> None:
        """Stop every thread, since an idle thread pool spins and would slow the other side."""
        self._signal(signal.SIGSTOP)
        self._await_stop()

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def compile(self, device: DeviceSettings, graph: GraphInfo, folder: str) -> Compiled:
        return self._call("compile", device, graph, folder)

    def seed(self, device: DeviceSettings) -> None:
        self._call("seed", device)

    def load(
        self,
        device: DeviceSettings,
        model: str,
        inputs: str | list[str],
        trace_folder: str | None,
        scenario: str = SINGLE,
        options: dict[str, Any] | None = None,
    ) -> Identity:
        return self._call("load", device, *_whole([model, inputs, trace_folder]), scenario, options)

    def preload(self, device: DeviceSettings) -> None:
        self._call("preload", device)

    def load_shipped(
        self,
        device: DeviceSettings,
        model: str,
        inputs: list[str],
        is_fixed: bool,
        scenario: str,
        options: dict[str, Any],
    ) -> int:
        files = _whole([model, inputs])
        return self._call("load_shipped", device, *files, is_fixed, scenario, options)

    def save_outputs(self, path: str) -> None:
        self._call("save_outputs", _whole(path))

    def feed(self, inputs: list[str]) -> None:
        self._call("feed", _whole(inputs))

    def overwritten(self) -> list[str]:
        return self._call("overwritten")

    def save_least_steady(self, paths: list[str], verified: list[str], seconds: float) -> None:
        self._call("save_least_steady", _whole(paths), _whole(verified), seconds)

    def time_new_inputs(self) -> list[int]:
        return self._call("time_new_inputs")

    def save_losses(self, texts: str, path: str) -> None:
        self._call("save_losses", texts, path)

    def run(self, count: int) -> list[int]:
        return self._call("run", count)

    def take_turn(self, count: int, seed: int, logs: str) -> Turn:
        return self._call("take_turn", count, seed, _whole(logs))

    def held_memory(self) -> list[int]:
        return self._call("held_memory")

    def prepare_slices(self) -> str:
        """Set up slicing. Return why this worker's calls cannot be sliced, or "" if they can."""
        import psutil

        if sys.platform != "linux":
            return "slices need Linux"
        try:
            is_launched = self._call("prepare_slices") != self.pid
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

    def sliced_call(self, slice_ns: int) -> Generator[SlicedCall | None]:
        """Run one call, a slice per step. Yield None after each slice, then the call's times."""
        self._send("run_sliced", slice_ns)
        wall_ns, stops, began, on_clock = 0, 0, 0, False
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
                wall_ns, began = wall_ns + time.perf_counter_ns() - began, 0
                if select.select([self._replies], [], [], 0)[0]:
                    break
                stops, on_clock = stops + 1, on_clock or self._clock.is_on_clock()
                yield None
        except WorkerError:
            if has_hung.is_set():
                raise self._hung("run") from None
            raise
        finally:
            has_ended.set()
        use: ThreadUse = self._receive("run")
        waited = use["switches"] != stops or use["beside_ns"] > LARGEST_SHARED_CPU * use["cpu_ns"]
        cpu_ns = use["cpu_ns"] + (0 if waited else max(0, use["beside_ns"]))
        yield SlicedCall(wall_ns=wall_ns, cpu_ns=cpu_ns, waited=waited, on_clock=on_clock)

    def end_trace(self) -> str:
        return self._call("end_trace")

    def peak_memory(self) -> int:
        return self._call("peak_memory")

    def device_memory(self) -> int | None:
        return self._call("device_memory")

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

    def _call(self, name: str, *arguments: object) -> Any:
        self._send(name, *arguments)
        return self._receive(name)

    def _send(self, name: str, *arguments: object) -> None:
        assert self._process.stdin
        # If the worker is dead, `_receive` reports it when the replies end.
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps([name, arguments]).encode() + b"\n")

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
            raise (DeviceAbsent if reply.get("absent") else WorkerError)(reply["error"])
        return reply["result"]
