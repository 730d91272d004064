"""Paddle Inference, on the CPU or a Kunlunxin XPU, with a model that x2paddle converted."""

from __future__ import annotations

from pathlib import Path
from types import ModuleType

from paceline.plugins import Absent, DeviceSettings, Option, Target
from paceline.plugins.options import DEVICE_ID
from paceline.plugins.runtime import RuntimeWithAdapter
from paceline.support.paths import ENVS


class Paddle(RuntimeWithAdapter):
    name = module = "paddle"
    packages = ENVS / "paddle.txt"
    builds = [r"paddlepaddle(-\w+)?"]
    default_opset = 14
    targets = {
        "cpu": Target(("fp32",), keeps="x2paddle's model", has_run="x86-64 Linux"),
        "xpu": Target(
            ("fp32",), build="paddlepaddle-xpu", publisher="Paddle", keeps="x2paddle's model"
        ),
    }
    options = {"onednn": Option(True, "Use oneDNN's kernels on the CPU."), "device_id": DEVICE_ID}
    has_profiler = True

    def adapter(self) -> ModuleType:
        from paceline.runtimes.paddle import adapter

        return adapter

    def find_card(self, target: str) -> str:
        if not any(Path("/dev").glob("xpu*")):
            raise Absent("this machine has no /dev/xpu*: install the Kunlunxin driver")
        return "Kunlunxin XPU"

    def unused_options(self, device: DeviceSettings) -> dict[str, str]:
        is_cpu = device["target"] == "cpu"
        return {} if is_cpu else {"onednn": "`onednn` is not used: it is for the CPU"}
