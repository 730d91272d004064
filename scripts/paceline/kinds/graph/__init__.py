"""A ready ONNX graph, which runs as it was saved."""

from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

from paceline.plugins import Exported, ModelKind, Pin, Request
from paceline.plugins.kind import Fetch
from paceline.plugins.requests import Export, Use


class Graph(ModelKind):
    name, title = "graph", "a ready .onnx graph"
    suffixes = [".onnx"]
    sizes = {}
    is_ready = lists_weights = is_scored = True

    def pin(self, model: Any, names: Sequence[str], fetch: Fetch) -> Pin:
        """Only the graph itself says which files hold its weights, so it is fetched now."""
        from paceline.kinds.graph.sizes import usual_shape
        from paceline.prepare.models.graphs import external_files, input_infos, read_graph

        path, folder = fetch(names[0]), PurePosixPath(names[0]).parent
        files = [names[0], *(str(folder / name) for name in external_files(path))]
        return Pin(
            files, usual_shape=usual_shape(input_infos(read_graph(path))) if model.file else {}
        )

    def export_spec(self, model: Any, use: Use) -> Export:
        return Export(model.opset)

    def export(self, request: Request) -> Exported:
        return Exported(str(request.model))

    def feed(self, request: Request) -> Any:
        from paceline.kinds.graph.feeding import feed

        return feed(request)
