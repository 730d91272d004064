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
from typing import TYPE_CHECKING, Any

from paceline.plugins import Absent, Compiled, DeviceSettings, GraphInfo, Identity, Refusal
from paceline.plugins.loading import Plugins, PluginSource, built_in, plugins_of
from paceline.plugins.runtime import Runtime, Session
from paceline.plugins.scenario import SINGLE, Arrays, Workload
from paceline.support.errors import PacelineError
from paceline.worker.protocol import PLUGINS_VARIABLE, Calls, ThreadUse

if TYPE_CHECKING:
    from paceline.worker.slicing import Slicer

# A reply to a sliced call must fit in the pipe, since it is read only once the worker has stopped.
LONGEST_ERROR = 5000


class Service(Calls):
    """The worker's end of `Calls`. It imports NumPy late, so it can report that it is missing."""

    session: Session
    inputs: Arrays
    workload: Workload
    slicer: Slicer

    def compile(self, device: DeviceSettings, graph: GraphInfo, folder: str) -> Compiled:
        runtime, start = self._runtime(device), perf_counter_ns()
        compiled = runtime.compile(device, graph, Path(folder))
        file = compiled.get("file") if isinstance(compiled, dict) else None
        if not isinstance(file, str) or os.path.isabs(file) or not Path(folder, file).exists():
            raise _breach(runtime, "`compile` must return the name of a file in its folder")
        return {"seconds": (perf_counter_ns() - start) / 1e9, "warnings": [], **compiled}

    def seed(self, device: DeviceSettings) -> None:
        self._runtime(device).seed()

    def load(
        self,
        device: DeviceSettings,
        model: str,
        inputs: str,
        trace_folder: str | None,
        scenario: str = SINGLE,
        options: dict[str, Any] | None = None,
    ) -> Identity:
        from paceline.support.arrays import load_arrays

        runtime, self.inputs = self._runtime(device), load_arrays(inputs)
        self.session = runtime.load(device, model, self.inputs, trace_folder)
        if not isinstance(self.session, Session):
            raise _breach(runtime, "`load` must return a Session")
        chosen = self._plugin("scenarios", scenario or SINGLE)
        self.workload = chosen.start(self.session, self.inputs, options or {})
        identity = self.session.identity()
        if not isinstance(identity, dict) or identity.keys() != Identity.__required_keys__:
            raise _breach(runtime, f"`identity` must give {', '.join(Identity.__annotations__)}")
        return identity

    def save_outputs(self, path: str) -> None:
        from paceline.support.arrays import save_arrays

        save_arrays(path, self.workload.outputs())

    def save_losses(self, texts: str, path: str) -> None:
        from paceline.plugins.decoders import token_losses
        from paceline.support.arrays import load_arrays, save_arrays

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
        """Set up the slice timer, and return the id of this process, the one that will stop."""
        from paceline.worker.slicing import Slicer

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

    def _runtime(self, device: DeviceSettings) -> Runtime:
        runtime = self._plugin("runtimes", device["runtime"])
        sys.modules.update(dict.fromkeys(runtime.blocked_modules))
        return runtime

    def _plugin(self, kind: str, name: str) -> Any:
        """Find a plug-in among those the worker was given, or else among the built-in ones."""
        return getattr(given_plugins(), kind).get(name) or getattr(built_in((kind,)), kind)[name]


def given_plugins() -> Plugins:
    sources = json.loads(os.environ.get(PLUGINS_VARIABLE, "[]"))
    return plugins_of(tuple(PluginSource(*source) for source in sources))


def _breach(runtime: Runtime, rule: str) -> Refusal:
    return Refusal(f"the runtime plug-in `{runtime.name}` breaks the protocol: {rule}")


def serve(reply_fd: int) -> None:
    """Answer calls from stdin. Replies use their own pipe, because runtimes print to stdout."""
    service = Service()
    with os.fdopen(reply_fd, "w") as replies:
        for line in sys.stdin:
            name, arguments = json.loads(line)
            try:
                reply = {"result": getattr(service, name)(*arguments)}
            except (Refusal, PacelineError) as refusal:
                reply = {"error": str(refusal), "absent": isinstance(refusal, Absent)}
            except Exception as error:
                traceback.print_exc()
                reply = {"error": f"{type(error).__name__}: {error}"[:LONGEST_ERROR]}
            # The worker ends by being killed, which would lose what a runtime has printed.
            sys.stdout.flush()
            replies.write(json.dumps(reply) + "\n")
            replies.flush()
            if name == "run_sliced":
                # The host waits for a stop, and then finds the reply.
                os.kill(os.getpid(), signal.SIGSTOP)
