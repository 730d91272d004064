"""A PyTorch module that the user's own code builds."""

from typing import Any

from paceline.kinds._code import Code
from paceline.kinds._torch import torch_export
from paceline.plugins import Exported, Request
from paceline.plugins.records import MODULE, ONNX, PROGRAM
from paceline.plugins.requests import Export, Use


class Factory(Code):
    name, answered_by = "factory", "PyTorch"
    formats = [ONNX, PROGRAM, MODULE]
    uses_torch = lists_weights = True

    def export_spec(self, model: Any, use: Use) -> Export:
        code = {"factory": model.factory, "loss": model.loss or ""}
        return (
            Export(None, MODULE, **code)
            if use.format == MODULE
            else torch_export(model, use, **code)
        )

    def export(self, request: Request) -> Exported:
        from paceline.kinds.factory import export, training

        return (training if request.spec.format == MODULE else export).export(request)

    def weights(self, request: Request) -> None:
        from paceline.kinds.factory.weights import store_weights

        store_weights(request)
