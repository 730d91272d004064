"""What the kinds that a `factory` builds have in common."""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterator
from typing import Any

from paceline.plugins import ModelKind, Refusal, Request
from paceline.plugins.records import EXAMPLE

FACTORY = re.compile(r"[^\W\d]\w*(\.\w+)*:[^\W\d]\w*(\.\w+)*")


class Code(ModelKind):
    title = "a `factory`, which gives the model and its inputs"
    keys = ["factory", "loss", "opset", "exporter"]
    sizes = {}
    is_code = True

    def recognises(self, model: Any) -> bool:
        return bool(model.factory)

    def problems(self, model: Any) -> Iterator[tuple[str, str]]:
        for key, name in (("factory", model.factory), ("loss", model.loss)):
            if name and not FACTORY.fullmatch(name):
                yield key, f"write it as package.module:function, not as `{name}`"
        if model.id != model.factory:
            yield "id", "give an `id` or a `factory`, but not both"

    def feed(self, request: Request) -> None:
        if cause := request.facts["not_callable"]:
            raise Refusal(f"{cause}, and only a callable runs on the runtime `python`")
        assert request.export
        shutil.copytree(request.export / EXAMPLE, request.folder, dirs_exist_ok=True)
