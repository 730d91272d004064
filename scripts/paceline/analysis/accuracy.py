"""How far a runtime's outputs are from the reference. docs/correctness.md lists what must match."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from paceline.support.arrays import foreign_type

# These outputs have one value per token, although they have only two axes.
FLAT_TOKEN_OUTPUTS = ("start_logits", "end_logits")
# Values this many times larger than the rest are compared separately from the rest.
HUGE_FACTOR = 100
# Values up to this never count as huge, so probabilities near 0 need not agree to many digits.
NEVER_HUGE = 2.0
# Among evenly spread values, the k smallest lie g times below the next with a chance of g ** -k.
LARGEST_CHANCE_OF_GAP = 1e-4
# One value may be off by this many times the tolerance, as a share of its own or the usual size.
OUTLIER_ALLOWANCE = 15
# Rounding has a long tail. So a value counts by itself only if it is this far off, and this many
# times as far as all but a hundredth of the others.
LEAST_OUTLIER, STANDS_OUT, ORDINARY_SHARE = 0.02, 8, 0.99
SHOWN_CHARACTERS = 60


@dataclass(frozen=True)
class Accuracy:
    rel_error: float
    worst_output: str
    mismatch: str = ""
    # Of the few values that are far more wrong than the rest, this is the largest error.
    outlier: float = 0.0
    outliers: str = ""

    @property
    def error(self) -> float:
        """Return the figure that is held to the tolerance."""
        return max(self.rel_error, self.outlier / OUTLIER_ALLOWANCE)


def accuracy(
    outputs: Mapping[str, Any],
    expected: Mapping[str, Any],
    mask: np.ndarray | None,
    least_sizes: Mapping[str, float] | None = None,
) -> Accuracy:
    """Return the worst output's ‖out − ref‖ / ‖ref‖, over the positions that the mask keeps.

    A reference that is smaller than its entry in `least_sizes` counts as that large.
    """
    for name in (name for name in expected if name not in outputs):
        return Accuracy(math.inf, name, f"output `{name}` is missing")
    results = [
        _compare(name, outputs[name], reference, mask, (least_sizes or {}).get(name, 0.0))
        for name, reference in expected.items()
    ]
    return max(results, key=lambda result: (bool(result.mismatch), result.error))


def sizes_of(outputs: Mapping[str, Any], mask: np.ndarray | None) -> dict[str, float]:
    """Give the usual size of each float output's values."""
    values = {name: _values(name, value, mask) for name, value in outputs.items()}
    floats = {name: v[np.isfinite(v)] for name, v in values.items() if v.dtype.kind in "fc"}
    return {n: _ordinary_size(v.astype(np.result_type(v, np.float64))) for n, v in floats.items()}


def tensors_in(value: Any) -> Iterator[np.ndarray]:
    """Yield the tensors in a value, sequence or map, in types that NumPy can compute with."""
    if isinstance(value, list):
        for item in value:
            yield from tensors_in(item)
    elif isinstance(value, dict):
        yield np.array([value[key] for key in sorted(value)])
    elif name := foreign_type(value):
        import ml_dtypes

        yield value.view(getattr(ml_dtypes, name)).astype("f4" if "float" in name else "i1")
    elif value is not None:
        yield np.asarray(value)


def _compare(
    name: str, output: Any, reference: Any, mask: np.ndarray | None, least_size: float
) -> Accuracy:
    if difference := _other_form(output, reference):
        return Accuracy(math.inf, name, f"output `{name}` {difference}")
    found, wanted = (_values(name, value, mask) for value in (output, reference))
    if wanted.dtype.kind not in "fc":
        if wrong := np.count_nonzero(found != wanted):
            what = f"{wrong} of its {wanted.size} values, which must match exactly"
            if wanted.dtype.kind == "U":
                at = int(np.argmax(found != wanted))
                what += f", such as {_excerpts(str(found[at]), str(wanted[at]))}"
            return Accuracy(math.inf, name, f"output `{name}` differs in {what}")
        return Accuracy(0.0, name)
    if (np.isnan(found) != np.isnan(wanted)).any():
        whose = "output" if np.isnan(found[~np.isnan(wanted)]).any() else "the reference for"
        return Accuracy(math.nan, name, f"{whose} `{name}` holds NaN")
    if wanted.size and np.isnan(wanted).all():
        return Accuracy(math.nan, name, f"output `{name}` and its reference hold only NaN")
    # The same infinity on both sides (as in masked logits) agrees, and so does NaN on both.
    if ((np.isinf(found) | np.isinf(wanted)) & (found != wanted) & ~np.isnan(wanted)).any():
        return Accuracy(math.inf, name, f"output `{name}` differs from the reference by infinity")
    wide, finite = np.result_type(wanted, np.float64), np.isfinite(wanted)
    found, wanted = found[finite].astype(wide), wanted[finite].astype(wide)
    error = _error(found, wanted, least_size)
    return Accuracy(error, name, "", *(_outliers(found, wanted, least_size) if error else ()))


