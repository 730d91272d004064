"""Compile, verify, time and profile one small product on a device, with only its runtime there."""

from __future__ import annotations

import argparse
import json
import statistics
import tempfile
from pathlib import Path

import numpy as np

from .arrays import load_arrays, save_arrays
from .protocol import SIGNATURE, DeviceSettings, GraphInfo, Refusal
from .service import Service
from .settings import OPTIONS, PRECISIONS, TOLERANCES

SIZE = 512
OPSET, IR_VERSION = 14, 8
FLOAT = 1


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("launch.py check", description=__doc__)
    parser.add_argument("runtime", choices=list(OPTIONS))
    parser.add_argument("target")
    parser.add_argument("precision", nargs="?", default="fp32")
    parser.add_argument("--options", type=json.loads, default={}, help="a device's, as JSON")
    asked = parser.parse_args(arguments)
    if asked.precision not in PRECISIONS.get((asked.runtime, asked.target), ()):
        parser.error(f"{asked.runtime} has no {asked.precision} on {asked.target}")
    options = {**OPTIONS[asked.runtime], **asked.options}
    device = DeviceSettings(
        runtime=asked.runtime,
        target=asked.target,
        precision=asked.precision,
        threads=1,
        options=options,
    )
    try:
        with tempfile.TemporaryDirectory() as folder:
            report = _check(device, Path(folder))
    except Refusal as refusal:
        report = {"passed": False, "refused": str(refusal)}
    print(json.dumps(report))
    return 0 if report["passed"] else 1


def _check(device: DeviceSettings, folder: Path) -> dict[str, object]:
    x, weights = np.random.default_rng(0).standard_normal((2, SIZE, SIZE), np.float32)
    inputs, outputs, compiled = (folder / name for name in ("inputs.npz", "outputs.npz", "made"))
    save_arrays(inputs, {"x": x})
    write = _write_program if device["runtime"] == "torch" else _write_graph
    graph = GraphInfo(
        path=str(write(folder, weights, device["precision"])),
        ir_version=IR_VERSION,
        opset=OPSET,
        precision="fp32",
        transformer=None,
        inputs=str(inputs),
    )
    service = Service()
    compiled.mkdir()
    model = str(compiled / service.compile(device, graph, str(compiled))["file"])
    identity = service.load(device, model, str(inputs), None)
    service.save_outputs(str(outputs))
    [output], expected = load_arrays(outputs).values(), x @ weights
    error = float(np.linalg.norm(output - expected) / np.linalg.norm(expected))
    p50_ms, memory = statistics.median(service.run(30)) / 1e6, service.device_memory()
    service.load(device, model, str(inputs), str(folder))
    service.run(3)
    trace = Path(service.end_trace()).read_text()
    precision = device["precision"]
    return {
        "passed": error <= TOLERANCES[precision] and identity["precision"] == precision,
        **identity,
        "rel_error": error,
        "p50_ms": p50_ms,
        "device_memory_bytes": memory,
        "trace_has_kernels": '"kernel"' in trace.lower(),
    }


def _write_program(folder: Path, weights: np.ndarray, precision: str) -> Path:
    import torch

    from .runtimes.torch import DTYPES

    class Product(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.register_buffer("w", torch.from_numpy(weights).to(dtype=DTYPES.get(precision)))

        def forward(self, x: torch.Tensor) -> tuple[torch.Tensor]:
            return (x @ self.w,)

    module, path = Product(), folder / "model.pt2"
    torch.export.save(torch.export.export(module, (module.w.clone(),)), path)
    built_in = precision if precision in DTYPES else "fp32"
    signature = {"inputs": ["x"], "outputs": ["y"], "precision": built_in}
    (folder / SIGNATURE).write_text(json.dumps(signature))
    return path


def _write_graph(folder: Path, weights: np.ndarray, _precision: str) -> Path:
    """By the field numbers of onnx.proto, since the onnx package may not be there."""
    shape = _fields(*[(1, _fields((1, SIZE)))] * 2)
    matrix = _fields((1, _fields((1, FLOAT), (2, shape))))
    graph = _fields(
        (1, _fields((1, b"x"), (1, b"w"), (2, b"y"), (3, b"product"), (4, b"MatMul"))),
        (2, b"check"),
        (5, _fields((1, SIZE), (1, SIZE), (2, FLOAT), (8, b"w"), (9, weights.tobytes()))),
        (11, _fields((1, b"x"), (2, matrix))),
        (12, _fields((1, b"y"), (2, matrix))),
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
