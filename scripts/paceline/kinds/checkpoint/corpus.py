"""The corpus stage: tokenised texts, and the PyTorch model's loss on them."""

from pathlib import Path

import numpy as np
import torch

from paceline.analysis.loss import totals_of_rows
from paceline.config.tasks import GENERATION
from paceline.kinds.checkpoint.tasks import Decoder, load_task
from paceline.kinds.checkpoint.tasks.text import SAMPLE_TEXT
from paceline.kinds.checkpoint.texts import Passage, read_passages
from paceline.plan.jobs import Corpus
from paceline.plugins.records import INPUTS
from paceline.plugins.requests import Source
from paceline.prepare.models.download import model_path
from paceline.prepare.models.user_files import unchanged
from paceline.store.artifacts import MASKS, TEXTS, Artifact
from paceline.store.records import LossFacts
from paceline.support.arrays import save_arrays
from paceline.support.errors import PacelineError


def corpus(artifact: Artifact[Corpus], folder: Path) -> LossFacts:
    spec, download = artifact.spec, artifact.need("download", Source)
    paragraphs = SAMPLE_TEXT.read_text(encoding="utf-8").split("\n\n")
    passages = [Passage("", " ".join(paragraph.split())) for paragraph in paragraphs]
    if spec.file:
        passages = read_passages(unchanged(spec.file))
    task = load_task(GENERATION, model_path(download), download.spec)
    assert isinstance(task, Decoder)
    if spec.file and task.tokenizer is None:
        raise PacelineError(f"the model has no tokenizer, so it cannot read {spec.file.path}")
    limit = min(spec.max_length, task.longest_sequence or spec.max_length)
    texts, masks, losses, cut = {}, {}, [], 0
    for index, passage in enumerate(passages):
        ids, scored = _tokenise(task, passage, index)
        cut += len(ids) > limit
        # The first token has nothing before it, so it has no loss.
        texts[str(index)], masks[str(index)] = ids[:limit], scored[1:limit]
        losses.append(_token_losses(task, ids[:limit]))
    totals = totals_of_rows(losses, list(masks.values()))
    if not totals.tokens:
        raise PacelineError(f"no token is left to score in the first {limit}: see `max_length`")
    save_arrays(folder / TEXTS, texts)
    save_arrays(folder / MASKS, masks)
    save_arrays(folder / INPUTS, task.inputs({"batch": 1, "sequence": 2}))
    was_cut = [f"{cut} of the loss's {len(passages)} texts were cut to {limit} tokens"]
    return LossFacts(totals=totals, warnings=was_cut if cut and spec.file else [])


def _tokenise(task: Decoder, passage: Passage, index: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the token ids, and a mask of those that are scored."""
    if task.tokenizer is None:
        everything = np.ones((1, len(passage.completion.split())), np.int64)
        return task.token_rows(everything, seed=index)[0], everything[0]
    # Tokenise the two parts separately, so that no token straddles the end of the prompt.
    prompt = task.tokenizer(passage.prompt)["input_ids"] if passage.prompt else []
    rest = task.tokenizer(passage.completion, add_special_tokens=not prompt)["input_ids"]
    return np.array(prompt + rest, np.int64), np.array([0] * len(prompt) + [1] * len(rest))


def _token_losses(task: Decoder, ids: np.ndarray) -> np.ndarray:
    tokens = torch.from_numpy(ids)
    with torch.no_grad():
        logits = task.model(tokens[None]).logits[0, :-1]
        return torch.nn.functional.cross_entropy(logits, tokens[1:], reduction="none").numpy()
