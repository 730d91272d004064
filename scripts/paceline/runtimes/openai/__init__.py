"""Any server with the OpenAI completions API, started by the device's own command."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from paceline.plugins import Compiled, DeviceSettings, GraphInfo, Option, Runtime, Session, Target
from paceline.plugins.records import AS_SAVED

PLACEHOLDER = re.compile(r"\{(\w+)\}")
FILLED = ("model", "host", "port", "threads")
PRECISIONS = ("fp32", "fp16", "bf16", "int8", "fp8", "int4", "fp4")
EXAMPLE = "vllm serve {model} --host {host} --port {port}"
SHELLS_OWN = re.compile(r"&&?|\|\|?|;|\d?[<>].*")


class OpenAI(Runtime):
    name = "openai"
    module = "numpy"
    packages = ["numpy"]
    builds = ["vllm", "sglang", "transformers", "tokenizers", "torch"]
    model_format = AS_SAVED
    serves = decodes = True
    # The API tells neither threads nor precision, and most servers run a checkpoint in 16 bits.
    applies_settings = False
    default_precision = "bf16"
    targets = {
        "cpu": Target(PRECISIONS, keeps="links to the model", has_run="x86-64 Linux"),
        "cuda": Target(PRECISIONS, keeps="links to the model"),
        "rocm": Target(PRECISIONS, "migraphx", keeps="links to the model"),
    }
    options = {
        "command": Option("-", "It starts the server: {model}, {host}, {port} and {threads}."),
        "model": Option("{model}", "The name that requests give the model."),
    }

    def program(self, device: DeviceSettings) -> str:
        return shlex.split(device["options"]["command"])[0]

    def option_problems(self, device: DeviceSettings) -> Iterable[tuple[str, str]]:
        command = device["options"]["command"]
        try:
            words = shlex.split(command)
        except ValueError as error:
            yield "command", f"it cannot be split into words: {error}"
            return
        named = PLACEHOLDER.findall(command)
        for name in (name for name in named if name not in FILLED):
            yield "command", f"`{{{name}}}` is unknown; it may have: {', '.join(FILLED)}"
        if "port" not in named:
            yield "command", f"it needs {{port}}, as in `{EXAMPLE}`"
        elif "=" in words[0] or any(map(SHELLS_OWN.fullmatch, words)):
            yield "command", "no shell runs it; put variables in `setup`, and the rest in a script"

    def unused_options(self, device: DeviceSettings) -> dict[str, str]:
        if "{model}" in device["options"]["command"]:
            return {}
        return {"command": "`command` has no {model}, so a change to what it serves may go unseen"}

    def variables(self, device: DeviceSettings) -> dict[str, str]:
        return dict.fromkeys(["HF_HUB_OFFLINE", "DO_NOT_TRACK"], "1")

    def cores_for_clients(self, device: DeviceSettings, clients: int) -> int | None:
        return device["threads"]

    def compile(self, device: DeviceSettings, graph: GraphInfo, folder: Path) -> Compiled:
        source = Path(graph["path"])
        for file in sorted(source.rglob("*")) if source.is_dir() else [source]:
            if file.is_file():
                link = folder / file.relative_to(source.parent)
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(file.resolve())
        return Compiled(file=source.name)

    def preload(self) -> None:
        from paceline.runtimes.openai.adapter import Completions  # noqa: F401

    def load(
        self, device: DeviceSettings, model: str, inputs: dict[str, Any], trace_folder: str | None
    ) -> Session:
        from paceline.plugins.cards import card_of
        from paceline.plugins.serving.server import Server
        from paceline.runtimes.openai.adapter import Completions

        def filled(text: str, **more: object) -> str:
            values = {"model": model, "threads": device["threads"], **more}
            return PLACEHOLDER.sub(lambda found: str(values.get(found[1], found[0])), text)

        # It is split first, so that a path stays one word whatever it holds.
        words, hardware = shlex.split(device["options"]["command"]), self.hardware(device)
        card = None if hardware == "cpu" else card_of(hardware, 0)
        server = Server(lambda host, port: [filled(w, host=host, port=port) for w in words])
        return Completions(server, model, filled(device["options"]["model"]), card)
