"""Any Python callable, as its factory builds it in the branch's own environment."""

from __future__ import annotations

from types import ModuleType

from paceline.plugins import DeviceSettings, Target
from paceline.plugins.records import CALLABLE
from paceline.plugins.runtime import RuntimeWithAdapter

POOL_SIZES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS")


class Python(RuntimeWithAdapter):
    name = "python"
    module = "pyinstrument"
    packages = ["pyinstrument==5.1.4"]
    model_format = CALLABLE
    targets = {"cpu": Target(("fp32",), keeps="the factory's name", has_run="x86-64 Linux")}
    has_profiler = True

    def adapter(self) -> ModuleType:
        from paceline.runtimes.python import adapter

        return adapter

    def variables(self, device: DeviceSettings) -> dict[str, str]:
        return dict.fromkeys(POOL_SIZES, str(device["threads"]))

    def cores_for_clients(self, device: DeviceSettings, clients: int) -> int | None:
        return clients * device["threads"]
