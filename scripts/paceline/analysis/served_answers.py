"""How far a server's answers are from the reference, when it names only its likeliest tokens."""

import math
from collections.abc import Mapping

import numpy as np

from paceline.analysis.distributions import LEAST_LOG_PROBABILITY, NEAR_TIE, pooled
from paceline.plugins.records import UNSAID
from paceline.store.records import Distributions

# Log probabilities come as 32-bit floats, so a sum of them is known only this well.
ROUNDING = 1e-6


def served_distributions(
    outputs: Mapping[str, np.ndarray], expected: Mapping[str, np.ndarray]
) -> Distributions | None:
    """A row holds logits, some log probabilities, or marks on the tokens that a text allows."""
    rows = (
        both
        for name in expected
        for both in zip(outputs[name][:, 0], expected[name][:, 0], strict=True)
    )
    return pooled(_of_position(*both) for both in rows)


def _of_position(found: np.ndarray, wanted: np.ndarray) -> Distributions | None:
    size = max(len(found), len(wanted))
    ours, theirs = _probabilities(found, size), _probabilities(wanted, size)
    if not (ours.any() and theirs.any()):
        return None
    is_text = bool in (found.dtype, wanted.dtype)
    if np.isnan(ours).any() or np.isnan(theirs).any():
        return Distributions(positions=1, kl_divergence=math.nan, same_top=0, near_top=0)
    chosen = theirs[ours == ours.max()].max() if is_text else theirs[ours.argmax()]
    return Distributions(
        positions=1,
        kl_divergence=0.0 if is_text else _least_divergence(ours, theirs),
        same_top=int(chosen == theirs.max()),
        near_top=int(chosen >= NEAR_TIE * theirs.max()),
        is_of_text=is_text,
    )


def _probabilities(row: np.ndarray, size: int) -> np.ndarray:
    """Give 0 for each token of which the row says nothing."""
    values = row.astype(np.float64)
    if row.dtype != bool:
        is_said = values != UNSAID
        with np.errstate(all="ignore"):
            if is_said.all():
                values -= np.logaddexp.reduce(values)
            values = np.where(is_said, np.exp(np.maximum(values, LEAST_LOG_PROBABILITY)), 0)
    return np.pad(values, (0, size - len(values)))


def _least_divergence(ours: np.ndarray, theirs: np.ndarray) -> float:
    """Give each token that the server leaves out its share of the rest, as the reference has it.

    None can be likelier than one that the server named, so a lost token still counts.
    """
    is_left_out, is_known = ours == 0, theirs > 0
    rest, their_rest = (max(1 - side[~is_left_out].sum(), ROUNDING) for side in (ours, theirs))
    guessed = np.minimum(theirs * rest / their_rest, ours[~is_left_out].min())
    sides = [side[is_known] for side in (theirs, np.where(is_left_out, guessed, ours))]
    wanted, found = (np.append(side, max(1 - side.sum(), 0) + ROUNDING) for side in sides)
    return max(0.0, float((wanted * np.log(wanted / found)).sum()))
