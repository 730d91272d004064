"""One adapter a runtime, each in a module named after it."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

from ..protocol import Compiled, DeviceSettings, GraphInfo, Identity

if TYPE_CHECKING:
    import numpy as np


class Session(Protocol):
    @property
    def call(self) -> Callable[[], object]:
        """One inference on the prepared inputs, which returns once the device has finished."""

    def outputs(self) -> dict[str, np.ndarray]: ...

    def identity(self) -> Identity: ...

    def end_trace(self) -> str: ...


class Adapter(Protocol):
    def compile(self, device: DeviceSettings, graph: GraphInfo, folder: Path) -> Compiled: ...

    def load(
        self,
        device: DeviceSettings,
        model: str,
        inputs: dict[str, np.ndarray],
        trace_folder: str | None,
    ) -> Session: ...


def adapter(device: DeviceSettings) -> Adapter:
    return cast(Adapter, importlib.import_module(f".{device['runtime']}", __name__))
