"""Paddle Inference, on the CPU or a Kunlunxin XPU, with a model that x2paddle converted."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from paceline.plugins import (
    Absent,
    Compiled,
    DeviceSettings,
    GraphInfo,
    Option,
    Runtime,
    Session,
    Target,
)
from paceline.plugins.options import DEVICE_ID
from paceline.support.paths import ENVS


class Paddle(Runtime):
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

    def compile(self, device: DeviceSettings, graph: GraphInfo, folder: Path) -> Compiled:
        from paceline.runtimes.paddle.adapter import compile

        return compile(device, graph, folder)

    def load(
        self, device: DeviceSettings, model: str, inputs: dict[str, Any], trace_folder: str | None
    ) -> Session:
        from paceline.runtimes.paddle.adapter import load

        return load(device, model, inputs, trace_folder)

    def find_card(self, target: str) -> str:
        if not any(Path("/dev").glob("xpu*")):
            raise Absent("this machine has no /dev/xpu*: install the Kunlunxin driver")
        return "Kunlunxin XPU"

    def unused_options(self, device: DeviceSettings) -> dict[str, str]:
        is_cpu = device["target"] == "cpu"
        return {} if is_cpu else {"onednn": "`onednn` is not used: it is for the CPU"}
