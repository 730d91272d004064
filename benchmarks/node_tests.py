"""Each graph of ONNX's node tests against itself: with the test's inputs, and with made-up ones."""

import argparse
import contextlib
import os
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

from benchmarks import gate, planted, rig
from benchmarks.bare import Bare
from paceline.measure.process import Worker
from paceline.measure.stack import Stack
from paceline.prepare.models.graphs import lowest_lossless_ir

GRAPH, INPUTS = Path("node.onnx"), Path("node.npz")


def as_value(given: Any) -> Any:
    if isinstance(given, list):
        return [as_value(item) for item in given]
    if isinstance(given, onnx.TensorProto):
        return onnx.numpy_helper.to_array(given)
    return None if given is None else np.asarray(given)


def save_inputs(feeds: dict[str, Any]) -> None:
    """Save inputs as the docs tell a user to, with a sequence's items as `name/0`, `name/1`..."""
    arrays = {}
    for name, value in feeds.items():
        if isinstance(value, list):
            arrays |= {f"{name}/{i}": item for i, item in enumerate(value)} or {name: np.empty(0)}
        elif value is not None:
            arrays[name] = value
    np.savez(INPUTS, **{n: a.astype(str) if a.dtype == object else a for n, a in arrays.items()})


def dynamic_sizes(model: onnx.ModelProto, feeds: dict[str, Any]) -> dict[str, int]:
    """Return the test's own size for each axis that the graph leaves open."""
    return {
        dim.dim_param or f"{wanted.name}:{axis}": feeds[wanted.name].shape[axis]
        for wanted in model.graph.input
        for axis, dim in enumerate(wanted.type.tensor_type.shape.dim)
        if not dim.HasField("dim_value")
    }


class KeptWorker(Worker):
    def __exit__(self, *_: object) -> None:
        """It lives on for the next job."""


@contextlib.contextmanager
def one_worker() -> Iterator[None]:
    """Reuse one worker until it dies, because a fresh process for each job would take hours."""
    workers: list[Worker] = []

    def start(stack: Stack, timeout_s: float) -> Worker:
        if not workers or workers[-1]._process.poll() is not None:
            workers.append(KeptWorker(stack.python, timeout_s, stack.variables))
        return workers[-1]

    with mock.patch.object(Stack, "start", start):
        yield


def outcome(model: dict[str, Any]) -> tuple[str, str]:
    project = gate.verify({"models": [{"id": str(GRAPH), **model}]})
    row = gate.row_of(project, project.plan.cells[0])
    gate.discard(project)
    return "names the inputs" if "input_file" in row.reason else row.status, row.reason


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a part of the tests' names")
    parser.add_argument("--every", type=int, default=1, help="take one test in so many")
    options = parser.parse_args()
    rig.enter_work_folder()
    os.makedirs("nodes", exist_ok=True)
    os.chdir("nodes")
    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in collect_testcases() if options.only in case.name]
    cases = cases[:: options.every]
    bare = Bare(gate.verify({"models": [{"id": str(planted.lrn(GRAPH))}]}))
    counts: dict[str, Counter[str]] = {"given": Counter(), "made up": Counter()}
    with one_worker():
        for case in cases:
            names = [wanted.name for wanted in case.model.graph.input]
            feeds = dict(zip(names, map(as_value, case.data_sets[0][0]), strict=False))
            # The runtime would refuse many of these graphs for their IR version alone.
            case.model.ir_version = lowest_lossless_ir(case.model)
            onnx.save(case.model, GRAPH)
            if bare.run(GRAPH, [feeds]) is None:
                continue
            save_inputs(feeds)
            sizes = dynamic_sizes(case.model, feeds)
            ways = {"given": {"input_file": str(INPUTS)}, "made up": {"shapes": sizes or None}}
            for way, keys in ways.items():
                status, reason = outcome(keys)
                counts[way][status] += 1
                if status != "ok":
                    print(f"  {case.name}, {way}: {status}: {reason[:300]}", flush=True)
    print(f"bare ONNX Runtime runs {counts['given'].total()} of {len(cases)} graphs")
    for way, found in counts.items():
        print(f"inputs {way}: {dict(found)}; {found['ok'] / found.total():.1%} ok")


if __name__ == "__main__":
    main()
