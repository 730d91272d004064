"""The corpus stage: tokenised texts, and the reference's loss on them."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import cast

import numpy as np

from paceline.analysis.loss import totals_of_rows
from paceline.kinds._texts import SAMPLE_TEXT
from paceline.measure.engine_reference import engine_of
from paceline.measure.quality import TOKENS_IN_TIMEOUT
from paceline.plan.jobs import Corpus, Job, Run
from paceline.plugins.records import INPUTS
from paceline.plugins.requests import Source
from paceline.prepare.models.download import model_path
from paceline.prepare.models.passages import Passage, read_passages
from paceline.prepare.models.user_files import unchanged
from paceline.store.artifacts import MASKS, TEXTS, Artifact
from paceline.store.records import LossFacts
from paceline.support.arrays import save_arrays
from paceline.support.errors import PacelineError

# It takes a text, and whether that starts a sequence.
Tokenise = Callable[[str, bool], list[int]]
Score = Callable[[list[int]], list[float] | None]


def corpus(artifact: Artifact[Corpus], folder: Path) -> LossFacts:
    spec = artifact.spec
    paragraphs = SAMPLE_TEXT.read_text(encoding="utf-8").split("\n\n")
    passages = [Passage("", " ".join(paragraph.split())) for paragraph in paragraphs]
    if spec.file:
        passages = read_passages(unchanged(spec.file))
    if spec.engine:
        save_arrays(folder / INPUTS, {})
        job = dataclasses.replace(cast("Job[Run]", artifact.job), spec=spec.engine)
        running = artifact.store.artifact(job)
        with engine_of(running, folder / INPUTS) as worker:
            worker.timeout_s *= 1 + spec.max_length // TOKENS_IN_TIMEOUT
            return _score(spec, passages, worker.tokenise, worker.token_losses, folder)
    from paceline.kinds.checkpoint.scoring import CheckpointScorer

    download = artifact.need("download", Source)
    model = CheckpointScorer(model_path(download), download.spec)
    if spec.file and not model.has_tokenizer:
        raise PacelineError(f"the model has no tokenizer, so it cannot read {spec.file.path}")
    save_arrays(folder / INPUTS, model.inputs)
    limit = min(spec.max_length, model.longest or spec.max_length)
    spec = dataclasses.replace(spec, max_length=limit)
    return _score(spec, passages, model.tokenise, model.token_losses, folder)


def _score(
    spec: Corpus, passages: list[Passage], tokenise: Tokenise, score: Score, folder: Path
) -> LossFacts:
    texts, masks, losses, cut, limit = {}, {}, [], 0, spec.max_length
    for index, passage in enumerate(passages):
        # The two parts are tokenised separately, so that no token straddles the prompt's end.
        prompt = tokenise(passage.prompt, True) if passage.prompt else []
        ids = prompt + tokenise(passage.completion, not prompt)
        cut += len(ids) > limit
        texts[str(index)] = np.array(ids[:limit], np.int64)
        # The first token has nothing before it, so it has no loss.
        masks[str(index)] = (np.arange(len(ids)) >= len(prompt)).astype(np.int64)[1:limit]
        losses.append(np.array(score(ids[:limit])))
    totals = totals_of_rows(losses, list(masks.values()))
    if not totals.tokens:
        raise PacelineError(f"no token is left to score in the first {limit}: see `max_length`")
    save_arrays(folder / TEXTS, texts)
    save_arrays(folder / MASKS, masks)
    was_cut = [f"{cut} of the loss's {len(passages)} texts were cut to {limit} tokens"]
    return LossFacts(totals=totals, warnings=was_cut if cut and spec.file else [])
