"""The sets of inputs on which a cell's answers are checked."""

from dataclasses import dataclass
from pathlib import Path

from paceline.measure.references import at_each_shape, fed_inputs
from paceline.plan.jobs import Run
from paceline.store.artifacts import EXPECTED, Artifact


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
    def key(self) -> str:
        """Cells that are checked against the same outputs have the same key."""
        return "-".join(filter(None, [self.verified.need("reference").job.digest, self.name]))

    def corrected_file(self, folder: Path) -> Path:
        """A verify job that finds its reference to be wrong stores the right outputs here."""
        return folder / f"corrected-{self.key}.npz"


def input_sets(verified: Artifact[Run]) -> list[InputSet]:
    found = []
    for shape in at_each_shape(verified):
        truth = shape.need("reference")
        has_baseline = "baseline" in shape.job.needs and shape.need("baseline").ok
        baseline = shape.need("baseline").folder if has_baseline else None
        expected = truth.folder / EXPECTED if truth.ok else None
        found.append(InputSet(shape, "", fed_inputs(shape), expected, baseline))
    return found
