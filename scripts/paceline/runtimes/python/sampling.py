"""Profile a callable with pyinstrument, and write its samples as a trace of operators."""

from __future__ import annotations

import functools
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from paceline.plugins import Refusal
from paceline.plugins.records import CALL_MARK
from paceline.support.factories import PROJECT
from paceline.support.paths import PACKAGE

SAMPLES_IN_A_CALL = 200
SHORTEST_INTERVAL_S, LONGEST_INTERVAL_S = 1e-5, 1e-3
# These are the places of a project's top-level packages and modules.
LAYOUTS = ("*", "src/*", "*/src/*", "*/*/src/*", "python/*")


class Sampler:
    """A sample goes to the innermost of the team's own functions, whatever library that called."""

    def __init__(self, factory: str, folder: Path) -> None:
        try:
            from pyinstrument import Profiler
        except ImportError as error:
            raise Refusal(f"install pyinstrument in the branch's `python` ({error})") from None
        self._profiler, self._folder = Profiler, folder
        project = Path(sys.prefix, PROJECT)
        self._own = {path.stem for layout in LAYOUTS for path in project.glob(layout)}
        self._own.add(factory.partition(":")[0].partition(".")[0])
        self._interval_s = LONGEST_INTERVAL_S
        self._calls: list[tuple[float, float, list[tuple[list[str], float]]]] = []

    def sample(self, call: Callable[[], object]) -> None:
        profiler = self._profiler(self._interval_s, async_mode="disabled", use_timing_thread=False)
        profiler.start()
        began = time.perf_counter()
        try:
            call()
        finally:
            took_s = time.perf_counter() - began
            self._calls.append((began, took_s, profiler.stop().frame_records))
        wanted_s = took_s / SAMPLES_IN_A_CALL
        self._interval_s = min(max(wanted_s, SHORTEST_INTERVAL_S), LONGEST_INTERVAL_S)

    def write(self) -> Path:
        """Each function's samples in a call make one event, and the events lie end to end."""
        events = []
        for began, took_s, records in self._calls:
            seconds: dict[tuple[str, str], float] = {}
            for stack, length_s in records:
                if blamed := self._blamed(stack):
                    seconds[blamed] = seconds.get(blamed, 0.0) + length_s
            events.append(_event("user_annotation", CALL_MARK, began, took_s, {}))
            # The first sample reaches back to before the call.
            scale = min(1.0, took_s / (sum(seconds.values()) or took_s))
            for (function, innermost), length_s in seconds.items():
                details = {"op_name": function}
                events.append(_event("cpu_op", innermost, began, scale * length_s, details))
                began += scale * length_s
        path = self._folder / f"samples-{os.getpid()}.json"
        path.write_text(json.dumps({"traceEvents": events}), encoding="utf-8")
        return path

    def _blamed(self, stack: list[str]) -> tuple[str, str] | None:
        ours = max((i for i, frame in enumerate(stack) if _is_ours(frame)), default=-1)
        names = [name for name in map(_function_of, stack[ours + 1 :]) if name]
        if not names or names[0].startswith(("pyinstrument.", "inspect.")):
            return None
        own = [name for name in names if name.partition(".")[0] in self._own]
        return (own or names)[-1], names[-1]


def _is_ours(frame: str) -> bool:
    return frame.split("\0")[1].startswith(f"{PACKAGE}{os.sep}")


@functools.cache
def _function_of(frame: str) -> str:
    """Name a frame's function in full. Built-ins and comprehensions count for their callers."""
    place, *attributes = frame.split("\x01")
    function, file, _ = place.split("\0")
    if file.startswith("<") or (function.startswith("<") and function != "<lambda>"):
        return ""
    root = max((p for p in sys.path if file.startswith(f"{p}{os.sep}")), key=len, default="")
    module = os.path.splitext(file[len(root) + 1 :] if root else os.path.basename(file))[0]
    parts = [part for part in module.split(os.sep) if part != "__init__"]
    return ".".join([*parts, *(text[1:] for text in attributes if text[0] == "c"), function])


def _event(
    category: str, name: str, start_s: float, length_s: float, details: dict[str, str]
) -> dict[str, Any]:
    span = {"ts": 1e6 * start_s, "dur": 1e6 * length_s, "pid": 0, "tid": 0}
    return {"ph": "X", "cat": category, "name": name, "args": details, **span}
