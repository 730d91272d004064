"""Find where two models' weights differ in rows that no check reached."""

import dataclasses
from dataclasses import dataclass

import numpy as np

# Rounding moves some rows more than others, so an unreached row may move this many times as far.
SPREAD = 4
# Quantising MiniLM moves a row by up to 0.2 of its length, and scrambling moves it by about 1.
LARGEST_ROUNDING = 0.3
# Beyond that, an unreached row may move only this many times as far as the reached ones.
NARROW_SPREAD = 1.5
# Two weights that are further apart than this are not taken for the same one.
FURTHEST_ALIKE = 0.5
# The change that a checked part underwent is this quantile of its errors, which ignores outliers.
USUAL = 0.75
SAMPLED_ROWS = 64
CANDIDATES = 3
ROWS_NAMED = 3
# Fewer values than this would fit any scale and offset.
FEWEST_FITTED = 8
VALUES_AT_ONCE = 1 << 22
QUANTISERS = ("scale", "scales", "zero_point")


@dataclass(frozen=True, eq=False)
class Weight:
    """`values` is a matrix, and `reached` says which of its rows led to a checked output."""

    name: str
    values: np.ndarray
    reached: np.ndarray
    # The other side may lack it, or hold more or fewer rows of it, as with a precomputed table.
    is_optional: bool = False


def as_rows(values: np.ndarray) -> np.ndarray:
    """View a tensor as a matrix, whose rows lie along its first axis that is longer than 1."""
    return values.reshape(next((size for size in values.shape if size > 1), 1), -1)


def unchecked(baseline: list[Weight], branch: list[Weight], has_names: bool) -> dict[str, float]:
    """Name each unreached part that differs, with its relative error. The largest come first.

    Without `has_names`, as in a graph, a name may have passed from one weight to another.
    """
    old, new = ({w.name: w for w in _dequantised(side)} for side in (baseline, branch))
    by_name, rounding = has_names or old.keys() == new.keys(), _usual_error(old, new)
    found: dict[str, float] = {}
    for own, others in ((new, old), (old, new)):
        for weight in (weight for weight in own.values() if not weight.reached.all()):
            candidates = _counterparts(weight, others, by_name)
            options = (_differences(weight, other, rounding) for other in candidates)
            absent = {} if weight.is_optional else {weight.name: np.inf}
            found |= min(options, key=lambda parts: sum(parts.values()), default=absent)
    return dict(sorted(found.items(), key=lambda part: -part[1]))


def _dequantised(weights: list[Weight]) -> list[Weight]:
    """Undo what can be seen of a quantisation. A scale for the whole tensor is fitted later."""
    kept = {weight.name: weight for weight in weights}
    for table in (w for w in weights if _is_quantised(w.values) and not w.reached.all()):
        if not table.reached.any():
            for name in (name for name in kept if name.endswith(QUANTISERS)):
                kept[name] = dataclasses.replace(kept[name], is_optional=True)
            continue
        columns = [w for w in weights if w.values.shape[1] == 1 and w is not table]
        beside = [w for w in columns if np.array_equal(w.reached, table.reached)]
        scale = next((w for w in beside if w.values.dtype.kind == "f"), None)
        zero = next((w for w in beside if w.values.dtype == table.values.dtype), None)
        values = table.values.astype(np.float32)
        if zero:
            values -= zero.values
        elif table.values.dtype == np.uint8:
            # Left in, the zero point would make every row look long, and its error small.
            values -= np.median(values[table.reached])
        if scale:
            values *= scale.values
        kept[table.name] = dataclasses.replace(table, values=values)
        kept = {name: w for name, w in kept.items() if w not in (scale, zero)}
    return list(kept.values())


def _is_quantised(values: np.ndarray) -> bool:
    return values.dtype in (np.int8, np.uint8) and values.shape[1] > 1


def _usual_error(old: dict[str, Weight], new: dict[str, Weight]) -> float:
    """Say how far the reached weights moved as a whole, as they do in a cast."""
    errors, sizes = [], []
    for name, weight in new.items():
        if name in old and old[name].values.shape == weight.values.shape and weight.reached.any():
            rows = _sample(weight)
            errors.append(np.median(_errors(weight.values[rows], old[name].values[rows])))
            sizes.append(weight.reached.sum() * weight.values.shape[1])
    if not errors:
        return 0.0
    return float(np.quantile(errors, USUAL, weights=sizes, method="inverted_cdf"))


