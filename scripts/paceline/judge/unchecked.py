"""The weights and outputs in which a branch may differ, and which no check reaches."""

from paceline.judge.records import CellRecords
from paceline.store.records import WeightFacts

MOST_NAMED = 8


def unchecked_weights(records: CellRecords, tolerance: float) -> list[str]:
    if records.cell.model.may_differ:
        return _drawn_at_random(records)[:MOST_NAMED]
    if not records.cell.weights:
        return []
    compared = records.project.store.artifact(records.cell.weights)
    if failure := compared.outcome.failure:
        return [f"any of its weights, as they could not be compared ({failure.log})"]
    errors = compared.facts(WeightFacts).unchecked
    return [name for name, error in errors.items() if error > tolerance][:MOST_NAMED]


def _drawn_at_random(records: CellRecords) -> list[str]:
    """`may_differ` allows other weights. It does not allow random ones in place of lost ones."""
    if not records.baseline:
        return []
    lacking = records.baseline.export.missing if records.baseline.exported.ok else []
    lost = (name for name in records.export.missing if name not in lacking)
    return [f"{name}, which the branch's checkpoint lacks" for name in lost]


def unseen_outputs(records: CellRecords) -> list[str]:
    """Inputs that the user brings are their choice, whatever those show."""
    cell = records.cell
    could_differ = cell.baseline and cell.baseline.verify is not cell.verify
    is_made_up = cell.kind.is_ready and not (cell.model.input_file or cell.model.may_differ)
    names = records.checked.unseen if could_differ and is_made_up else []
    found = [f"output `{name}`, which made-up inputs leave empty or constant" for name in names]
    baseline = None if cell.model.may_differ else records.baseline
    if (
        records.checked.is_random
        and baseline
        and baseline.verified.ok
        and not baseline.checked.is_random
    ):
        found.append("all but its first call, as the branch's graph draws random numbers")
    return found
