"""The tasks that a checkpoint can have, and the sizes that each takes."""

from collections.abc import Mapping
from typing import Literal

TaskName = Literal[
    "feature-extraction",
    "fill-mask",
    "text-classification",
    "token-classification",
    "question-answering",
    "text2text-generation",
    "text-generation",
    "image-feature-extraction",
    "image-classification",
    "object-detection",
    "image-segmentation",
    "depth-estimation",
    "audio-feature-extraction",
    "audio-classification",
    "audio-ctc",
    "zero-shot-image-classification",
    "zero-shot-object-detection",
    "seq2seq-generation",
    "automatic-speech-recognition",
    "image-to-text",
]
DEFAULT_TASK = "feature-extraction"
GENERATION = "text-generation"
ONE_PASS = "text2text-generation"
# In these tasks, a decoder generates from what an encoder made of a text, a sound or a picture.
FROM_TEXT, FROM_SPEECH, FROM_IMAGE = ENCODER_DECODER_TASKS = (
    "seq2seq-generation",
    "automatic-speech-recognition",
    "image-to-text",
)
# These are each task's sizes and defaults. None lets the model choose, and is not in the label.
TEXT_AXES: dict[str, int | None] = {"batch": 1, "sequence": 128}
IMAGE_AXES: dict[str, int | None] = {"batch": 1, "height": None, "width": None}
AUDIO_AXES: dict[str, int | None] = {"batch": 1, "samples": None}
AXES_BY_PREFIX: dict[str, dict[str, int | None]] = {
    FROM_IMAGE: IMAGE_AXES | {"new_tokens": None},
    FROM_SPEECH: AUDIO_AXES | {"new_tokens": None},
    FROM_TEXT: TEXT_AXES | {"new_tokens": None},
    **dict.fromkeys(("image", "object", "depth"), IMAGE_AXES),
    "zero-shot": IMAGE_AXES | {"sequence": None},
    "audio": AUDIO_AXES,
    "text2text": TEXT_AXES | {"target": None},
    GENERATION: TEXT_AXES | {"new_tokens": None},
}
ALL_AXES = list(dict.fromkeys(axis for axes in AXES_BY_PREFIX.values() for axis in axes))
# Height and width are not here, because many vision models bake the image's size into their graph.
DEFAULT_DYNAMIC_AXES = ("batch", "sequence", "target", "samples")


def axes_of(task: str) -> dict[str, int | None]:
    return next((axes for p, axes in AXES_BY_PREFIX.items() if task.startswith(p)), TEXT_AXES)


def generates(task: str) -> bool:
    return task == GENERATION or task in ENCODER_DECODER_TASKS


def shape_for(task: str, shape: Mapping[str, int]) -> dict[str, int]:
    """Fill in the task's default sizes, and drop the sizes that only other tasks have."""
    sizes = {axis: shape.get(axis, default) for axis, default in axes_of(task).items()}
    return {axis: size for axis, size in sizes.items() if size}
