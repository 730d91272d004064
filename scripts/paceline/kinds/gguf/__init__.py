"""A ready GGUF file. Its reference is the baseline's llama.cpp, running it as it was saved."""

from collections.abc import Iterable, Sequence
from typing import Any

from paceline.config.tasks import GENERATION, axes_of
from paceline.plugins import Exported, ModelKind, Pin, Refusal, Request
from paceline.plugins.kind import Fetch
from paceline.plugins.records import AS_SAVED, GGUF
from paceline.plugins.requests import Export, Use
from paceline.plugins.serving.gguf import read_header
from paceline.support.errors import PacelineError


class Gguf(ModelKind):
    name, title, answered_by = "gguf", "a ready .gguf file", "the reference"
    suffixes = [".gguf"]
    formats = [GGUF, AS_SAVED]
    runtime, task = "llamacpp", GENERATION
    sizes = axes_of(GENERATION)
    keys = ["file", "revision", "shapes", "input_file"]
    is_ready = lists_weights = True

    def problems(self, model: Any) -> Iterable[tuple[str, str]]:
        if (model.input_file or "").lower().endswith(".npz"):
            yield "input_file", "a GGUF file has its own tokenizer, so give it a .txt file"

    def pin(self, model: Any, names: Sequence[str], fetch: Fetch) -> Pin:
        try:
            metadata = read_header(fetch(names[0])).metadata
        except Refusal as refusal:
            raise PacelineError(str(refusal)) from None
        if metadata.get("split.count", 1) > 1:
            raise PacelineError(
                f"{names[0]} is one of several parts: llama-gguf-split can merge them"
            )
        return Pin(names, task=GENERATION, library=GGUF)

    def export_spec(self, model: Any, use: Use) -> Export:
        return Export(None, GGUF)

    def export(self, request: Request) -> Exported:
        (request.folder / "model.gguf").symlink_to(request.model)
        return Exported("model.gguf", precision=read_header(request.model).precision)

    def feed(self, request: Request) -> None:
        from paceline.kinds.gguf.feeding import feed

        feed(request)

    def weights(self, request: Request) -> Any:
        from paceline.kinds.gguf.weights import weights_of

        return weights_of(request)
