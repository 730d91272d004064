"""The texts that a GGUF file is fed. Only an engine can tokenise them, so the reference does."""

import numpy as np

from paceline.kinds._texts import SAMPLE_TEXT, from_line, lines_of, words_from
from paceline.plugins import Request
from paceline.plugins.records import (
    DEFAULT_NEW_TOKENS,
    INPUTS,
    NEXT_TOKENS,
    RESEEDED,
    RESEEDED_AGAIN,
    SETS,
    TEXT,
)
from paceline.prepare.models import user_files
from paceline.prepare.models.further_inputs import inputs_in
from paceline.support.arrays import save_arrays


def feed(request: Request) -> None:
    """Until the reference has run, the tokens are the baseline's, or else all -1."""
    spec, baselines = request.spec, inputs_in(request.baseline)
    lines = lines_of(user_files.read_text(user_files.unchanged(spec.file))) if spec.file else []
    text = SAMPLE_TEXT.read_text(encoding="utf-8")
    batch, sequence = spec.shape["batch"], spec.shape["sequence"]
    unknown = {
        "input_ids": np.full((batch, sequence), -1),
        "attention_mask": np.ones((batch, sequence), np.int64),
        NEXT_TOKENS: np.full((batch, spec.shape.get("new_tokens", DEFAULT_NEW_TOKENS)), -1),
    }
    for seed, name in enumerate(("", RESEEDED, RESEEDED_AGAIN)):
        random = np.random.default_rng(seed)
        arrays = {key: baselines.get(name, unknown)[key] for key in unknown}
        rows = range(seed * batch, (seed + 1) * batch)
        arrays[TEXT] = np.array(
            [
                from_line(lines, n, sequence) if lines else words_from(text, sequence, random)
                for n in rows
            ]
        )
        folder = request.folder / SETS / name if name else request.folder
        folder.mkdir(parents=True, exist_ok=True)
        save_arrays(folder / INPUTS, arrays)
