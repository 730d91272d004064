"""Compare what two runs of a module learned.

The tolerance comes from the arithmetic, as in PyTorch's benchmarks for its compiler. A tensor
may be three times as far from fp64 as eager mode is in the cell's precision, plus 1e-4 of its
size, or 2% for a weight's change. Against the baseline, the baseline's own error counts, so a
branch cannot widen it. Eager mode runs twice, with its weights moved by a millionth each way, so
that a ReLU which rounding could flip is flipped. Two references must agree to 1e-4. A `tolerance`
replaces that figure, and `may_differ: true` leaves the baseline out.

Dropout is off for these checks, since its masks differ between devices and harmless rewrites. A
renamed parameter is matched by its first values.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from paceline.plugins.precisions import TOLERANCES
from paceline.plugins.training import BUFFER, CHANGE, GRADIENT, LATER_LOSSES, LOSS, START

Learned = Mapping[str, np.ndarray | None]
# A fault shows first in the earliest of these.
KINDS = (START, LOSS, GRADIENT, BUFFER, LATER_LOSSES, CHANGE)
# A tensor may be this many times as far from fp64 as eager mode is, as in PyTorch's benchmarks.
TIMES_EAGER = 3
LEAST_ERROR = TOLERANCES["fp32"]
# Adam's step is nearly the gradient's sign, which rounding flips wherever a gradient is small.
LEAST_ERROR_OF_CHANGE = 0.02
# A gradient that is 0 but for rounding, as a key's bias has, is held to this share of a usual one.
LEAST_SIZE = 0.01


@dataclass(frozen=True)
class Gap:
    kind: str
    name: str
    # Both are shares of the right tensor's size.
    error: float
    limit: float
    # One of the two has no such tensor, or one of another size.
    is_lacking: bool = False

    @property
    def is_wrong(self) -> bool:
        return not self.error <= self.limit


def split(key: str) -> tuple[str, str]:
    kind, _, name = key.partition(" ")
    return (key, "") if key == LATER_LOSSES else (kind, name)


def gaps(
    found: Learned,
    wanted: Learned,
    rounding: Mapping[str, float],
    order: Sequence[str] = (),
    tolerance: float = 0.0,
) -> list[Gap]:
    """Compare every tensor. They come by kind, and then as the backward pass reaches them."""
    places = {name: index for index, name in enumerate(order)}
    every = [
        gap
        for kind in KINDS
        for gap in sorted(
            _of_kind(kind, found, wanted, rounding, tolerance),
            key=lambda gap: places.get(gap.name, len(places)),
        )
    ]
    noise = {gap.name for gap in every if gap.kind == GRADIENT and gap.limit >= 1}
    return [gap for gap in every if not (gap.kind == CHANGE and gap.name in noise)]


def usual_rounding(wanted: Learned, rounding: Mapping[str, float], kind: str = GRADIENT) -> float:
    """Give the median of eager mode's errors, each as a share of its tensor."""
    sizes = {key: _size(wanted.get(key)) for key in rounding if split(key)[0] == kind}
    return median([rounding[key] / size for key, size in sizes.items() if size] or [0.0])


def _of_kind(
    kind: str, found: Learned, wanted: Learned, rounding: Mapping[str, float], tolerance: float
) -> Iterator[Gap]:
    keys = [key for key in {**wanted, **found} if split(key)[0] == kind]
    least = LEAST_SIZE * median([s for key in keys if (s := _size(wanted.get(key)))] or [0.0])
    # One small tensor's error may be tiny by luck. So may the loss's, which is a mean of many.
    usual = usual_rounding(wanted, rounding, kind)
    if kind in (LOSS, LATER_LOSSES):
        usual = max(usual, usual_rounding(wanted, rounding))
    floor = max(tolerance, LEAST_ERROR_OF_CHANGE if kind == CHANGE else LEAST_ERROR)
    for key in keys:
        own, right, name = found.get(key), wanted.get(key), split(key)[1]
        if own is None or right is None or own.shape != right.shape:
            if not (own is None and right is None and key in found and key in wanted):
                yield Gap(kind, name, math.inf, 0.0, is_lacking=True)
            continue
        size = max(_size(right), least) or 1.0
        # A buffer may hold infinities, as a mask does.
        differs = own != right if kind in (BUFFER, START) else np.ones(own.shape, bool)
        with np.errstate(invalid="ignore"):
            error = float(np.linalg.norm(own[differs] - right[differs])) / size
        yield Gap(kind, name, error, floor + TIMES_EAGER * max(rounding.get(key, 0) / size, usual))


def _size(values: np.ndarray | None) -> float:
    return 0.0 if values is None else float(np.linalg.norm(values[np.isfinite(values)]))


def renames(own: Learned, baseline: Learned) -> dict[str, str]:
    """Match the baseline's tensors that have lost their names, by the values that they start at."""
    found: dict[str, str] = {}
    for kind in (START, BUFFER):
        new = [key for key in own if split(key)[0] == kind and key not in baseline]
        for key in (key for key in baseline if split(key)[0] == kind and key not in own):
            alike = (
                k for k in new if not gaps({key: own[k]}, {key: baseline[key]}, {})[0].is_wrong
            )
            if match := next(alike, None):
                new.remove(match)
                found[split(key)[1]] = split(match)[1]
    return found


def renamed_key(key: str, names: Mapping[str, str]) -> str:
    kind, name = split(key)
    return f"{kind} {names[name]}" if name in names else key
