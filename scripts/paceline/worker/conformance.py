"""Check a runtime plug-in against the protocol, on one small graph.

It needs only the runtime and NumPy, so it also runs on a GPU host that has nothing else of ours.
"""

from __future__ import annotations

import argparse
import json
import shutil
import statistics
import tempfile
import time
import timeit
from pathlib import Path
from typing import Any

import numpy as np

from paceline.plugins import DeviceSettings, GraphInfo, Refusal, Runtime, Session, Workload
from paceline.plugins.loading import built_in
from paceline.plugins.options import defaults_of
from paceline.plugins.precisions import TOLERANCES
from paceline.plugins.records import SIGNATURE
from paceline.support.arrays import save_arrays
from paceline.worker.service import Service, given_plugins

SIZE = 512
OPSET, IR_VERSION = 14, 8
FLOAT = 1
TRACED_CALLS = 3
# One thread cannot use more CPU time than the time that passes. This leaves room for bookkeeping.
MOST_CPU_SHARE = 1.5
CPU_WATCH_S = 0.3
# A prepared call that is this many times as fast as `run` has left the work out.
LARGEST_SAVING = 20


def main(arguments: list[str]) -> int:
    runtimes = {**built_in(("runtimes",)).runtimes, **given_plugins().runtimes}
    parser = argparse.ArgumentParser("launch.py check", description=__doc__)
    parser.add_argument("runtime", choices=list(runtimes))
    parser.add_argument("target")
    parser.add_argument("precision", nargs="?", default="fp32")
    parser.add_argument("--options", type=json.loads, default={}, help="a device's, as JSON")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--trace", help="keep the profiler's trace in this file")
    asked = parser.parse_args(arguments)
    runtime = runtimes[asked.runtime]
    if asked.precision not in getattr(runtime.targets.get(asked.target), "precisions", ()):
        parser.error(f"{asked.runtime} has no {asked.precision} on {asked.target}")
    device = DeviceSettings(
        runtime=asked.runtime,
        target=asked.target,
        precision=asked.precision,
        threads=asked.threads,
        options={**defaults_of(runtime.options), **asked.options},
    )
    try:
        with tempfile.TemporaryDirectory() as folder:
            report = _check(runtime, device, Path(folder), asked.trace)
    except Refusal as refusal:
        report = {"passed": False, "refused": str(refusal)}
    print(json.dumps(report))
    return 0 if report["passed"] else 1


def _check(
    runtime: Runtime, device: DeviceSettings, folder: Path, keep: str | None
) -> dict[str, Any]:
    random, precision = np.random.default_rng(0), device["precision"]
    weights, *arrays = random.standard_normal((5, SIZE, SIZE), np.float32)
    # In another order than the graph's, which a runtime that goes by position would get wrong.
    first, second = ({"b": b, "x": x} for b, x in (arrays[:2], arrays[2:]))
    inputs, service = str(folder / "inputs.npz"), Service()
    save_arrays(inputs, first)
    model = _compile(service, runtime, device, weights, inputs)
    files = _contents(Path(model).parent)
    identity = service.load(device, model, inputs, None)
    errors = [_error(service.session, feeds, weights) for feeds in (first, second)]
    service.workload = Workload(service.session, first)
    times, cpu_share = _timed(service)
    feeds = service.workload.feeds
    run_ns = 1e9 * min(timeit.repeat(lambda: service.session.run(feeds), number=1))
    checks = {
        "it takes inputs and gives outputs by name": errors[0] <= TOLERANCES[precision],
        "other inputs give other answers": errors[1] <= TOLERANCES[precision],
        "the timed call does the work": LARGEST_SAVING * statistics.median(times) > run_ns,
        "it reports the precision that was asked for": identity["precision"] == precision,
        "it reports the threads that were asked for": identity["threads"] == device["threads"],
        "loading leaves the compiled files as they were": _contents(Path(model).parent) == files,
    }
    if identity["card"]:
        checks["the timed call waits for the card"] = not service.work_left()
    else:
        checks["it uses no more threads than that"] = cpu_share < MOST_CPU_SHARE * device["threads"]
    memory, trace = service.device_memory(), ""
    if runtime.profiles(device):
        service.load(device, model, inputs, str(folder))
        service.run(TRACED_CALLS)
        trace = Path(shutil.copyfile(service.end_trace(), keep or folder / "kept")).read_text()
    return {
        "passed": all(checks.values()),
        **identity,
        "rel_error": max(errors),
        "p50_ms": statistics.median(times) / 1e6,
        "device_memory_bytes": memory,
        "trace_has_kernels": '"kernel"' in trace.lower(),
        "checks": checks,
    }


