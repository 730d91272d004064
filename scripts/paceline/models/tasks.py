"""Load a transformers model for a task, and make real inputs for it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from paceline.errors import PacelineError
from paceline.models.padding import padded_mask
from paceline.models.sources import TOKENIZER_FILES, matching

SEED = 0
SAMPLE_TEXT = Path(__file__).with_name("sample_text.txt")
TEXT_INPUTS = ("input_ids", "attention_mask", "token_type_ids")


class Positional(torch.nn.Module):
    """A model with the flat inputs and outputs that exporters need."""

    def __init__(self, model: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model = model
        self.names = names

    def named_outputs(self, *inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        outputs = self.model(**dict(zip(self.names, inputs, strict=True)), return_dict=True)
        return {name: value for name, value in outputs.items() if isinstance(value, torch.Tensor)}

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.named_outputs(*inputs).values())


@dataclass
class TextEncoder:
    module: Positional
    config: Any
    tokenizer: Any | None
    warnings: list[str]

    @property
    def longest_sequence(self) -> int | None:
        limit = getattr(self.config, "max_position_embeddings", None)
        table = getattr(getattr(self.module.model, "embeddings", None), "position_embeddings", None)
        # RoBERTa and its kin count positions from just past the padding index.
        padding = getattr(table, "padding_idx", None)
        return limit - padding - 1 if limit and padding is not None else limit

    def inputs(self, shape: dict[str, int]) -> dict[str, np.ndarray]:
        batch, sequence = shape["batch"], shape["sequence"]
        if self.longest_sequence and sequence > self.longest_sequence:
            raise PacelineError(
                f"sequence {sequence} is past the model's limit of {self.longest_sequence} tokens"
            )
        mask = padded_mask(batch, sequence)
        ids = np.full_like(mask, getattr(self.config, "pad_token_id", None) or 0)
        random = np.random.default_rng(SEED)
        for row, length in enumerate(mask.sum(axis=1)):
            ids[row, :length] = self._tokens(int(length), random)
        made = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        if "attention_mask" not in self.module.names:
            # With no mask to hide it, padding would be read as text.
            ids[:] = [self._tokens(sequence, random) for _ in range(batch)]
        return {name: made[name] for name in self.module.names}

    def run(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        with torch.no_grad():
            outputs = self.module.named_outputs(*map(torch.from_numpy, inputs.values()))
        return {name: value.numpy() for name, value in outputs.items()}

    def _tokens(self, length: int, random: np.random.Generator) -> list[int]:
        if self.tokenizer is None:
            return list(random.integers(self.config.vocab_size, size=length))
        words = SAMPLE_TEXT.read_text(encoding="utf-8").split()
        start = random.integers(len(words))
        text = " ".join(words[(start + index) % len(words)] for index in range(length))
        return list(self.tokenizer(text, truncation=True, max_length=length)["input_ids"][:length])


def load_task(
    folder: Path, names: tuple[str, ...] | None, attention: str, trust_remote_code: bool
) -> TextEncoder:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    local: dict[str, Any] = {"trust_remote_code": trust_remote_code, "local_files_only": True}
    config = transformers.AutoConfig.from_pretrained(folder, **local)
    # Weights that the checkpoint lacks are drawn at random: export and reference must agree.
    torch.manual_seed(SEED)
    model, loading = transformers.AutoModel.from_pretrained(
        folder, attn_implementation=attention, output_loading_info=True, **local
    )
    if model.main_input_name != "input_ids" or config.is_encoder_decoder:
        raise PacelineError(f"a `{config.model_type}` model is not a text encoder")
    model.config.use_cache = False
    warnings = []
    if missing := sorted(key for key in loading["missing_keys"] if not key.startswith("pooler.")):
        warnings.append(f"{len(missing)} weights are not in the checkpoint, such as {missing[0]}")
    tokenizer = None
    if matching(os.listdir(folder), TOKENIZER_FILES):
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **local)
    else:
        warnings.append("the model has no tokenizer, so its inputs are seeded random tokens")
    module = Positional(model.float(), _input_names(config, names)).eval()
    return TextEncoder(module, config, tokenizer, warnings)


def _input_names(config: Any, asked: tuple[str, ...] | None) -> list[str]:
    offered = TEXT_INPUTS if getattr(config, "type_vocab_size", 0) > 1 else TEXT_INPUTS[:2]
    if asked and (set(asked) - set(offered) or "input_ids" not in asked):
        raise PacelineError(f"`inputs` needs input_ids, and may name only: {', '.join(offered)}")
    return [name for name in offered if not asked or name in asked]
