"""How far a language model's cell may lie from its reference, and the gate on its loss."""

import math

from paceline.analysis.loss import MODES, loss_in_mode
from paceline.judge.records import CellRecords
from paceline.judge.result import QualityRow, SummaryRow
from paceline.plugins.precisions import LANGUAGE_LIMITS, QUANTISED, TOLERANCES, LanguageLimits
from paceline.store.records import LossFacts

# A precision's limits fit its worst honest model. So a branch is also held to its baseline's cell:
# to this many times its divergence and a little more, and to its loss and as much more as at fp32.
TIMES_THE_BASELINE, LEAST_DIVERGENCE = 3, 0.01
LARGEST_EXPONENT = 700
LOOSENED = ("fp32", "bf16", "int4")
OF_LOSS = {"data", "mode", "tolerance"}


def language_limits(records: CellRecords) -> LanguageLimits:
    quality, limits = records.quality, LANGUAGE_LIMITS[_precision(records)]
    divergence = limits.kl_divergence
    device = records.cell.device
    drift = (limits if device.plugin.serves else LANGUAGE_LIMITS[device.precision]).loss_drift
    baseline = None if records.cell.model.may_differ else records.baseline
    if baseline and baseline.verified.ok and records.verified.ok:
        if (theirs := baseline.checked.distributions) and _is_as_fine(records, baseline):
            near = TIMES_THE_BASELINE * theirs.kl_divergence + LEAST_DIVERGENCE
            divergence = min(divergence, near)
        is_alike = not device.plugin.serves or _is_as_fine(records, baseline)
        if is_alike and (row := _losses(baseline).get(quality.mode)):
            drift = min(drift, abs(row.drift) + LANGUAGE_LIMITS["fp32"].loss_drift)
    return LanguageLimits(
        quality.kl_divergence or divergence,
        quality.token_agreement or limits.token_agreement,
        quality.tolerance or drift,
    )


def judge_loss(summary: SummaryRow, records: CellRecords) -> list[QualityRow]:
    """Hold the loss in the config's mode to its limit, and return a row for every mode."""
    if not (rows := _losses(records)):
        _note_unscored(summary, records)
        return []
    gate, tolerance = rows[records.quality.mode], language_limits(records).loss_drift
    summary.loss, summary.reference_loss = gate.loss, gate.reference_loss
    summary.warnings += records.losses[1].facts(LossFacts).warnings
    # The test is written this way round so that NaN fails.
    if summary.status in ("ok", "inaccurate") and not abs(gate.drift) <= tolerance:
        truth = records.cell.kind.answered_by
        drift = (
            f"the {gate.mode} loss is {gate.loss:.5g} against {truth}'s {gate.reference_loss:.5g}: "
            f"{gate.drift:+.2%}, past the tolerance of {tolerance * 100:.3g}%"
        )
        summary.status = "inaccurate"
        summary.reason = "; ".join(filter(None, [summary.reason, drift]))
    return list(rows.values())


def _note_unscored(summary: SummaryRow, records: CellRecords) -> None:
    """A gate that the config asks for cannot pass unchecked."""
    if records.losses and records.losses[0].ok:
        warnings = records.losses[0].facts(LossFacts).warnings
        summary.warnings += warnings
        if warnings and summary.status == "ok" and records.quality.model_fields_set & OF_LOSS:
            summary.status, summary.reason = "failed", f"quality: {warnings[0]}"


def _losses(records: CellRecords) -> dict[str, QualityRow]:
    if not records.losses or not all(artifact.ok for artifact in records.losses):
        return {}
    sides, rows = [artifact.facts(LossFacts).totals for artifact in records.losses], {}
    if not sides[0].tokens:
        return {}
    perplexities = [math.exp(min(loss_in_mode(t, "token-mean"), LARGEST_EXPONENT)) for t in sides]
    labels = {key: label for key, label in records.cell.labels.items() if key != "shape"}
    for mode in MODES:
        loss, expected = (loss_in_mode(totals, mode, records.quality.norm) for totals in sides)
        rows[mode] = QualityRow(
            **labels,
            mode=mode,
            loss=loss,
            reference_loss=expected,
            drift=loss / expected - 1 if expected else loss,
            perplexity=perplexities[0],
            reference_perplexity=perplexities[1],
            tokens=round(sides[0].tokens),
            sequences=sides[0].sequences,
        )
    return rows


def _is_as_fine(records: CellRecords, baseline: CellRecords) -> bool:
    """A quantised graph that is compared with an fp32 one is meant to diverge more than that."""
    return records.checked.built_in[0] == baseline.checked.built_in[0]


def _precision(records: CellRecords) -> str:
    """A tolerance that the config loosens stands for the coarsest precision that has as much."""
    cell = records.cell
    built_in = records.checked.built_in if records.verified.ok else ("fp32",) * 2
    precision = max(
        cell.device.precision,
        built_in[0 if cell.model.may_differ else 1],
        key=list(TOLERANCES).index,
    )
    # A server has no error norm, and all its quantised types have the same tolerance.
    least = 0.0 if cell.device.plugin.serves and precision in QUANTISED else TOLERANCES[precision]
    if (given := cell.given_tolerance) and given > least:
        rounded_up = min((t for t in TOLERANCES.values() if t >= given), default=math.inf)
        loosened = [name for name in LOOSENED if TOLERANCES[name] <= rounded_up][-1]
        return max(precision, loosened, key=list(TOLERANCES).index)
    return precision
