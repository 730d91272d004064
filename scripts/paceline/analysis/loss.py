"""Aggregate per-token losses, so that batching, padding and packing cannot change the result."""

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from paceline.plugins.records import LOSS_MODES as MODES
from paceline.store.records import LossTotals


def aggregate_loss(
    loss: ArrayLike,
    mask: ArrayLike,
    mode: str,
    norm: float | None = None,
    segment_ids: ArrayLike | None = None,
) -> float:
    """Reduce per-token losses, one row per sequence, to a number. docs/reference.md has the modes.

    With `segment_ids`, a row packs several sequences, and segment 0 is padding.
    """
    if segment_ids is not None and norm is None and mode == "sequence-mean-token-scale":
        raise ValueError(f"`{mode}` needs `norm` for packed rows, whose width is no sequence's")
    return loss_in_mode(totals_of(loss, mask, segment_ids), mode, norm)


def totals_of(loss: ArrayLike, mask: ArrayLike, segment_ids: ArrayLike | None = None) -> LossTotals:
    losses, weights = (np.atleast_2d(np.asarray(a, np.float64)) for a in (loss, mask))
    segments = np.ones(losses.shape) if segment_ids is None else np.atleast_2d(segment_ids)
    if losses.ndim != 2 or not losses.shape == weights.shape == segments.shape:
        shapes = f"{losses.shape}, {weights.shape} and {segments.shape}"
        raise ValueError(f"loss, mask and segment_ids must be rows of one shape, not {shapes}")
    # Select the kept tokens, since multiplying by the mask would let a masked NaN through.
    kept = (weights != 0) & (segments != 0)
    _, segment = np.unique(segments[kept], return_inverse=True)
    _, sequence = np.unique(np.nonzero(kept)[0] * kept.size + segment, return_inverse=True)
    sums = np.bincount(sequence, losses[kept] * weights[kept])
    counts = np.bincount(sequence, weights[kept])
    return LossTotals(
        loss=sums.sum(),
        tokens=counts.sum(),
        sequence_means=(sums / counts).sum(),
        sequences=len(sums),
        rows=len(losses) if segment_ids is None else len(sums),
        width=losses.shape[1],
    )


def combined(a: LossTotals, b: LossTotals) -> LossTotals:
    sums = {name: value + getattr(b, name) for name, value in a}
    return LossTotals(**sums | {"width": max(a.width, b.width)})


def totals_of_rows(losses: Sequence[np.ndarray], masks: Sequence[np.ndarray]) -> LossTotals:
    """Add up the loss totals of rows that may differ in length."""
    return functools.reduce(combined, map(totals_of, losses, masks), LossTotals())


def loss_in_mode(totals: LossTotals, mode: str, norm: float | None = None) -> float:
    if mode not in MODES:
        raise ValueError(f"unknown loss mode `{mode}`; choose from: {', '.join(MODES)}")
    if norm is not None and not norm > 0:
        raise ValueError(f"`norm` must be positive, not {norm}")
    if not totals.sequences:
        return 0.0
    return {
        "token-mean": totals.loss / totals.tokens,
        "sequence-mean-token-mean": totals.sequence_means / totals.sequences,
        "seq-mean-token-sum": totals.loss / totals.sequences,
        "sequence-mean-token-scale": totals.loss / (norm or totals.width) / totals.sequences,
        "sequence-mean-token-sum-norm": totals.loss / (norm or totals.rows),
    }[mode]


def token_weights(mask: np.ndarray, mode: str, segment_ids: np.ndarray | None = None) -> np.ndarray:
    """Give what each token's loss counts for in the batch's, however the batch is then split."""
    weights, segments = np.zeros(mask.shape), mask if segment_ids is None else segment_ids
    for row, segment in ((r, s) for r in range(len(mask)) for s in set(segments[r][mask[r]])):
        own = np.zeros(mask.shape, bool)
        own[row] = mask[row] & (segments[row] == segment)
        # Every mode is linear, and treats the tokens of one sequence alike.
        weights[own] = loss_in_mode(totals_of(own, mask, segment_ids), mode) / own.sum()
    return weights
