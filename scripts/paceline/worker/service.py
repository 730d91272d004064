"""Answer the host's calls, one line of JSON each."""

from __future__ import annotations

import gc
import json
import os
import resource
import signal
import sys
import traceback
from pathlib import Path
from time import perf_counter_ns
from typing import TYPE_CHECKING

from .protocol import (
    Absent,
    Calls,
    Compiled,
    DeviceSettings,
    GraphInfo,
    Identity,
    Refusal,
    ThreadUse,
)
from .runtimes import Session, adapter

if TYPE_CHECKING:
    from .slicing import Slicer
    from .workloads import Arrays, Decode, Inference

# A reply to a sliced call must fit in the pipe, since it is read only once the worker has stopped.
LONGEST_ERROR = 5000


class Service(Calls):
    """NumPy is imported on use, so that an interpreter without it can still answer, and say so."""

    session: Session
    inputs: Arrays
    workload: Inference | Decode
    slicer: Slicer

    def compile(self, device: DeviceSettings, graph: GraphInfo, folder: str) -> Compiled:
        return adapter(device).compile(device, graph, Path(folder))

    def seed(self, device: DeviceSettings) -> None:
        if seed := getattr(adapter(device), "seed", None):
            seed()

    def load(
        self,
        device: DeviceSettings,
        model: str,
        inputs: str,
        trace_folder: str | None,
        phase: str = "",
    ) -> Identity:
        from .arrays import load_arrays
        from .workloads import WORKLOADS

        self.inputs = load_arrays(inputs)
        self.session = adapter(device).load(device, model, self.inputs, trace_folder)
        self.workload = WORKLOADS[phase](self.session, self.inputs)
        return self.session.identity()

    def save_outputs(self, path: str) -> None:
        from .arrays import save_arrays

        save_arrays(path, self.workload.outputs())

    def save_losses(self, texts: str, path: str) -> None:
        from .arrays import load_arrays, save_arrays
        from .workloads import token_losses

        rows = load_arrays(texts).items()
        save_arrays(path, {n: token_losses(self.session, self.inputs, ids) for n, ids in rows})

    def run(self, count: int) -> list[int]:
        ready, call, clock = self.workload.ready, self.workload.call, perf_counter_ns
        samples = [0] * count
        gc.disable()
        for index in range(count):
            ready()
            start = clock()
            call()
            samples[index] = clock() - start
        gc.enable()
        return samples

    def prepare_slices(self) -> int:
        """The id of this process, which is the one that will stop."""
        from .slicing import Slicer

        self.slicer = Slicer()
        return os.getpid()

    def run_sliced(self, slice_ns: int) -> ThreadUse:
        gc.disable()
        self.workload.ready()
        use = self.slicer.run(self.workload.call, slice_ns)
        gc.enable()
        return use

    def end_trace(self) -> str:
        return self.session.end_trace()

    def peak_memory(self) -> int:
        if sys.platform != "linux":
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        # Linux carries ru_maxrss over exec, so it may be the parent's. VmHWM starts afresh.
        status = Path("/proc/self/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024

    def device_memory(self) -> int | None:
        return self.session.device_memory()


def serve(reply_fd: int) -> None:
    """Replies have a pipe of their own, because runtimes print to stdout."""
    service = Service()
    with os.fdopen(reply_fd, "w") as replies:
        for line in sys.stdin:
            name, arguments = json.loads(line)
            try:
                reply = {"result": getattr(service, name)(*arguments)}
            except Refusal as refusal:
                reply = {"error": str(refusal), "absent": isinstance(refusal, Absent)}
            except Exception as error:
                traceback.print_exc()
                reply = {"error": f"{type(error).__name__}: {error}"[:LONGEST_ERROR]}
            replies.write(json.dumps(reply) + "\n")
            replies.flush()
            if name == "run_sliced":
                # The host waits for a stop, and then finds the reply.
                os.kill(os.getpid(), signal.SIGSTOP)
