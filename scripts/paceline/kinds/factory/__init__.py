"""A PyTorch module that the user's own code builds."""

from typing import Any

from paceline.kinds._code import Code
from paceline.kinds._torch import torch_export
from paceline.plugins import Exported, Request
from paceline.plugins.records import ONNX, PROGRAM
from paceline.plugins.requests import Export, Use


class Factory(Code):
    name, answered_by = "factory", "PyTorch"
    formats = [ONNX, PROGRAM]
    uses_torch = lists_weights = True

    def export_spec(self, model: Any, use: Use) -> Export:
        return torch_export(model, use, factory=model.factory)

    def export(self, request: Request) -> Exported:
        from paceline.kinds.factory.export import export

        return export(request)

    def weights(self, request: Request) -> None:
        from paceline.kinds.factory.weights import store_weights

        store_weights(request)
