"""llama.cpp, as its users deploy it: `llama-server` with its own defaults."""

from __future__ import annotations

import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from paceline.plugins import (
    Compiled,
    DeviceSettings,
    GraphInfo,
    Option,
    Refusal,
    Runtime,
    Session,
    Target,
)
from paceline.plugins.options import DEVICE_ID
from paceline.plugins.records import GGUF

UNQUANTISED = ("fp32", "f16", "bf16")
# The other types need an importance matrix, so they can only come as ready files.
PRECISIONS = (
    *UNQUANTISED,
    *("q8_0", "q6_k", "q5_k_m", "q5_k_s", "q5_1", "q5_0", "q4_k_m", "q4_k_s", "q4_1", "q4_0"),
    *("iq4_nl", "iq4_xs", "q3_k_l", "q3_k_m", "q3_k_s", "iq3_m", "iq3_s", "q2_k"),
)
# With one of these flags, a cell would not be what its label says.
OURS = {
    **dict.fromkeys(("m", "model", "mu", "model-url", "hf", "hfr", "hf-repo"), "the model's `id`"),
    **dict.fromkeys(("t", "threads"), "the device's `threads`"),
    **dict.fromkeys(("dev", "device"), "the device's `target`"),
    **dict.fromkeys(("host", "port"), "Paceline"),
}
CMAKE = (
    "cmake -B build -DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=OFF -DLLAMA_CURL=OFF\n"
    "cmake --build build --parallel $(nproc) --target llama-server llama-quantize"
)


class LlamaCpp(Runtime):
    name = "llamacpp"
    module = "numpy"
    packages = ["numpy"]
    model_format = GGUF
    serves = decodes = True
    conda = ["llama.cpp=9222=cpu*"]
    build_command = CMAKE
    targets = {
        "cpu": Target(PRECISIONS, keeps="the quantised GGUF file", has_run="x86-64 Linux"),
        "cuda": Target(PRECISIONS, keeps="the quantised GGUF file"),
    }
    options = {
        "flags": Option({}, "More flags of llama-server. One that takes no value is `true`."),
        "device_id": DEVICE_ID,
    }

    def program(self, device: DeviceSettings) -> str:
        return "llama-server"

    def option_problems(self, device: DeviceSettings) -> Iterable[tuple[str, str]]:
        for name, value in device["options"]["flags"].items():
            if owner := OURS.get(name.lstrip("-").replace("_", "-")):
                yield f"flags.{name}", f"{owner} sets this; remove it"
            elif value is False:
                yield f"flags.{name}", 'YAML read this as false; write "off" in quotes'

    def cores_for_clients(self, device: DeviceSettings, clients: int) -> int | None:
        return device["threads"]

    def compile(self, device: DeviceSettings, graph: GraphInfo, folder: Path) -> Compiled:
        from paceline.plugins.serving.server import find_program

        saved, asked, file = graph["precision"], device["precision"], folder / "model.gguf"
        if asked in (saved, "fp32"):
            file.symlink_to(Path(graph["path"]).resolve())
            return Compiled(file=file.name)
        if saved not in UNQUANTISED:
            raise Refusal(
                f"the file is {saved} already, and cannot become {asked}: remove the device's "
                "`precision` to run it as it is"
            )
        command = [find_program("llama-quantize"), graph["path"], str(file), asked]
        done = subprocess.run([*command, str(device["threads"])], capture_output=True, check=False)
        lines = (done.stdout + done.stderr).decode(errors="replace").splitlines()
        print(*lines, sep="\n")
        if done.returncode:
            raise Refusal("\n".join([f"llama-quantize failed ({done.returncode}):", *lines[-3:]]))
        found = (line.partition("WARNING: ")[2] for line in lines)
        return Compiled(file=file.name, warnings=[f"llama-quantize: {w}" for w in found if w])

    def preload(self) -> None:
        from paceline.runtimes.llamacpp.adapter import LlamaServer  # noqa: F401

    def load(
        self, device: DeviceSettings, model: str, inputs: dict[str, Any], trace_folder: str | None
    ) -> Session:
        from paceline.runtimes.llamacpp.adapter import LlamaServer

        return LlamaServer(device, model, arguments_of(device["options"]["flags"]))


def arguments_of(flags: Mapping[str, Any]) -> list[str]:
    words = []
    for name, value in flags.items():
        words.append(name if name.startswith("-") else f"--{name}")
        words += [] if value is True else [str(value)]
    return words
