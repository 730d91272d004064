"""Whether a cell's answers are right: its errors, against a tolerance that it cannot loosen."""

import numpy as np

from paceline.analysis.distributions import fault_in
from paceline.judge.language import language_limits
from paceline.judge.records import CellRecords
from paceline.judge.result import SummaryRow
from paceline.measure.tolerance import held_error, tolerance_for
from paceline.plugins.precisions import TOLERANCES, is_coarser
from paceline.store.records import RANDOM_OPERATORS, Agreement, LateAnswers

WEAKER = (
    "the server gives no probabilities, so only its greedy text was checked, which is weaker: "
    "damage that changes no top token passes"
)


def tolerance_of(records: CellRecords, own_precision: str) -> float:
    """Derive the tolerance from the config and the precision built into the baseline's graph."""
    cell = records.cell
    if cell.model.may_differ or cell.evaluation:
        built_in = own_precision
    else:
        built_in = records.baseline_export.precision if records.baseline_export else "fp32"
    return tolerance_for(cell.given_tolerance, cell.device.precision, built_in)


def judge(row: SummaryRow, records: CellRecords) -> None:
    cell, verified, baseline = records.cell, records.checked, records.checked.baseline
    row.rel_error = verified.rel_error
    if baseline or cell.has_baselines_model:
        row.baseline_error = (baseline or verified).rel_error
    must_agree = baseline if baseline and not cell.model.may_differ else None
    # A ready graph has only the baseline's graph and its own unoptimised run: take the worse.
    if must_agree and cell.kind.is_ready and not must_agree.rel_error <= verified.rel_error:
        row.rel_error = must_agree.rel_error
    compared = [
        each.distributions for each in (verified, must_agree) if each and each.distributions
    ]
    if any(each.is_of_text for each in compared):
        row.warnings.append(WEAKER)
    elif compared:
        row.kl_divergence = float(np.max([each.kl_divergence for each in compared]))
    if cell.device.plugin.serves:
        row.rel_error = row.baseline_error = None
    if reason := _fault(verified, row, records):
        row.status, row.reason = "inaccurate", reason + _hint(row, records)
    if must_agree and (against := _fault(must_agree, row, records, "baseline_error")):
        why = " (it was fed other tokens or ids)" if must_agree.had_other_inputs else ""
        hint = (
            _hint(row, records, against_baseline=True)
            or "; if the change is meant, set `may_differ: true`"
        )
        row.status = "inaccurate"
        row.reason = f"against the baseline's model{why}, {against}{hint}"
    _add_fault(row, _overwriting(verified.overwritten))
    found = verified.diagnosis
    if found and row.status == "inaccurate":
        row.first_wrong_node, row.first_wrong_operator = found.node, found.operator
        row.cause = found.cause
    elif found and found.overrules:
        row.warnings.append(f"it was checked against a corrected reference: {found.cause}")
    if verified.thin:
        row.warnings.append(
            f"these inputs show almost nothing of output `{verified.thin[0]}`, which is empty or "
            "constant: give the model an `input_file` that exercises it"
        )


def judge_late_answers(row: SummaryRow, records: CellRecords) -> None:
    """Every heat that a cell took part in has checked it again."""
    for late in records.late_answers if row.status == "ok" else []:
        fault = _overwriting(late.overwritten) or _fault(late, row, records)
        if fault and row.status == "ok":
            row.rel_error = None if row.rel_error is None else max(late.rel_error, row.rel_error)
            _add_fault(row, f"it was right at first, but after {late.calls:,} calls {fault}")


def _add_fault(row: SummaryRow, reason: str) -> None:
    if reason:
        row.status, row.reason = "inaccurate", "; ".join(filter(None, [reason, row.reason]))


def _overwriting(names: list[str]) -> str:
    return f"it overwrote its caller's input `{names[0]}`" if names else ""


def _fault(
    found: Agreement, row: SummaryRow, records: CellRecords, column: str = "rel_error"
) -> str:
    assert row.tolerance
    faults, where = [], f"on the {found.worst_set} inputs, " if found.worst_set else ""
    if found.distributions:
        limits = language_limits(records)
        faults.append(fault_in(found.distributions, limits.kl_divergence, limits.token_agreement))
    is_held = bool(records.cell.given_tolerance) or isinstance(found, LateAnswers)
    # The tests are written this way round so that NaN fails.
    if not held_error(found, is_held) <= row.tolerance and (
        is_held or found.mismatch or not _is_judged_by_task(row, records)
    ):
        size = f"has {column} {found.rel_error:.2g}, past the tolerance of {row.tolerance:g}"
        how = found.outliers if found.rel_error <= row.tolerance else size
        faults.append(where + (found.mismatch or f"output `{found.worst_output}` {how}"))
    return "; ".join(filter(None, faults[::-1] if found.mismatch else faults))


def _is_judged_by_task(row: SummaryRow, records: CellRecords) -> bool:
    """A lower precision is meant to round, and labelled records say whether that matters."""
    return bool(records.cell.evaluation) and row.precision != "fp32"


def _hint(row: SummaryRow, records: CellRecords, against_baseline: bool = False) -> str:
    exported, device = records.export, records.cell.device
    is_unseeded = any(each and each.is_unseeded for each in (exported, records.baseline_export))
    if device.takes_callables:
        is_unsteady = is_unseeded or not against_baseline
        return (
            "; its answers vary from call to call or process to process, so seed it" * is_unsteady
        )
    if is_unseeded and against_baseline:
        return "; the factory's weights are random and unseeded, so call torch.manual_seed in it"
    if random := [name for name in exported.operators if name.startswith(RANDOM_OPERATORS)]:
        return (
            f"; the graph draws random numbers ({', '.join(random)}), so give those nodes a "
            "`seed`, or make the noise an input"
        )
    assert row.tolerance
    is_given = records.cell.model.tolerance or device.tolerance
    is_loose = not is_given and TOLERANCES[exported.precision] > row.tolerance
    if device.plugin.serves and not is_given and (theirs := records.baseline_export):
        is_loose = is_coarser(exported.precision, theirs.precision)
    if is_loose and is_coarser(exported.precision, device.precision):
        noun = "file" if device.plugin.serves else "graph"
        return (
            f"; the {noun} has {exported.precision} built in, which the baseline's has not: if "
            "that is meant, set the device's `tolerance`, or `may_differ: true`"
        )
    return ""
