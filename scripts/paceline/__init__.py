"""Paceline: did this branch make my models slower or wrong, and which operator did it?"""

import importlib
from typing import Any

from paceline.support.paths import SNAKEFILE

__version__ = "0.1.0"
__all__ = ["SNAKEFILE", "__version__", "aggregate_loss", "load"]
_LAZY = {"aggregate_loss": "paceline.analysis.loss", "load": "paceline.render.frames"}


def __getattr__(name: str) -> Any:
    """On use, so that planning a run does not wait for NumPy or pandas."""
    if name not in _LAZY:
        raise AttributeError(f"module 'paceline' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)