def _compile(
    service: Service, runtime: Runtime, device: DeviceSettings, weights: np.ndarray, inputs: str
) -> str:
    """Compile, and then move the product and remove its source, as a cache may do."""
    source, made, moved = (Path(inputs).with_name(name) for name in ("source", "made", "moved"))
    source.mkdir()
    made.mkdir()
    write = _write_graph if runtime.model_format == "onnx" else _write_program
    graph = GraphInfo(
        path=str(write(source, weights, device["precision"])),
        ir_version=IR_VERSION,
        opset=OPSET,
        precision="fp32",
        transformer=None,
        inputs=None if runtime.targets[device["target"]].shapes == "dynamic" else inputs,
    )
    file = service.compile(device, graph, str(made))["file"]
    shutil.rmtree(source)
    return str(made.rename(moved) / file)


def _error(session: Session, feeds: dict[str, np.ndarray], weights: np.ndarray) -> float:
    product = feeds["x"] @ weights
    expected, found = {"y": product, "d": product - feeds["b"]}, Workload(session, feeds).outputs()
    if any(getattr(found.get(name), "shape", None) != product.shape for name in expected):
        return float("inf")
    # Their difference is small beside either, so it shows outputs that were swapped.
    if not np.vdot(found["y"] - found["d"], feeds["b"]) > 0:
        return float("inf")
    return max(float(np.linalg.norm(found[n] - e) / np.linalg.norm(e)) for n, e in expected.items())


def _timed(service: Service) -> tuple[list[int], float]:
    """Return some calls' times, and the CPU time that the process used in each second of them."""
    service.run(TRACED_CALLS)
    times, cpu, start = [], time.process_time(), time.perf_counter()
    while time.perf_counter() - start < CPU_WATCH_S:
        times += service.run(10)
    return times, (time.process_time() - cpu) / (time.perf_counter() - start)


def _contents(folder: Path) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def _write_program(folder: Path, weights: np.ndarray, precision: str) -> Path:
    import torch

    dtypes = {"fp16": torch.float16, "bf16": torch.bfloat16}

    class Product(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.register_buffer("w", torch.from_numpy(weights).to(dtype=dtypes.get(precision)))

        def forward(self, x: torch.Tensor, b: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
            return (y := x @ self.w), y - b

    module, path = Product(), folder / "model.pt2"
    torch.export.save(torch.export.export(module, (module.w.clone(), module.w.clone())), path)
    stored = precision if precision in dtypes else "fp32"
    signature = {"inputs": ["x", "b"], "outputs": ["y", "d"], "precision": stored}
    (folder / SIGNATURE).write_text(json.dumps(signature))
    return path


def _write_graph(folder: Path, weights: np.ndarray, _precision: str) -> Path:
    """By the field numbers of onnx.proto, since the onnx package may not be there."""
    shape = _fields(*[(1, _fields((1, SIZE)))] * 2)
    matrix = _fields((1, _fields((1, FLOAT), (2, shape))))
    graph = _fields(
        (1, _fields((1, b"x"), (1, b"w"), (2, b"y"), (3, b"product"), (4, b"MatMul"))),
        (1, _fields((1, b"y"), (1, b"b"), (2, b"d"), (3, b"difference"), (4, b"Sub"))),
        (2, b"check"),
        (5, _fields((1, SIZE), (1, SIZE), (2, FLOAT), (8, b"w"), (9, weights.tobytes()))),
        *((11, _fields((1, name), (2, matrix))) for name in (b"x", b"b")),
        *((12, _fields((1, name), (2, matrix))) for name in (b"y", b"d")),
    )
    path = folder / "model.onnx"
    path.write_bytes(_fields((1, IR_VERSION), (7, graph), (8, _fields((2, OPSET)))))
    return path


def _fields(*fields: tuple[int, int | bytes]) -> bytes:
    return b"".join(
        _varint(number << 3) + _varint(value)
        if isinstance(value, int)
        else _varint(number << 3 | 2) + _varint(len(value)) + value
        for number, value in fields
    )


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
