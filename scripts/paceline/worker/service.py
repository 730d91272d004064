"""Answer the host's calls, one line of JSON each."""

from __future__ import annotations

import functools
import gc
import json
import os
import signal
import sys
import traceback
from pathlib import Path
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any, cast

from paceline.plugins import Absent, Compiled, DeviceSettings, GraphInfo, Identity, Refusal, Turn
from paceline.plugins.loading import Plugins, PluginSource, built_in, plugins_of
from paceline.plugins.records import Card
from paceline.plugins.runtime import Runtime, Session
from paceline.plugins.scenario import CALL, SINGLE, TTFT, Arrays, Workload, put_all
from paceline.support.errors import PacelineError
from paceline.worker import memory
from paceline.worker.protocol import PACKAGES_VARIABLE, PLUGINS_VARIABLE, ThreadUse

if TYPE_CHECKING:
    from paceline.plugins.serving.engine import Engine
    from paceline.plugins.training import Training
    from paceline.worker.slicing import Slicer

# A reply to a sliced call must fit in the pipe, since it is read only once the worker has stopped.
LONGEST_ERROR = 5000


class Service:
    """What a worker offers. It imports NumPy late, so it can report that it is missing."""

    session: Session
    inputs: Arrays
    _every: list[Arrays]
    workload: Workload
    slicer: Slicer
    _latest: Runtime
    _card: Card | None = None

    def __init__(self) -> None:
        # The host's paths start here, and a callable moves to a folder of its own.
        self._whole = functools.partial(os.path.join, os.getcwd())

    def compile(self, device: DeviceSettings, graph: GraphInfo, folder: str) -> Compiled:
        """Optimise the graph for the device, into the folder."""
        runtime, start = self._runtime(device), perf_counter_ns()
        compiled = runtime.compile(device, graph, Path(folder))
        file = compiled.get("file") if isinstance(compiled, dict) else None
        if not isinstance(file, str) or os.path.isabs(file) or not Path(folder, file).exists():
            raise _breach(runtime, "`compile` must return the name of a file in its folder")
        return {"seconds": (perf_counter_ns() - start) / 1e9, "warnings": [], **compiled}

    def seed(self, device: DeviceSettings) -> None:
        """Seed the runtime, so that random operators in models loaded later are repeatable."""
        self._runtime(device).seed()

    def load(
        self,
        device: DeviceSettings,
        model: str,
        inputs: str | list[str],
        trace_folder: str | None,
        scenario: str = SINGLE,
        options: dict[str, Any] | None = None,
    ) -> Identity:
        """Load a model as it is, with its inputs. A trace folder turns the profiler on.

        The scenario, with its options, decides what each later call does. If it mixes shapes,
        `inputs` has a file for each.
        """
        runtime, every = self._runtime(device), self._read_inputs(inputs)
        traces = trace_folder and self._whole(trace_folder)
        self.session = runtime.load(device, self._whole(model), self.inputs, traces)
        if not isinstance(self.session, Session):
            raise _breach(runtime, "`load` must return a Session")
        self._start(scenario or SINGLE, every, options or {})
        identity = self.session.identity()
        if not isinstance(identity, dict) or identity.keys() != Identity.__required_keys__:
            raise _breach(runtime, f"`identity` must give {', '.join(Identity.__annotations__)}")
        self._card = identity["card"]
        return identity

    def preload(self, device: DeviceSettings) -> None:
        """Import the runtime."""
        self._runtime(device).preload()

    def load_shipped(
        self,
        device: DeviceSettings,
        model: str,
        inputs: list[str],
        is_fixed: bool,
        scenario: str,
        options: dict[str, Any],
    ) -> int:
        """Load the file that a user would ship, and return the nanoseconds that this took."""
        runtime, every = self._runtime(device), self._read_inputs(inputs)
        start = perf_counter_ns()
        self.session = runtime.load_shipped(device, self._whole(model), self.inputs, is_fixed)
        took_ns = perf_counter_ns() - start
        self._start(scenario, every, options)
        self._card = self.session.identity()["card"]
        return took_ns

    def save_outputs(self, path: str) -> None:
        """Run once, or through every decode step, and store the outputs."""
        from paceline.support.arrays import save_arrays

        save_arrays(self._whole(path), self.workload.outputs())

    def save_reference(self, folder: str) -> dict[str, Any]:
        """Store what a module learns in fp64, and return what was seen of its step."""
        session = cast("Training", self.session)
        return session.save_reference(self.inputs, Path(self._whole(folder)))

    def feed(self, inputs: list[str]) -> None:
        """Start the scenario again on other values, written into the same arrays if they fit."""
        from paceline.worker.answers import write_into

        held, every = self._every, self._read_inputs(inputs)
        self._every = list(map(write_into, held, every))
        self.inputs = self._every[0]
        self._start(self._scenario, self._every, self._options)

    def overwritten(self) -> list[str]:
        """Name the inputs that no longer hold what they were given."""
        from paceline.worker.answers import changed_in

        return sorted({n for names in map(changed_in, self._every, self._files) for n in names})

    def save_least_steady(self, paths: list[str], verified: list[str], seconds: float) -> None:
        """Answer again and again, and store each shape's outputs furthest from the verified."""
        from paceline.support.arrays import load_arrays, save_arrays
        from paceline.worker.answers import least_steady

        answers = least_steady(
            self.workload, [load_arrays(self._whole(p)) for p in verified], seconds
        )
        for path, answer in zip(paths, answers):
            save_arrays(self._whole(path), answer)

    def time_new_inputs(self) -> list[int]:
        """Time a call on new values, and then on the same again. Refused values give no times."""
        from paceline.worker.answers import unseen_like

        times = []
        try:
            self._every = [self.session.unseen(each) or unseen_like(each) for each in self._every]
            for _ in range(2):
                self._start(self._scenario, self._every, self._options)
                took = self.run(1)
                # A prefix cache shows in the first token alone.
                times.append(min(self.workload.times.get(TTFT, took)))
        # Nobody promised that the model takes these values.
        except Exception as error:
            print(f"new inputs are refused: {error}")
            return []
        return times

    def token_losses(self, ids: list[int]) -> list[float] | None:
        """Give a decoder's loss at each token of a text, or None if it cannot score one."""
        import numpy as np

        from paceline.plugins.decoders import token_losses

        if self._latest.serves:
            return self._engine.token_losses(ids)
        return token_losses(self.session, self.inputs, np.array(ids, np.int64)).tolist()

    def answers_to(
        self, rows: list[dict[str, list[int]]], width: int, padding: int, pooling: str
    ) -> list[list[float]]:
        """Run tokenised records as one batch, and give each one's logits or embedding."""
        from paceline.plugins.scoring import MASK, batch_of, vectors_of

        tensors = self.session.run(
            put_all(self.session, batch_of(rows, self.inputs, width, padding))
        )
        outputs = {name: self.session.get(tensor) for name, tensor in tensors.items()}
        return vectors_of(outputs, [len(row[MASK]) for row in rows], pooling)

    def tokenise(self, text: str, is_start: bool) -> list[int]:
        return self._engine.tokenise(text, is_start)

    def save_prompts(self, texts: str, path: str) -> None:
        from paceline.support.arrays import load_arrays, save_arrays
        from paceline.worker.prompts import prompts_for

        save_arrays(self._whole(path), prompts_for(self._engine, load_arrays(self._whole(texts))))

    def run(self, count: int) -> list[int]:
        """Run `count` times, and return the nanoseconds that each run took."""
        ready, call, clock = self.workload.ready, self.workload.call, perf_counter_ns
        samples, self.workload.times = [0] * count, {}
        gc.disable()
        for index in range(count):
            ready()
            start = clock()
            call()
            samples[index] = clock() - start
        gc.enable()
        return self.workload.times.pop(CALL, samples)

    def work_left(self) -> tuple[float, float] | None:
        """Give the milliseconds of a timed call and of what it leaves the card to do, if any."""
        from paceline.worker.waiting import work_left

        feeds = put_all(self.session, self.inputs)
        return work_left(
            self.run, lambda: list(map(self.session.get, self.session.run(feeds).values()))
        )

    def noted_times(self) -> dict[str, list[int]]:
        """Return the times that the scenario noted in the latest turn."""
        return self.workload.times

    def times_without(self, stops: list[tuple[int, int]]) -> dict[str, list[int]]:
        """Return the latest call's times as they would be had it never been stopped."""
        self.workload.times = {}
        self.workload.note_without(stops)
        return self.workload.times

    def take_turn(self, count: int, seed: int, logs: str) -> Turn:
        """Have the scenario issue `count` calls in its own way."""
        self.workload.times = {}
        gc.disable()
        turn = self.workload.turn(count, seed, Path(self._whole(logs)))
        gc.enable()
        if len(turn["latencies"]) != count:
            raise Refusal(f"the scenario timed {len(turn['latencies'])} of a turn's {count} calls")
        return turn

    def held_memory(self) -> list[int]:
        """Return the bytes that this process has resident, and those that it has allocated.

        What it holds on its card is in both, so that a leak there shows too.
        """
        # Garbage that only the collector frees is no leak. The young generations are quick to walk.
        gc.collect(1)
        on_card = self.device_memory() or 0
        if others := self.session.processes():
            return [memory.of_processes(others, memory.RESIDENT) + on_card, 0]
        return [
            held and held + on_card for held in (memory.resident_bytes(), memory.allocated_bytes())
        ]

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
        """Stop the profiler, and return the path of its trace."""
        return self.session.end_trace()

    def peak_memory(self) -> int:
        """Return the most bytes that this process, or each of its server's, has had resident."""
        others = self.session.processes() if hasattr(self, "session") else []
        return memory.of_processes(others, memory.PEAK) if others else memory.peak_bytes()

    def device_memory(self) -> int | None:
        """Return the bytes that the model holds on its card: 0 if unknown, None with no card."""
        if not self._card:
            return self.session.device_memory()
        from paceline.plugins.cards import memory_on

        pids = self.session.processes() or [os.getpid()]
        return memory_on(self._card, pids) or self.session.device_memory() or 0

    @property
    def _engine(self) -> Engine:
        return cast("Engine", self.session)

    def _read_inputs(self, inputs: str | list[str]) -> list[Arrays]:
        from paceline.support.arrays import load_arrays

        self._files = list(map(self._whole, [inputs] if isinstance(inputs, str) else inputs))
        self._every = list(map(load_arrays, self._files))
        self.inputs = self._every[0]
        return self._every

    def _start(self, scenario: str, inputs: list[Arrays], options: dict[str, Any]) -> None:
        chosen = self._plugin("scenarios", scenario).on(self._latest)
        self._scenario, self._options = scenario, options
        self.workload = chosen.start_mixed(self.session, inputs, options)
        self.workload.times = {}

    def _runtime(self, device: DeviceSettings) -> Runtime:
        runtime = self._latest = self._plugin("runtimes", device["runtime"])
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
    # They come last, so that they replace nothing of the branch's.
    sys.path += filter(None, os.environ.get(PACKAGES_VARIABLE, "").split(os.pathsep))
    with os.fdopen(reply_fd, "w") as replies:
        for line in sys.stdin:
            name, arguments, named = json.loads(line)
            try:
                reply = {"result": getattr(service, name)(*arguments, **named)}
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
