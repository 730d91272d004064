"""How far a language model's next-token distributions are from the reference's.

An error norm says little of logits: their common offset changes no probability, and can dwarf them.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from paceline.analysis.accuracy import tensors_in
from paceline.store.records import Distributions

LOGITS = "logits"
# In a graph that is timed as one inference, logits over this many classes are a vocabulary's.
LEAST_VOCABULARY = 1000
# The top two tokens are a near tie if the second has this share of the first's probability.
NEAR_TIE = 0.9
# Tokens that the reference all but rules out, or masks, must not make the divergence infinite.
LEAST_LOG_PROBABILITY = -50.0
ROWS_AT_ONCE = 32
# The mean of a few positions scatters, so its limit grows by this over their number.
FEW_POSITIONS = 8
# So seldom does a model that just meets its share of top tokens fail by bad luck.
CHANCE_OF_BAD_LUCK = 1e-3


def distributions(
    outputs: Mapping[str, Any], expected: Mapping[str, Any], mask: np.ndarray | None, decodes: bool
) -> Distributions | None:
    """Compare every output that holds a vocabulary's logits, if there is one."""
    parts = []
    for name in (name for name in expected if name.startswith(LOGITS) and name in outputs):
        if not all(isinstance(side[name], np.ndarray) for side in (outputs, expected)):
            continue
        [found], [wanted] = tensors_in(outputs[name]), tensors_in(expected[name])
        if wanted.ndim != 3 or found.shape != wanted.shape or wanted.dtype.kind != "f":
            continue
        if decodes or wanted.shape[-1] >= LEAST_VOCABULARY:
            has_mask = mask is not None and mask.shape == wanted.shape[:2]
            kept = np.asarray(mask) != 0 if has_mask else np.ones(wanted.shape[:2], bool)
            # A position that the reference masks whole has no distribution.
            kept = kept & np.isfinite(wanted.max(axis=-1, initial=-np.inf))
            found, wanted = found[kept], wanted[kept]
            starts = range(0, len(wanted), ROWS_AT_ONCE)
            parts += [_of_rows(*(v[i : i + ROWS_AT_ONCE] for v in (found, wanted))) for i in starts]
    return pooled(parts)


def pooled(parts: Iterable[Distributions | None]) -> Distributions | None:
    if not (known := [part for part in parts if part]):
        return None
    positions = sum(part.positions for part in known)
    return Distributions(
        positions=positions,
        kl_divergence=sum(part.kl_divergence * part.positions for part in known) / positions,
        same_top=sum(part.same_top for part in known),
        near_top=sum(part.near_top for part in known),
        is_of_text=any(part.is_of_text for part in known),
    )


def fault_in(found: Distributions, most_divergence: float, least_agreement: float) -> str:
    """Say why these are not the reference's distributions, or nothing if they are close enough."""
    count, limit = found.positions, most_divergence * (1 + FEW_POSITIONS / found.positions)
    # The test is written this way round so that NaN fails.
    if not found.kl_divergence <= limit:
        return (
            f"its KL divergence is {found.kl_divergence:.3g} nats a token, past the limit of "
            f"{limit:.3g} for {count} positions"
        )
    if found.near_top < least_agreement * count:
        from scipy.special import bdtr

        if bdtr(found.near_top, count, least_agreement) < CHANCE_OF_BAD_LUCK:
            return (
                f"it has the same top token at only {found.near_top} of {count} positions, "
                f"where it must at {least_agreement:.0%}"
            )
    return ""


def _of_rows(found: np.ndarray, wanted: np.ndarray) -> Distributions:
    with np.errstate(all="ignore"):
        ours, theirs = _log_probabilities(found), _log_probabilities(wanted)
    chosen = np.take_along_axis(theirs, ours.argmax(axis=1)[:, None], axis=1)[:, 0]
    divergence = float((np.exp(theirs) * (theirs - ours)).sum(axis=1).mean())
    return Distributions(
        positions=len(wanted),
        kl_divergence=max(divergence, 0.0),
        same_top=int((ours.argmax(axis=1) == theirs.argmax(axis=1)).sum()),
        near_top=int((chosen >= theirs.max(axis=1) + math.log(NEAR_TIE)).sum()),
    )


def _log_probabilities(logits: np.ndarray) -> np.ndarray:
    shifted = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return np.maximum(shifted, LEAST_LOG_PROBABILITY)