def _counterparts(weight: Weight, others: dict[str, Weight], by_name: bool) -> list[np.ndarray]:
    """List what the weight may be on the other side, which may have renamed or tied it."""
    (height, width), rows = weight.values.shape, _sample(weight)
    is_table, namesake = bool(weight.reached.any()), others.get(weight.name)
    if namesake and (by_name or weight.is_optional) and namesake.values.shape[1] == width:
        return [namesake.values]
    if weight.is_optional and not is_table:
        return []
    scored = []
    for values in (view for other in others.values() for view in (other.values, other.values.T)):
        has_rows = len(values) > rows[-1] if is_table else len(values) == height
        if values.shape[1] == width and has_rows:
            own, theirs = weight.values[rows], values[rows]
            fit = _fit(own, theirs, is_table)
            scored.append((float(np.median(_errors(own, theirs, *fit))), values))
    near = sorted((pair for pair in scored if pair[0] <= FURTHEST_ALIKE), key=lambda p: p[0])
    return [values for _, values in near[:CANDIDATES]]


def _differences(weight: Weight, other: np.ndarray, rounding: float) -> dict[str, float]:
    shared = min(len(weight.values), len(other))
    own, theirs, reached = weight.values[:shared], other[:shared], weight.reached[:shared]
    found = {}
    if not (weight.is_optional or weight.reached[shared:].all()):
        found[f"rows {shared} to {len(weight.values) - 1} of {weight.name}"] = np.inf
    if np.array_equal(own, theirs):
        return found
    rows = reached if reached.any() else slice(None)
    errors = _errors(own, theirs, *_fit(own[rows], theirs[rows], bool(reached.any())))
    if reached.any():
        rounding = float(np.quantile(errors[reached], USUAL, method="inverted_cdf"))
    allowed = min(SPREAD * rounding, LARGEST_ROUNDING)
    if reached.any() and rounding <= FURTHEST_ALIKE:
        allowed = max(allowed, NARROW_SPREAD * rounding)
    moved = np.flatnonzero(~reached & (errors > allowed))
    if moved.size and not reached.any():
        return found | {weight.name: float(errors.max())}
    worst = moved[np.argsort(-errors[moved], kind="stable")[:ROWS_NAMED]]
    return found | {f"row {row} of {weight.name}": float(errors[row]) for row in worst}


def _sample(weight: Weight) -> np.ndarray:
    """Choose rows from end to end, among the reached ones if there are any."""
    rows = np.flatnonzero(weight.reached if weight.reached.any() else ~weight.reached)
    return rows[:: -(-len(rows) // SAMPLED_ROWS)]


def _fit(own: np.ndarray, theirs: np.ndarray, is_reached: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the scale and offset that take their values to ours, if one is called for.

    Reached rows gave the right answers, so the model makes up for any such change to them.
    """
    unchanged = np.ones(1), np.zeros(1)
    is_requantised = _is_quantised(own) != _is_quantised(theirs)
    if not (is_reached or is_requantised) or own.size < FEWEST_FITTED:
        return unchanged
    # An unreached matrix is fitted whole, so each of its channels can have a scale of its own.
    axis = None if is_reached or len(own) < FEWEST_FITTED else 0
    ours, others = own.astype(np.float64), theirs.astype(np.float64)
    with np.errstate(all="ignore"):
        centred = others - others.mean(axis)
        scale = np.nan_to_num((centred * ours).mean(axis) / (centred**2).mean(axis))
        fitted = scale, ours.mean(axis) - scale * others.mean(axis)
    is_clear = SPREAD * np.median(_errors(own, theirs, *fitted)) < np.median(_errors(own, theirs))
    return fitted if is_clear else unchanged


def _errors(
    own: np.ndarray,
    theirs: np.ndarray,
    scale: np.ndarray | float = 1,
    offset: np.ndarray | float = 0,
) -> np.ndarray:
    """Give each row's error, relative to its length or, for a short row, to the usual length."""
    distances, lengths = [], []
    step = max(1, VALUES_AT_ONCE // own.shape[1])
    with np.errstate(all="ignore"):
        for rows in (slice(start, start + step) for start in range(0, len(own), step)):
            ours, others = own[rows].astype(np.float64), theirs[rows].astype(np.float64)
            others = others * scale + offset
            is_same = (ours == others) | (np.isnan(ours) & np.isnan(others))
            distances.append(np.linalg.norm(np.where(is_same, 0, ours - others), axis=1))
            finite = (np.nan_to_num(each, posinf=0, neginf=0) for each in (ours, others))
            lengths.append(np.maximum(*(np.linalg.norm(each, axis=1) for each in finite)))
        distance, length = np.concatenate(distances), np.concatenate(lengths)
        errors = np.where(distance == 0, 0, distance / np.maximum(length, np.median(length)))
    return np.where(np.isnan(errors), np.inf, errors)
