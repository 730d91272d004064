"""The files that a job's rule names: its outcome, and a link to its product.

Snakemake deletes a job's outputs before it runs the job, which in a shared cache would take files
from under another project. So the product stays in the cache, and only the link is this project's.
"""

import os
import shutil
from pathlib import Path
from typing import NamedTuple

from paceline.plan.jobs import Job
from paceline.plan.stages import STAGES
from paceline.plugins.records import ONNX
from paceline.plugins.requests import Export
from paceline.support.paths import RESULTS

FOLDER = RESULTS / "jobs"


class RuleOutputs(NamedTuple):
    rule: str
    outcome: str
    # It is empty if the outcome is all that the job gives.
    product: str
    part: str

    @property
    def files(self) -> list[str]:
        return [self.outcome, *filter(None, [self.product])]

    def link_to(self, folder: Path | None) -> None:
        """With no product, it is left empty: Snakemake would hold back the jobs that follow."""
        if not self.product:
            return
        shutil.rmtree((link := Path(self.product)).parent, ignore_errors=True)
        link.parent.mkdir(parents=True)
        if folder and (target := folder / self.part).exists():
            # A link within the project still holds once that has been moved.
            inside = os.path.relpath(target.resolve(), link.parent.resolve())
            link.symlink_to(inside if target.is_relative_to(RESULTS) else target.absolute())
        elif link.suffix:
            link.touch()
        else:
            link.mkdir()


def outputs_of(job: Job[object]) -> RuleOutputs:
    rule, output, part = job.stage, STAGES[job.stage].output, STAGES[job.stage].part
    if isinstance(job.spec, Export) and job.spec.format != ONNX:
        rule, output, part = "export_other", "model", ""
    place = f"{FOLDER}/{rule}/{job.name}"
    return RuleOutputs(rule, f"{place}.json", output and f"{place}/{output}", part)
