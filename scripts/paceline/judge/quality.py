"""A language model's loss against its reference, and the gate on it."""

import math

from paceline.analysis.loss import MODES, loss_in_mode
from paceline.judge.language import language_limits
from paceline.judge.records import CellRecords
from paceline.judge.result import CellResult, QualityRow
from paceline.store.records import LossFacts

LARGEST_EXPONENT = 700


def add_quality(result: CellResult, records: CellRecords) -> None:
    settings = records.quality
    if not records.losses or not all(artifact.ok for artifact in records.losses):
        return
    own, reference = (artifact.facts(LossFacts) for artifact in records.losses)
    summary, sides = result.summary, (own.totals, reference.totals)
    perplexities = [math.exp(min(loss_in_mode(t, "token-mean"), LARGEST_EXPONENT)) for t in sides]
    for mode in MODES:
        loss, expected = (loss_in_mode(totals, mode, settings.norm) for totals in sides)
        row = QualityRow(
            model=summary.model,
            branch=summary.branch,
            device=summary.device,
            mode=mode,
            loss=loss,
            reference_loss=expected,
            drift=loss / expected - 1 if expected else loss,
            perplexity=perplexities[0],
            reference_perplexity=perplexities[1],
            tokens=round(own.totals.tokens),
            sequences=own.totals.sequences,
        )
        result.quality.append(row)
    gate = result.quality[MODES.index(settings.mode)]
    summary.loss, summary.reference_loss = gate.loss, gate.reference_loss
    summary.warnings += reference.warnings
    tolerance = language_limits(records).loss_drift
    # The test is written this way round so that NaN fails.
    if summary.status in ("ok", "inaccurate") and not abs(gate.drift) <= tolerance:
        drift = (
            f"the {gate.mode} loss is {gate.loss:.5g} against PyTorch's {gate.reference_loss:.5g}: "
            f"{gate.drift:+.2%}, past the tolerance of {tolerance * 100:.3g}%"
        )
        summary.status, summary.reason = (
            "inaccurate",
            "; ".join(filter(None, [summary.reason, drift])),
        )
