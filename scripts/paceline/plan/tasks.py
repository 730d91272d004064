"""Which task a model has, and which sizes it takes, from its config.json alone."""

from collections.abc import Mapping
from typing import Any, Literal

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
DEFAULT_NEW_TOKENS = 16
# Each key is matched against the end of the model's class name.
TEXT_HEADS = {
    "ForMaskedLM": "fill-mask",
    "ForSequenceClassification": "text-classification",
    "ForTokenClassification": "token-classification",
    "ForQuestionAnswering": "question-answering",
    "ForCausalLM": GENERATION,
    "LMHeadModel": GENERATION,
    "EncoderModel": DEFAULT_TASK,
}
# Each key may appear anywhere in the model's class name.
IMAGE_HEADS = {
    "ForImageClassification": "image-classification",
    "ForObjectDetection": "object-detection",
    "ForSemanticSegmentation": "image-segmentation",
    "ForDepthEstimation": "depth-estimation",
}
# A config with one of these and no vocabulary is a vision model's.
IMAGE_KEYS = {"num_channels", "image_size", "backbone_config", "pretrained_cfg"}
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


def infer_task(config: Mapping[str, Any]) -> str:
    architecture = str((config.get("architectures") or [""])[0])
    if "num_mel_bins" in config or "conv_stride" in config:
        if architecture.endswith("Classification"):
            return "audio-classification"
        return "audio-ctc" if architecture.endswith("ForCTC") else "audio-feature-extraction"
    if head := next((task for part, task in IMAGE_HEADS.items() if part in architecture), None):
        return head
    if "pretrained_cfg" in config and config.get("num_classes"):
        return "image-classification"
    if "vocab_size" not in config and IMAGE_KEYS & config.keys():
        return "image-feature-extraction"
    if head := next((task for end, task in TEXT_HEADS.items() if architecture.endswith(end)), None):
        return head
    if config.get("is_encoder_decoder"):
        return DEFAULT_TASK if architecture.endswith("5Model") else ONE_PASS
    # A config that was saved without its model names no class.
    is_decoder = not architecture and bool({"num_key_value_heads", "n_layer"} & config.keys())
    return GENERATION if is_decoder else DEFAULT_TASK


def estimate_weights_bytes(config: Mapping[str, Any]) -> int:
    """Estimate a transformer's fp32 size. Its files may be in half precision, or left out."""

    def size(*keys: str) -> int:
        return next((config[key] for key in keys if isinstance(config.get(key), int)), 0)

    width = size("hidden_size", "n_embd", "d_model", "dim")
    layers = size("num_hidden_layers", "n_layer", "num_layers", "n_layers", "encoder_layers")
    stacks = 2 if config.get("is_encoder_decoder") else 1
    return 4 * width * (12 * width * layers * stacks + size("vocab_size"))
