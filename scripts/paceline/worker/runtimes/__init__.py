"""One adapter a runtime, each in a module named after it."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

from ..protocol import Compiled, DeviceSettings, GraphInfo, Identity

if TYPE_CHECKING:
    import numpy as np


class Session(Protocol):
    """A loaded model. Its tensors are the runtime's own, and lie on its device."""

    def put(self, array: np.ndarray) -> Any: ...

    def get(self, tensor: Any) -> Any:
        """A copy on the host, as `save_arrays` takes it."""

    def run(self, feeds: dict[str, Any]) -> dict[str, Any]:
        """One inference, which returns once the device has finished.

        Its outputs can be the next run's inputs, but may be overwritten after that.
        """

    def identity(self) -> Identity: ...

    def end_trace(self) -> str: ...

    def keep(self, tensor: Any) -> Any:
        """An output that no later run overwrites."""
        return tensor

    def prepare(self, feeds: dict[str, Any]) -> Callable[[], object]:
        """`run` on these feeds, with all done beforehand that can be."""
        return functools.partial(self.run, feeds)

    def bind(self, feeds: dict[str, Any]) -> Callable[[], Mapping[str, Any]]:
        """As `prepare`, for one call whose outputs are needed."""
        return functools.partial(self.run, feeds)

    def device_memory(self) -> int | None:
        return None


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
