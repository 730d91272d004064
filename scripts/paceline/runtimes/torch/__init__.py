"""PyTorch: an exported program, run operator by operator or compiled ahead of time by Inductor."""

from __future__ import annotations

import shutil
from collections.abc import Collection
from types import ModuleType

from paceline.plugins import DeviceSettings, Option, Target
from paceline.plugins.options import DEVICE_ID
from paceline.plugins.runtime import RuntimeWithAdapter
from paceline.support.paths import ENVS

PROGRAM = "a `torch.export` program, or Inductor's package"


class Torch(RuntimeWithAdapter):
    name = module = "torch"
    packages = ENVS / "torch.txt"
    builds = ["torch"]
    model_format = "pt2"
    targets = {
        "cpu": Target(("fp32", "fp16", "bf16"), keeps=PROGRAM, has_run="x86-64 Linux"),
        "cuda": Target(("fp32", "tf32", "fp16", "bf16"), keeps=PROGRAM),
    }
    options = {
        "mode": Option("eager", "How torch runs the model.", ("eager", "inductor")),
        "inductor": Option({}, "Inductor's config entries, such as max_autotune."),
        "device_id": DEVICE_ID,
    }
    aliases = {"torch2": {"mode": "inductor"}}
    decodes = has_profiler = True
    # fp16 would need its loss scaled.
    trains = ("fp32", "tf32", "bf16")

    def adapter(self) -> ModuleType:
        from paceline.runtimes.torch import adapter

        return adapter

    def cores_for_clients(self, device: DeviceSettings, clients: int) -> int | None:
        """Each caller gets a pool of its own. Inductor's package is loaded for one caller only."""
        return clients * device["threads"] if device["options"]["mode"] == "eager" else None

    def find_card(self, target: str) -> str:
        from paceline.plugins import cards

        return cards.describe(target, either_vendor=True)

    def limits_here(self, cpu_features: Collection[str]) -> tuple[list[str], str]:
        has_compiler = shutil.which("g++") or shutil.which("clang++")
        return [], "" if has_compiler else "`mode: inductor` needs a C++ compiler"

    def unused_options(self, device: DeviceSettings) -> dict[str, str]:
        is_eager = device["options"]["mode"] == "eager"
        return {"inductor": "`inductor` is not used: `mode` is not inductor"} if is_eager else {}

    def benchmark_columns(self, device: DeviceSettings, is_fused: bool) -> dict[str, str]:
        return {"engine": "torch2"} if device["options"]["mode"] == "inductor" else {}