def _excerpts(found: str, wanted: str) -> str:
    alike = (own == other for own, other in zip(found, wanted, strict=False))
    start = max(0, sum(itertools.takewhile(bool, alike)) - SHOWN_CHARACTERS // 2)
    return " for ".join(repr(text[start : start + SHOWN_CHARACTERS]) for text in (found, wanted))


def _outliers(found: np.ndarray, wanted: np.ndarray, least_size: float) -> tuple[float, str]:
    """Find the few values whose errors stand out, which an error over all values would hide."""
    sizes, usual = np.abs(wanted), max(_ordinary_size(wanted), least_size)
    if (
        not usual
        or (errors := np.abs(found - wanted) / np.maximum(sizes, usual)).max() <= LEAST_OUTLIER
    ):
        return 0.0, ""
    # Where most values are near zero, as probabilities are, the few large ones have all the error.
    groups = (group for group in (errors, errors[sizes >= usual]) if group.size)
    ordinary = max(float(np.quantile(group, ORDINARY_SHARE)) for group in groups)
    if not (count := np.count_nonzero(errors > max(LEAST_OUTLIER, STANDS_OUT * ordinary))):
        return 0.0, ""
    at = errors.argmax()
    worst = f"such as {found[at]:.4g} for {wanted[at]:.4g}"
    return float(errors[at]), f"is far off in {count} of its {wanted.size} values, {worst}"


def _ordinary_size(values: np.ndarray) -> float:
    sizes = np.abs(values)
    ordinary = values[sizes <= largest_ordinary(sizes)] if values.size else values
    return _rms(ordinary) if ordinary.size else 0.0


def _other_form(output: Any, reference: Any) -> str:
    """Say how the output differs in structure, labels, type or shape, or return ""."""
    if (found := _kind(output)) != (wanted := _kind(reference)):
        return f"is {found}, not {wanted}"
    if isinstance(reference, list):
        pairs = enumerate(zip(output, reference, strict=True))
        return next((f"at item {i} {how}" for i, pair in pairs if (how := _other_form(*pair))), "")
    if isinstance(reference, dict):
        lacking = [key for key in reference if key not in output]
        return f"has no label {lacking[0]!r}" if lacking else ""
    if reference is not None and output.shape != reference.shape:
        return f"has shape {list(output.shape)}, not {list(reference.shape)}"
    return ""


def _kind(value: Any) -> str:
    if isinstance(value, list | dict):
        return f"a {'sequence' if isinstance(value, list) else 'map'} of {len(value)}"
    if value is None:
        return "absent"
    return foreign_type(value) or ("text" if value.dtype.kind == "U" else value.dtype.name)


def _values(name: str, value: Any, mask: np.ndarray | None) -> np.ndarray:
    tensors = list(tensors_in(value))
    if not isinstance(value, np.ndarray):
        return np.concatenate([tensor.ravel() for tensor in tensors] or [np.empty(0)])
    [tensor] = tensors
    is_by_token = tensor.ndim > 2 or name in FLAT_TOKEN_OUTPUTS
    if mask is not None and mask.any() and is_by_token and tensor.shape[:2] == mask.shape:
        tensor = tensor[mask != 0]
    return tensor.ravel()


def _error(found: np.ndarray, wanted: np.ndarray, least_size: float = 0.0) -> float:
    if not wanted.size:
        return 0.0
    sizes = np.abs(wanted)
    if (huge := sizes > largest_ordinary(sizes)).any():
        # Zeros beside huge values, as in a mask, have no scale of their own.
        has_scale = sizes[~huge].any()
        rest = _error(found[~huge], wanted[~huge], least_size) if has_scale else _rms(found[~huge])
        return max(rest, _error(found[huge], wanted[huge]))
    error, size = _rms(found - wanted), max(_rms(wanted), least_size)
    return error / size if size else math.inf if error else 0.0


def largest_ordinary(sizes: np.ndarray) -> float:
    """Return the cut-off for huge values: far above the median, or at an unlikely wide gap."""
    if sizes.max() <= NEVER_HUGE:
        return math.inf
    ordered = np.sort(sizes[sizes > 0])
    if ordered[0] > HUGE_FACTOR and len(ordered) < len(sizes):
        return 0.0
    limit = HUGE_FACTOR * max(1.0, ordered[len(ordered) // 2])
    is_gap = (ordered[1:] / HUGE_FACTOR >= ordered[:-1]) & (ordered[1:] > NEVER_HUGE)
    for below in np.flatnonzero(is_gap):
        if (ordered[below] / ordered[below + 1]) ** (below + 1) <= LARGEST_CHANCE_OF_GAP:
            return float(min(limit, ordered[below]))
    return float(limit)


def _rms(values: np.ndarray) -> float:
    """Return the root mean square, scaling first so that squaring huge doubles cannot overflow."""
    largest = float(np.abs(values).max())
    return largest and largest * float(np.linalg.norm(values / largest)) / math.sqrt(values.size)
