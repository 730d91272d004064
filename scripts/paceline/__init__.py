"""Paceline: did this branch make my models slower or wrong, and which operator did it?"""

import importlib
from typing import TYPE_CHECKING, Any

from paceline.support.paths import SNAKEFILE

if TYPE_CHECKING:
    from paceline.analysis.loss import aggregate_loss
    from paceline.report.frames import load

__version__ = "0.1.0"
__all__ = ["SNAKEFILE", "__version__", "aggregate_loss", "load"]
_LAZY = {"aggregate_loss": "paceline.analysis.loss", "load": "paceline.report.frames"}


def __getattr__(name: str) -> Any:
    """On use, so that planning a run does not wait for NumPy or pandas."""
    if name not in _LAZY:
        raise AttributeError(f"module 'paceline' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)
