"""Answer the host's calls, one line of JSON each."""

from __future__ import annotations

import gc
import json
import os
import resource
import sys
import traceback
from pathlib import Path
from time import perf_counter_ns

from .protocol import Calls, Compiled, DeviceSettings, GraphInfo, Identity, Refusal
from .runtimes import Session, adapter


class Service(Calls):
    session: Session

    def compile(self, device: DeviceSettings, graph: GraphInfo, folder: str) -> Compiled:
        return adapter(device).compile(device, graph, Path(folder))

    def load(
        self, device: DeviceSettings, model: str, inputs: str, trace_folder: str | None
    ) -> Identity:
        from .arrays import load_arrays

        self.session = adapter(device).load(device, model, load_arrays(inputs), trace_folder)
        return self.session.identity()

    def save_outputs(self, path: str) -> None:
        from .arrays import save_arrays

        save_arrays(path, self.session.outputs())

    def run(self, count: int) -> list[int]:
        call, clock = self.session.call, perf_counter_ns
        samples = [0] * count
        gc.disable()
        for index in range(count):
            start = clock()
            call()
            samples[index] = clock() - start
        gc.enable()
        return samples

    def end_trace(self) -> str:
        return self.session.end_trace()

    def peak_memory(self) -> int:
        if sys.platform != "linux":
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        # Linux carries ru_maxrss over exec, so it may be the parent's. VmHWM starts afresh.
        status = Path("/proc/self/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024


def serve(reply_fd: int) -> None:
    """Replies have a pipe of their own, because runtimes print to stdout."""
    service = Service()
    with os.fdopen(reply_fd, "w") as replies:
        for line in sys.stdin:
            name, arguments = json.loads(line)
            try:
                reply = {"result": getattr(service, name)(*arguments)}
            except Refusal as refusal:
                reply = {"error": str(refusal)}
            except Exception as error:
                traceback.print_exc()
                reply = {"error": f"{type(error).__name__}: {error}"}
            replies.write(json.dumps(reply) + "\n")
            replies.flush()
