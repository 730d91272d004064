"""The host's handle on a worker process."""

import contextlib
import json
import os
import select
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from paceline import worker
from paceline.errors import PacelineError
from paceline.worker.protocol import Calls, Compiled, DeviceSettings, GraphInfo, Identity

LAUNCHER = Path(worker.__file__).with_name("launch.py")
# All that a worker sees of the host's variables: where programs and drivers are, and which
# devices it may use.
INHERITED_VARIABLES = (
    "PATH",
    "HOME",
    "TMPDIR",
    "LANG",
    "LC_ALL",
    "LD_LIBRARY_PATH",
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "XPU_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
)


class WorkerError(PacelineError):
    """A worker refused, crashed or hung."""


class DeviceAbsent(WorkerError):
    """The machine, or the branch's build of the runtime, lacks the device."""


def worker_variables() -> dict[str, str]:
    inherited = {name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ}
    # NumPy only holds the inputs, and its idle BLAS threads would spin beside the runtime's.
    return inherited | {"OPENBLAS_NUM_THREADS": "1"}


def describe_exit(returncode: int) -> str:
    if returncode >= 0:
        return f"exited with status {returncode}"
    hint = " (out of memory?)" if returncode == -signal.SIGKILL else ""
    return f"was killed by {signal.Signals(-returncode).name}{hint}"


class Worker(Calls):
    """Each call blocks, so the host uses no CPU while the worker runs."""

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
        """Take every thread off the CPU: an idle thread pool spins, and would slow the rival."""
        self._signal(signal.SIGSTOP)
        _, status = os.waitpid(self.pid, os.WUNTRACED)
        if not os.WIFSTOPPED(status):
            self._process.returncode = os.waitstatus_to_exitcode(status)
            raise WorkerError(f"the worker {describe_exit(self._process.returncode)}")

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def compile(self, device: DeviceSettings, graph: GraphInfo, folder: str) -> Compiled:
        return self._call("compile", device, graph, folder)

    def load(
        self,
        device: DeviceSettings,
        model: str,
        inputs: str,
        trace_folder: str | None,
        phase: str = "",
    ) -> Identity:
        return self._call("load", device, model, inputs, trace_folder, phase)

    def save_outputs(self, path: str) -> None:
        self._call("save_outputs", path)

    def save_losses(self, texts: str, path: str) -> None:
        self._call("save_losses", texts, path)

    def run(self, count: int) -> list[int]:
        return self._call("run", count)

    def end_trace(self) -> str:
        return self._call("end_trace")

    def peak_memory(self) -> int:
        return self._call("peak_memory")

    def device_memory(self) -> int | None:
        return self._call("device_memory")

    def _signal(self, number: int) -> None:
        # The group, because a branch's `python` may be a script that starts the real one.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def _call(self, name: str, *arguments: object) -> Any:
        assert self._process.stdin
        # A dead worker shows as the end of its replies, just below.
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps([name, arguments]).encode() + b"\n")
        line = b""
        while not line.endswith(b"\n"):
            if not select.select([self._replies], [], [], self.timeout_s)[0]:
                raise WorkerError(f"the worker hung: no answer to `{name}` in {self.timeout_s:g} s")
            if not (chunk := os.read(self._replies, 1 << 16)):
                raise WorkerError(f"the worker {describe_exit(self._process.wait())} in `{name}`")
            line += chunk
        reply = json.loads(line)
        if "error" in reply:
            raise (DeviceAbsent if reply.get("absent") else WorkerError)(reply["error"])
        return reply["result"]
