"""A checkpoint's tokens for a text, and PyTorch's loss on them."""

from pathlib import Path

import numpy as np
import torch

from paceline.config.tasks import GENERATION
from paceline.kinds.checkpoint.tasks import Decoder, load_task
from paceline.plugins.requests import Source


class CheckpointScorer:
    def __init__(self, model: Path, source: Source) -> None:
        task = load_task(GENERATION, model, source)
        assert isinstance(task, Decoder)
        self._task, self._texts = task, 0
        self.longest, self.has_tokenizer = task.longest_sequence, task.tokenizer is not None
        self.inputs = task.inputs({"batch": 1, "sequence": 2})

    def tokenise(self, text: str, is_start: bool) -> list[int]:
        if self._task.tokenizer is not None:
            return self._task.tokenizer(text, add_special_tokens=is_start)["input_ids"]
        self._texts += 1
        everything = np.ones((1, len(text.split())), np.int64)
        return self._task.token_rows(everything, seed=self._texts - 1)[0].tolist()

    def token_losses(self, ids: list[int]) -> list[float]:
        tokens = torch.tensor(ids)
        with torch.no_grad():
            logits = self._task.model(tokens[None]).logits[0, :-1]
            return torch.nn.functional.cross_entropy(logits, tokens[1:], reduction="none").tolist()
