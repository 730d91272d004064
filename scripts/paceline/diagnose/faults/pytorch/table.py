"""How an ONNX operator is written in PyTorch.

A function takes the node's inputs by position and its attributes by keyword. So an attribute that
it does not know makes it fail, and is never passed over.
"""

from collections.abc import Callable
from typing import Any

import torch

from paceline.support.errors import PacelineError

Tensor = torch.Tensor
Function = Callable[..., Any]
# A key is an operator's name, with "@" and an opset if the function holds only from that one on.
Table = dict[str, Function]


def require(is_exact: object) -> None:
    """Refuse what PyTorch defines in another way than ONNX, and what ONNX leaves undefined."""
    if not is_exact:
        raise PacelineError("PyTorch has no exact counterpart")


def listed(values: Any) -> list[Any]:
    """Later opsets take as inputs what earlier ones took as attributes."""
    return values.reshape(-1).tolist() if isinstance(values, Tensor) else list(values or [])
