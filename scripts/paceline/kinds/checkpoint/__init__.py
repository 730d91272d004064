"""A transformers checkpoint, on the Hub or in a folder. PyTorch gives its right answers."""

from collections.abc import Sequence
from typing import Any

from paceline.config.tasks import ALL_AXES, DEFAULT_DYNAMIC_AXES, TEXT_AXES, axes_of, generates
from paceline.kinds._torch import torch_export
from paceline.plugins import Exported, ModelKind, Pin, Request
from paceline.plugins.kind import Fetch
from paceline.plugins.records import AS_SAVED, GGUF, MODULE, ONNX, PROGRAM
from paceline.plugins.requests import Export, Use


class Checkpoint(ModelKind):
    name, title, answered_by = "checkpoint", "a checkpoint", "PyTorch"
    formats = [ONNX, PROGRAM, GGUF, AS_SAVED, MODULE]
    # Later builds on conda-forge leave the converter out.
    converters = {GGUF: "llama.cpp=6191=cpu*"}
    sizes = dict.fromkeys(ALL_AXES) | TEXT_AXES
    keys = [*ModelKind.keys, "task", "inputs", "dynamic_axes", "weights"]
    keys += ["exporter", "attention", "trust_remote_code"]
    uses_torch = lists_weights = is_scored = True

    def only_file(self, model: Any, names: Sequence[str]) -> str:
        from paceline.kinds.checkpoint.files import only_graph

        return only_graph(model, list(names))

    def pin(self, model: Any, names: Sequence[str], fetch: Fetch) -> Pin:
        from paceline.kinds.checkpoint.files import pin

        return pin(model, list(names), fetch)

    def export_spec(self, model: Any, use: Use) -> Export:
        if use.format == AS_SAVED:
            return Export(None, AS_SAVED, task=use.task)
        if use.format == MODULE:
            return Export(None, MODULE, task=use.task, attention=model.attention)
        if use.format == GGUF:
            stored = use.precision if use.precision in ("fp32", "bf16") else "f16"
            return Export(None, GGUF, task=use.task, precision=stored)
        dynamic, is_graph = model.dynamic_axes, use.format == ONNX
        if generates(use.task) or (dynamic is None and (use.is_mixed or is_graph)):
            dynamic = DEFAULT_DYNAMIC_AXES
        axes = [axis for axis in axes_of(use.task) if axis != "new_tokens"]
        free = tuple(axis for axis in axes if axis in (dynamic or ()))
        return torch_export(
            model,
            use,
            task=use.task,
            inputs=tuple(model.inputs) if model.inputs else None,
            attention=model.attention or ("eager" if is_graph else None),
            dynamic_axes=free,
            fixed_sizes={a: size for a, size in use.shape.items() if a in axes and a not in free},
        )

    def export(self, request: Request) -> Exported:
        if request.spec.format in (GGUF, AS_SAVED):
            from paceline.kinds.checkpoint import for_servers

            return for_servers.export(request)
        if request.spec.format == MODULE:
            from paceline.kinds.checkpoint import for_training

            return for_training.export(request)
        _import_library(request)
        from paceline.kinds.checkpoint.export import export

        return export(request)

    def feed(self, request: Request) -> None:
        _import_library(request)
        from paceline.kinds.checkpoint import batches, feeding

        (batches if request.spec.training else feeding).feed(request)

    def weights(self, request: Request) -> Any:
        _import_library(request)
        from paceline.kinds.checkpoint.weights import weights_of

        return weights_of(request.model, request.source, request.checked)


def _import_library(request: Request) -> None:
    from paceline.kinds.checkpoint.lent import import_timm

    import_timm(request.library)
