"""The quality stage: a compiled decoder's loss on the corpus."""

from pathlib import Path

import numpy as np

from paceline.analysis.loss import totals_of_rows
from paceline.measure.stack import compiled_file, stack_of
from paceline.plan.jobs import Run
from paceline.plugins.records import INPUTS
from paceline.store.artifacts import MASKS, TEXTS, Artifact
from paceline.store.records import LossFacts, LossTotals
from paceline.support.arrays import load_arrays, save_arrays

LOSSES = "losses.npz"
TOKENS_IN_TIMEOUT = 64
UNSCORED = "the server cannot score a text, so its loss is not checked"


def quality(artifact: Artifact[Run], folder: Path) -> LossFacts:
    spec, compiled, corpus = (
        artifact.spec,
        artifact.need("compile", Run),
        artifact.need("corpus").folder,
    )
    masks, losses = load_arrays(corpus / MASKS), {}
    with stack_of(compiled).start(spec.timeout_s) as worker:
        worker.load(spec.device, compiled_file(compiled), str(corpus / INPUTS), None)
        for name, ids in load_arrays(corpus / TEXTS).items():
            # A server may need a request for each token.
            worker.timeout_s = spec.timeout_s * (1 + len(ids) // TOKENS_IN_TIMEOUT)
            if (found := worker.token_losses(ids.tolist())) is None:
                return LossFacts(totals=LossTotals(), warnings=[UNSCORED])
            losses[name] = np.array(found)
    save_arrays(folder / LOSSES, losses)
    return LossFacts(totals=totals_of_rows(list(losses.values()), list(masks.values())))
