"""The quality stage: a compiled decoder's loss on the corpus."""

from pathlib import Path

from paceline.analysis.loss import totals_of_rows
from paceline.measure.stack import compiled_file, stack_of
from paceline.plan.jobs import Run
from paceline.plugins.records import INPUTS
from paceline.store.artifacts import MASKS, TEXTS, Artifact
from paceline.store.records import LossFacts
from paceline.support.arrays import load_arrays

LOSSES = "losses.npz"


def quality(artifact: Artifact[Run], folder: Path) -> LossFacts:
    spec, compiled, corpus = (
        artifact.spec,
        artifact.need("compile", Run),
        artifact.need("corpus").folder,
    )
    masks = load_arrays(corpus / MASKS)
    with stack_of(compiled).start(spec.timeout_s) as worker:
        worker.load(spec.device, compiled_file(compiled), str(corpus / INPUTS), None)
        worker.timeout_s *= len(masks)
        worker.save_losses(str(corpus / TEXTS), str(folder / LOSSES))
    losses = load_arrays(folder / LOSSES)
    return LossFacts(totals=totals_of_rows(list(losses.values()), list(masks.values())))
