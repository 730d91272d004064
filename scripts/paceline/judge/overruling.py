"""Judge cells again, once one of them has shown their reference to be wrong."""

from collections.abc import Iterable
from pathlib import Path

from paceline.diagnose.verify import checked_again
from paceline.judge.correctness import tolerance_of
from paceline.judge.records import CellRecords
from paceline.measure.input_sets import input_sets
from paceline.plan.builder import REFERENCE_DEVICE
from paceline.store.records import THEY_DISAGREE, VerifyFacts


def apply_corrections(cells: Iterable[CellRecords]) -> None:
    verified = [records for records in cells if records.verified.ok]
    claims = [(r, found) for r in verified if (found := r.checked.diagnosis) and found.overrules]
    accepted: dict[str, Path] = {}
    for claimant, found in claims:
        files = _corrections(claimant)
        sharing = [records for records in verified if files.keys() & _keys(records)]
        again = [checked_again(records.verified, accepted | files) for records in sharing]
        turned = [r for r, facts in zip(sharing, again, strict=True) if _turns_wrong(r, facts)]
        # Another runtime that gives the reference's answers is a reference as well.
        devices = (records.cell.device for records in turned)
        if other := next((d for d in devices if d.runtime != REFERENCE_DEVICE.runtime), None):
            cause = (
                f"{THEY_DISAGREE}: by one account, {found.cause}; but {other.runtime} gives the "
                "answers that this calls wrong"
            )
            claimant.checked.diagnosis = found.model_copy(
                update={"cause": cause, "overrules": False}
            )
            continue
        accepted |= files
        for records, facts in zip(sharing, again, strict=True):
            if records in turned or not facts.diagnosis:
                facts.diagnosis = found
            records.checked = facts


def _corrections(records: CellRecords) -> dict[str, Path]:
    folder = records.verified.folder
    files = {each.key: each.corrected_file(folder) for each in input_sets(records.verified)}
    return {key: file for key, file in files.items() if file.exists()}


def _keys(records: CellRecords) -> set[str]:
    return {each.key for each in input_sets(records.verified)}


def _turns_wrong(records: CellRecords, again: VerifyFacts) -> bool:
    before = records.verified.facts(VerifyFacts)
    tolerance = tolerance_of(records, before.built_in[0])
    return before.error <= tolerance and not again.error <= tolerance
