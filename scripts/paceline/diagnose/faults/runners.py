"""What can run a piece of a graph: a cell's own runtime, or a reference."""

import contextlib
import multiprocessing
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx

from paceline.diagnose.pieces import as_native
from paceline.measure.process import Worker, WorkerError
from paceline.measure.stack import Stack
from paceline.plugins.records import DeviceSettings, GraphInfo
from paceline.plugins.scenario import Arrays
from paceline.prepare.models.graphs import read_graph
from paceline.support.arrays import load_arrays, save_arrays
from paceline.support.errors import PacelineError
from paceline.support.lifetime import die_with

# A worker is kept for the next piece only after a small one, since it holds on to its memory.
LARGEST_KEPT_BYTES = 32 << 20
ON_HOST_TIMEOUT_S = 60


@dataclass
class OnWorker:
    """With `compiles_as`, each graph is compiled as that one was. Without, it is only loaded."""

    name: str
    stack: Stack
    device: DeviceSettings
    timeout_s: float
    compiles_as: GraphInfo | None = None
    _worker: Worker | None = field(default=None, init=False)

    def run(self, graph: Path, feeds: Arrays, scratch: Path) -> Arrays:
        with self.loaded(graph, feeds, scratch) as worker:
            worker.save_outputs(str(scratch / "outputs.npz"))
        return load_arrays(scratch / "outputs.npz")

    @contextlib.contextmanager
    def loaded(self, graph: Path, feeds: Arrays, scratch: Path) -> Iterator[Worker]:
        is_large = sum(f.stat().st_size for f in graph.parent.glob("*.*")) > LARGEST_KEPT_BYTES
        try:
            model, inputs = self.prepared(graph, feeds, scratch)
            if is_large and self.compiles_as:
                self.close()
            self._started().seed(self.device)
            self._started().load(self.device, model, inputs, None)
            yield self._started()
        except WorkerError:
            self.close()
            raise
        if is_large:
            self.close()

    def prepared(self, graph: Path, feeds: Arrays, scratch: Path) -> tuple[str, str]:
        """Return the files of the model and the inputs that a worker loads."""
        save_arrays(inputs := scratch / "inputs.npz", feeds)
        return str(self._compiled(graph, inputs, scratch / "compiled")), str(inputs)

    def close(self) -> None:
        if worker := self._worker:
            self._worker = None
            worker.__exit__()

    def _started(self) -> Worker:
        self._worker = self._worker or self.stack.start(self.timeout_s)
        return self._worker

    def _compiled(self, graph: Path, inputs: Path, folder: Path) -> Path:
        if not self.compiles_as:
            return graph
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        info = self.compiles_as.copy()
        info.update({"path": str(graph), "inputs": info["inputs"] and str(inputs)})
        return folder / self._started().compile(self.device, info, str(folder))["file"]


class Evaluator:
    """It is written in NumPy, so it shares no code with any runtime, and can be very slow."""

    name = "ONNX's reference evaluator"

    def run(self, graph: Path, feeds: Arrays, scratch: Path) -> Arrays:
        return _in_child(lambda: _evaluated(graph, feeds), scratch)


class PyTorch:
    """Its operators were written apart from ONNX Runtime's and from the evaluator's."""

    name = "PyTorch"

    def run(self, graph: Path, feeds: Arrays, scratch: Path) -> Arrays:
        import torch

        from paceline.diagnose.faults.pytorch.graph import computed

        def compute() -> Arrays:
            # A pool of threads does not survive a fork.
            torch.set_num_threads(1)
            return computed(read_graph(graph), feeds, graph.parent)

        return _in_child(compute, scratch)


# Each one's `run` returns the graph's outputs, or raises a PacelineError.
Runner = OnWorker | Evaluator | PyTorch


def _in_child(compute: Callable[[], Arrays], scratch: Path) -> Arrays:
    """A process of its own can be stopped, and takes its memory and its crashes with it."""
    saved, refusal, parent_pid = scratch / "computed.npz", scratch / "refusal.txt", os.getpid()
    saved.unlink(missing_ok=True)
    refusal.write_text("it lacks an operator, or fails on one")

    def work() -> None:
        die_with(parent_pid)
        try:
            save_arrays(saved, compute())
        except Exception as error:
            if isinstance(error, PacelineError):
                refusal.write_text(str(error))
            print(f"a reference failed: {error!r}"[:500], file=sys.__stderr__, flush=True)
            os._exit(1)

    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(ON_HOST_TIMEOUT_S)
    if child.exitcode is None:
        child.kill()
        child.join()
        raise PacelineError(f"it gave no answer in {ON_HOST_TIMEOUT_S} s")
    if child.exitcode:
        raise PacelineError(refusal.read_text())
    return load_arrays(saved)


def _evaluated(graph: Path, feeds: Arrays) -> Arrays:
    from onnx.reference import ReferenceEvaluator

    model = read_graph(graph)
    fed = {name: as_native(value) for name, value in feeds.items()}
    # Fed as inputs, the weights are in memory once and not twice.
    for weight in model.graph.initializer:
        fed[weight.name] = onnx.numpy_helper.to_array(weight, str(graph.parent))
    del model.graph.initializer[:]
    onnx.load_external_data_for_model(model, str(graph.parent))
    with np.errstate(all="ignore"):
        evaluator = ReferenceEvaluator(model)
        outputs = evaluator.run(None, fed)
    return dict(zip(evaluator.output_names, outputs, strict=True))
