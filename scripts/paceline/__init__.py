"""Paceline: did this branch make my models slower or wrong, and which operator did it?"""

from typing import TYPE_CHECKING, Any

from paceline import compat
from paceline.support.paths import SNAKEFILE

if TYPE_CHECKING:
    from paceline.analysis.loss import aggregate_loss

compat.install()

__version__ = "0.1.0"
__all__ = ["SNAKEFILE", "__version__", "aggregate_loss"]


def __getattr__(name: str) -> Any:
    """On use, so that planning a run does not wait for NumPy."""
    if name != "aggregate_loss":
        raise AttributeError(f"module 'paceline' has no attribute {name!r}")
    from paceline.analysis.loss import aggregate_loss

    return aggregate_loss
