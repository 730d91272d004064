"""Build a callable in a worker. One timed call takes it through all of its examples."""

from __future__ import annotations

import asyncio
import copy
import functools
import inspect
import json
import platform
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from paceline.plugins import Compiled, DeviceSettings, GraphInfo, Identity, Session
from paceline.runtimes.python import values
from paceline.runtimes.python.values import EXAMPLES, Examples
from paceline.support.factories import enter_project, imported

_own = threading.local()


def compile(device: DeviceSettings, graph: GraphInfo, folder: Path) -> Compiled:
    return {"file": Path(shutil.copy(graph["path"], folder)).name}


def load(
    device: DeviceSettings, model: str, inputs: dict[str, Any], trace_folder: str | None
) -> Session:
    described = json.loads(Path(model).read_bytes())
    enter_project()
    function = imported(described["factory"])()[0]
    session = Calls(function, described["changes_arguments"], device)
    if trace_folder:
        from paceline.runtimes.python.sampling import Sampler

        session.sampler = Sampler(described["factory"], Path(trace_folder))
    return session


def finished(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """A coroutine or a generator has done none of its work when it is returned."""
    returned = function(*arguments)
    if inspect.isawaitable(returned):
        if not hasattr(_own, "loop"):
            _own.loop = asyncio.new_event_loop()
        returned = _own.loop.run_until_complete(returned)
    return list(returned) if isinstance(returned, Iterator) else returned


def answers(
    function: Callable[..., Any], examples: Examples, changes_arguments: bool
) -> dict[str, Any]:
    found = values.Fields()
    for arguments in copy.deepcopy(examples) if changes_arguments else examples:
        found.add(finished(function, arguments), arguments if changes_arguments else None)
    return found.arrays()


class Calls(Session):
    def __init__(
        self, function: Callable[..., Any], changes_arguments: bool, device: DeviceSettings
    ) -> None:
        self._function, self._changes_arguments, self._device = function, changes_arguments, device
        self.sampler: Any = None

    def put(self, array: Any) -> Examples:
        return values.unpacked(array)

    def run(self, feeds: dict[str, Any]) -> dict[str, Any]:
        return answers(self._function, feeds[EXAMPLES], self._changes_arguments)

    def prepare(self, feeds: dict[str, Any]) -> Callable[[], object]:
        call = functools.partial(self._call_each, feeds[EXAMPLES])
        return functools.partial(self.sampler.sample, call) if self.sampler else call

    def unseen(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return {EXAMPLES: values.packed(values.varied(values.unpacked(inputs[EXAMPLES])))}

    def identity(self) -> Identity:
        return {
            "runtime_version": platform.python_version(),
            "runtime_path": sys.executable,
            "provider": "cpu",
            "threads": self._device["threads"],
            "precision": self._device["precision"],
            "card": None,
        }

    def end_trace(self) -> str:
        return str(self.sampler.write())

    def _call_each(self, examples: Examples) -> None:
        for arguments in copy.deepcopy(examples) if self._changes_arguments else examples:
            finished(self._function, arguments)
