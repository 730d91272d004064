"""How far a language model's cell may lie from its reference."""

import math

from paceline.analysis.loss import loss_in_mode
from paceline.judge.records import CellRecords
from paceline.plugins.precisions import LANGUAGE_LIMITS, TOLERANCES, LanguageLimits
from paceline.store.records import LossFacts

# A precision's limits fit its worst honest model. So a branch is also held to its baseline's cell:
# to this many times its divergence and a little more, and to its loss and as much more as at fp32.
TIMES_THE_BASELINE, LEAST_DIVERGENCE = 3, 0.01


def language_limits(records: CellRecords) -> LanguageLimits:
    quality, limits = records.quality, LANGUAGE_LIMITS[_precision(records)]
    divergence = limits.kl_divergence
    drift = LANGUAGE_LIMITS[records.cell.device.precision].loss_drift
    baseline = None if records.cell.model.may_differ else records.baseline
    if baseline and baseline.verified.ok and records.verified.ok:
        if (theirs := baseline.checked.distributions) and _is_as_fine(records, baseline):
            near = TIMES_THE_BASELINE * theirs.kl_divergence + LEAST_DIVERGENCE
            divergence = min(divergence, near)
        if (theirs_drift := loss_drift(baseline)) is not None:
            drift = min(drift, abs(theirs_drift) + LANGUAGE_LIMITS["fp32"].loss_drift)
    return LanguageLimits(
        quality.kl_divergence or divergence,
        quality.token_agreement or limits.token_agreement,
        quality.tolerance or drift,
    )


def loss_drift(records: CellRecords) -> float | None:
    if not records.losses or not all(artifact.ok for artifact in records.losses):
        return None
    totals = (artifact.facts(LossFacts).totals for artifact in records.losses)
    loss, expected = (
        loss_in_mode(each, records.quality.mode, records.quality.norm) for each in totals
    )
    return loss / expected - 1 if expected else loss


def _is_as_fine(records: CellRecords, baseline: CellRecords) -> bool:
    """A quantised graph that is compared with an fp32 one is meant to diverge more than that."""
    return records.checked.built_in[0] == baseline.checked.built_in[0]


def _precision(records: CellRecords) -> str:
    """A tolerance that the config loosens stands for the coarsest precision that has as much."""
    cell, built_in = (
        records.cell,
        records.checked.built_in if records.verified.ok else ("fp32",) * 2,
    )
    precision = max(
        cell.device.precision,
        built_in[0 if cell.model.may_differ else 1],
        key=list(TOLERANCES).index,
    )
    if (given := cell.given_tolerance) and given > TOLERANCES[precision]:
        rounded_up = min((t for t in TOLERANCES.values() if t >= given), default=math.inf)
        return [name for name, tolerance in TOLERANCES.items() if tolerance <= rounded_up][-1]
    return precision
