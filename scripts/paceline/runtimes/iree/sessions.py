"""A loaded IREE module, on the CPU or on a Vulkan device."""

from __future__ import annotations

import functools
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from paceline.plugins import DeviceSettings, Identity, Refusal, Session
from paceline.plugins.records import SIGNATURE, Card
from paceline.runtimes.iree.profiling import ENTRY, trace_of

# Its kernels may use only 32 kB of stack by default, and a BERT's embeddings need more.
KERNEL_STACK_BYTES = 2 << 20
POOL_START_S = 10


class IreeSession(Session):
    def __init__(self, model: str, config: Any) -> None:
        from iree import runtime

        self._iree, self._config = runtime, config
        self._signature = json.loads(Path(model).with_name(SIGNATURE).read_bytes())
        compiled = runtime.VmModule.mmap(config.vm_instance, model)
        self._function = runtime.load_vm_module(compiled, config)[ENTRY]

    def put(self, array: Any) -> Any:
        return self._iree.asdevicearray(self._config.device, array)

    def run(self, feeds: dict[str, Any]) -> dict[str, Any]:
        names, outputs = self._signature["outputs"], self.prepare(feeds)()
        tensors = zip(names, outputs if len(names) > 1 else [outputs])
        arrays = {name: self._fetch(tensor) for name, tensor in tensors}
        # IREE's integers have no sign, and come back as signed ones.
        return arrays | {
            n: arrays[n].view(f"u{arrays[n].itemsize}") for n in self._signature["unsigned"]
        }

    def prepare(self, feeds: dict[str, Any]) -> Callable[[], Any]:
        return functools.partial(self._function, *(feeds[n] for n in self._signature["inputs"]))

    def _fetch(self, tensor: Any) -> Any:
        return tensor.to_host().copy()

    def _identity(self, provider: str, threads: int, card: Card | None) -> Identity:
        from iree.runtime import version

        return Identity(
            runtime_version=version.VERSION,
            runtime_path=os.path.dirname(self._iree.__path__[0]),
            provider=provider,
            threads=threads,
            precision="fp32",
            card=card,
        )


class CpuSession(IreeSession):
    def __init__(self, model: str, threads: int) -> None:
        from iree import runtime

        # The first driver works on the calling thread. The second has a pool, and the caller waits.
        self._driver, self._threads = "local-sync" if threads == 1 else "local-task", threads
        runtime.flags.parse_flags(
            f"--task_topology_group_count={threads}",
            f"--task_worker_stack_size={2 * KERNEL_STACK_BYTES}",
        )
        super().__init__(model, runtime.Config(self._driver))

    def identity(self) -> Identity:
        threads = 1 if self._driver == "local-sync" else _pool_size(self._threads)
        return self._identity(self._driver, threads, None)


class VulkanSession(IreeSession):
    def __init__(
        self, model: str, device: DeviceSettings, inputs: dict[str, Any], trace_folder: str | None
    ) -> None:
        from iree import runtime

        from paceline.plugins import vulkan

        self._card = vulkan.device(device["options"]["device_id"]).card
        driver = runtime.get_driver("vulkan")
        if not (found := [d for d in driver.query_available_devices() if self._is_ours(d["path"])]):
            raise Refusal(f"IREE does not take {self._card['name']}: its driver may be too old")
        self._path = found[0]["path"]
        super().__init__(model, runtime.Config(device=driver.create_device(found[0])))
        self._threads = device["threads"]
        self._model, self._inputs, self._trace_folder, self._calls = model, inputs, trace_folder, 0

    def prepare(self, feeds: dict[str, Any]) -> Callable[[], Any]:
        call = super().prepare(feeds)

        def counted() -> Any:
            self._calls += 1
            return call()

        return counted if self._trace_folder else call

    def identity(self) -> Identity:
        """It starts no pool, so `threads` only reserves cores for the driver."""
        return self._identity("vulkan", self._threads, self._card)

    def end_trace(self) -> str:
        arrays = [self._inputs[name] for name in self._signature["inputs"]]
        folder = Path(str(self._trace_folder), f"trace-{os.getpid()}")
        return str(trace_of(self._model, f"vulkan://{self._path}", arrays, self._calls, folder))

    def _is_ours(self, path: str) -> bool:
        """Its releases write a device's id with and without the dashes."""
        return path.replace("-", "").endswith(self._card["id"].replace("-", "")[len("GPU") :])

    def _fetch(self, tensor: Any) -> Any:
        """`to_host` has the driver write into NumPy's memory, which is not aligned for that."""
        import numpy as np

        if not all(tensor.shape):
            return np.zeros(tensor.shape, tensor.dtype)
        iree, device = self._iree, self._config.device
        source, done = tensor._buffer_view.get_buffer(), device.create_semaphore(0)
        usage = iree.BufferUsage.TRANSFER_TARGET | iree.BufferUsage.MAPPING_SCOPED
        kind = iree.MemoryType.HOST_LOCAL | iree.MemoryType.DEVICE_VISIBLE
        copy = device.allocator.allocate_buffer(int(kind), int(usage), source.byte_length())
        device.queue_copy(source, copy, [], [(done, 1)])
        done.wait(1)
        return copy.map().asarray(tensor.shape, tensor.dtype).copy()


def _pool_size(expected: int) -> int:
    """Count its pool's threads. Each takes its name only once it has run, so wait for them."""
    deadline = time.monotonic() + POOL_START_S
    while True:
        names = (path.read_text() for path in Path("/proc/self/task").glob("*/comm"))
        count = sum(name.startswith("iree-worker") for name in names)
        if count >= expected or time.monotonic() > deadline:
            return count
        time.sleep(0.01)
