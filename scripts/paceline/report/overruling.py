"""Judge cells again, once one of them has shown their reference to be wrong."""

from collections.abc import Iterable
from pathlib import Path

from paceline.measure.references import at_each_shape, corrected_file
from paceline.measure.verify import checked_again
from paceline.plan.builder import REFERENCE_DEVICE
from paceline.report.correctness import tolerance_of
from paceline.report.records import CellRecords
from paceline.store.records import Diagnosis, VerifyFacts


def apply_corrections(cells: Iterable[CellRecords]) -> None:
    verified = [records for records in cells if records.verified.ok]
    claims = [(r, found) for r in verified if (found := r.checked.diagnosis) and found.overrules]
    for claimant, found in claims:
        files = _corrections(claimant)
        sharing = [records for records in verified if files.keys() & _references(records)]
        again = [checked_again(records.verified, files) for records in sharing]
        turned = [r for r, facts in zip(sharing, again, strict=True) if _turns_wrong(r, facts)]
        # Another runtime that gives the reference's answers is a reference as well.
        devices = (records.cell.device for records in turned)
        if other := next((d for d in devices if d.runtime != REFERENCE_DEVICE.runtime), None):
            cause = (
                f"the references disagree with each other: by one, {found.cause}; but "
                f"{other.runtime} gives the answers that this calls wrong"
            )
            claimant.checked.diagnosis = Diagnosis(**vars(found) | {"cause": cause})
            continue
        for records, facts in zip(sharing, again, strict=True):
            if records in turned or not facts.diagnosis:
                facts.diagnosis = found
            records.checked = facts


def _corrections(records: CellRecords) -> dict[str, Path]:
    references = (shape.need("reference") for shape in at_each_shape(records.verified))
    files = {each.job.digest: corrected_file(records.verified.folder, each) for each in references}
    return {name: file for name, file in files.items() if file.exists()}


def _references(records: CellRecords) -> set[str]:
    needs = records.verified.job.needs
    return {job.digest for role, job in needs.items() if role.startswith("reference")}


def _turns_wrong(records: CellRecords, again: VerifyFacts) -> bool:
    before = records.verified.facts(VerifyFacts)
    tolerance = tolerance_of(records, before.built_in[0])
    return before.rel_error <= tolerance and not again.rel_error <= tolerance
