"""The sets of inputs on which a cell's answers are checked."""

from dataclasses import dataclass
from pathlib import Path

from paceline.measure.references import at_each_shape, fed_inputs
from paceline.plan.jobs import BASELINE_EXPORT, Run
from paceline.plugins.records import EXPECTED, INPUTS
from paceline.prepare.models.further_inputs import IN_RANGE, allowance_of, folders_of_sets
from paceline.store.artifacts import Artifact
from paceline.store.records import ExportFacts


@dataclass(frozen=True)
class InputSet:
    # This is the cell's verify job, at one of its shapes.
    verified: Artifact[Run]
    # The set that is timed has no name.
    name: str
    inputs: Path
    # These are the reference's outputs, if it has any that can be relied on for these inputs.
    expected: Path | None
    # This folder has the inputs and outputs of the baseline's model, if that is another model.
    baseline: Path | None

    @property
    def allowance(self) -> float:
        folders = (self.expected and self.expected.parent, self.baseline)
        return max((allowance_of(folder) for folder in folders if folder), default=1.0)

    @property
    def key(self) -> str:
        """Cells that are checked against the same outputs have the same key."""
        return "-".join(filter(None, [self.verified.need("reference").job.digest, self.name]))

    def corrected_file(self, folder: Path) -> Path:
        """A verify job that finds its reference to be wrong stores the right outputs here."""
        return folder / f"corrected-{self.key}.npz"

    def outputs_file(self, folder: Path, suffix: str = "") -> Path:
        """A job keeps a cell's answers to this set here."""
        return folder / ".".join(filter(None, [f"outputs-{self.key}", suffix, "npz"]))


def input_sets(verified: Artifact[Run], folder: Path | None = None) -> list[InputSet]:
    """List the sets that the cell can be held to. `folder` is its own, while it is being made."""
    found, are_fine = [], _are_fp32(verified)
    for index, shape in enumerate(at_each_shape(verified)):
        truth = shape.need("reference")
        own = truth.folder if truth.ok else own_reference(folder or verified.folder, index)
        has_baseline = "baseline" in shape.job.needs and shape.need("baseline").ok
        baseline = shape.need("baseline").folder if has_baseline else None
        found.append(InputSet(shape, "", fed_inputs(shape), own / EXPECTED, baseline))
        theirs = folders_of_sets(baseline) if baseline else {}
        for name, path in folders_of_sets(own).items():
            ours, other = (
                place
                if place and (place / EXPECTED).exists() and (is_fine or name in IN_RANGE)
                else None
                for place, is_fine in zip((path, theirs.get(name)), are_fine, strict=True)
            )
            if ours or other:
                found.append(InputSet(shape, name, path / INPUTS, ours and ours / EXPECTED, other))
    return found


def own_reference(folder: Path, shape: int) -> Path:
    """A cell whose reference job has failed makes its own here."""
    return folder / f"reference-{shape}"


def _are_fp32(verified: Artifact[Run]) -> tuple[bool, bool]:
    """Say whether the cell's own graph is run in fp32, and whether the baseline's would be."""
    own = theirs = verified.need("compile").need("export")
    if BASELINE_EXPORT in verified.job.needs and verified.need(BASELINE_EXPORT).ok:
        theirs = verified.need(BASELINE_EXPORT)
    is_fine, is_theirs_fine = (
        export.ok
        and {verified.spec.device["precision"], export.facts(ExportFacts).precision} == {"fp32"}
        for export in (own, theirs)
    )
    return is_fine and is_theirs_fine, is_theirs_fine
