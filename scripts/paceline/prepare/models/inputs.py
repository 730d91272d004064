"""The inputs stage: what every branch is fed and, unless it is a ready graph, its right answers."""

from pathlib import Path

from paceline.plugins.records import CROSS, INPUTS, NEXT_TOKENS, PAST
from paceline.plugins.requests import Inputs
from paceline.prepare.models.calling import call
from paceline.prepare.models.user_files import unchanged
from paceline.store.artifacts import Artifact
from paceline.store.records import InputFacts
from paceline.support.arrays import load_arrays


def inputs(artifact: Artifact[Inputs], folder: Path) -> InputFacts:
    made_up = call(artifact, "feed", folder)
    if artifact.spec.file:
        unchanged(artifact.spec.file)
    arrays = load_arrays(folder / INPUTS)
    return InputFacts(
        shapes={
            name: [len(value)] if isinstance(value, list) else list(value.shape)
            for name, value in arrays.items()
            if value is not None and not name.startswith((PAST, CROSS))
        },
        made_up=made_up or {},
        decode_steps=arrays[NEXT_TOKENS].shape[1] if NEXT_TOKENS in arrays else 0,
    )
