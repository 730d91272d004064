"""The weights in which a branch differs from the baseline, and which no check reaches."""

import dataclasses

from paceline.report.records import CellRecords
from paceline.store.records import ExportFacts, WeightFacts

MOST_NAMED = 8


def unchecked_weights(records: CellRecords, tolerance: float) -> list[str]:
    if records.cell.model.may_differ:
        return _drawn_at_random(records)[:MOST_NAMED]
    if not records.cell.weights:
        return []
    compared = records.store.artifact(records.cell.weights)
    if failure := compared.outcome.failure:
        return [f"any of its weights, as they could not be compared ({failure.log})"]
    errors = compared.facts(WeightFacts).unchecked
    return [name for name, error in errors.items() if error > tolerance][:MOST_NAMED]


def _drawn_at_random(records: CellRecords) -> list[str]:
    """`may_differ` allows other weights. It does not allow random ones in place of lost ones."""
    if not records.cell.baseline:
        return []
    own, theirs = (
        records.exported,
        dataclasses.replace(records, cell=records.cell.baseline).exported,
    )
    lacking = theirs.facts(ExportFacts).missing if theirs.ok else []
    lost = (name for name in own.facts(ExportFacts).missing if name not in lacking)
    return [f"{name}, which the branch's checkpoint lacks" for name in lost]
