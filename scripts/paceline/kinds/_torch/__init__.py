"""What the kinds that PyTorch exports have in common."""

from typing import Any

from paceline.plugins.records import PROGRAM
from paceline.plugins.requests import Export, Use

NEWEST_TORCHSCRIPT_OPSET = 20


def torch_export(model: Any, use: Use, **details: Any) -> Export:
    if use.format == PROGRAM:
        return Export(None, PROGRAM, exporter="torch", precision=use.precision, **details)
    # The dynamo exporter cannot go below 18, and its graphs fuse less.
    usual = "torchscript" if use.opset <= NEWEST_TORCHSCRIPT_OPSET else "dynamo"
    return Export(use.opset, exporter=model.exporter or usual, **details)
