"""Time a module's kernels on its device. Only IREE's tools can, so they make the calls again."""

from __future__ import annotations

import json
import re
import subprocess
from pathlib import Path
from typing import Any

from paceline.plugins import Refusal
from paceline.plugins.records import CALL_MARK

ENTRY = "main"
# A kernel is named for its function, its place there, its main operation, its sizes and its types.
KERNEL = re.compile(r".*?dispatch_\d+_?(?P<operation>.*?)(_[\dD]+(x[\dD]+)*(_.*|x.*)?)?")


def trace_of(module: str, device: str, inputs: list[Any], calls: int, folder: Path) -> Path:
    """Write a trace of so many calls in Kineto's layout, with an operator for each kernel."""
    import numpy as np

    folder.mkdir()
    files = [folder / f"input-{index}.npy" for index in range(len(inputs))]
    for file, array in zip(files, inputs):
        np.save(file, array)
    bundle = folder / "calls.ireeprof"
    _tool(
        "iree-benchmark-module",
        *(f"--module={module}", f"--function={ENTRY}", f"--device={device}"),
        *(f"--input=@{file}" for file in files),
        f"--benchmark_min_time={calls}x",
        "--device_profiling_mode=dispatch-events,executable-metadata",
        f"--device_profiling_output={bundle}",
    )
    listed = _tool("iree-profile", "dispatch", "--format=jsonl", "--dispatch_events", str(bundle))
    kernels = [e for e in map(json.loads, listed.splitlines()) if e["type"] == "dispatch_event"]
    each, stray = divmod(len(kernels), calls)
    if stray or not each or not all(kernel["valid"] for kernel in kernels):
        raise Refusal(f"IREE timed {len(kernels)} kernels in {calls} calls, or not all of them")
    path = folder.with_suffix(".json")
    path.write_text(json.dumps({"traceEvents": _events(kernels, each)}))
    return path


def _events(kernels: list[dict[str, Any]], each: int) -> list[dict[str, Any]]:
    tick_us = (
        sum(k["duration_ns"] for k in kernels) / sum(k["duration_ticks"] for k in kernels) / 1e3
    )
    events: list[dict[str, Any]] = []

    def add(category: str, name: str, ticks: tuple[int, int], pid: int, **args: object) -> None:
        start, end = ((tick - kernels[0]["start_tick"]) * tick_us for tick in ticks)
        span = {"ph": "X", "cat": category, "name": name, "ts": start, "dur": end - start}
        events.append({**span, "pid": pid, "tid": 0, "args": args})

    for first in range(0, len(kernels), each):
        own = kernels[first : first + each]
        ends = min(k["start_tick"] for k in own), max(k["end_tick"] for k in own)
        add("user_annotation", CALL_MARK, ends, 0)
        for index, kernel in enumerate(own, first):
            name, start = kernel["key"].rpartition("$async_")[2], kernel["start_tick"]
            operation = (found := KERNEL.fullmatch(name)) and found["operation"]
            add("cpu_op", name, (start, start), 0, op_name=operation or name, correlation=index)
            add("kernel", name, (start, kernel["end_tick"]), 1, correlation=index)
    return events


def _tool(name: str, *arguments: str) -> str:
    from iree import _runtime_libs

    if not (program := Path(_runtime_libs.__path__[0], name)).exists():
        raise Refusal(f"this release of IREE has no {name}")
    done = subprocess.run([program, *arguments], capture_output=True, text=True)
    if done.returncode:
        raise Refusal(f"{name} failed: {done.stderr.strip()[-400:]}")
    return done.stdout
