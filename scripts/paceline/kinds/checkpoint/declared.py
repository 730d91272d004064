"""What a checkpoint can do, from its config.json and from what transformers declares."""

from collections.abc import Mapping
from typing import Any

from paceline.config.tasks import (
    DEFAULT_TASK,
    FROM_IMAGE,
    FROM_SPEECH,
    FROM_TEXT,
    GENERATION,
    ONE_PASS,
)
from paceline.store.records import Record

# Each task maps to the lists of classes that transformers' auto classes load for it.
HEADS = {
    "zero-shot-image-classification": ["ZERO_SHOT_IMAGE_CLASSIFICATION"],
    "zero-shot-object-detection": ["ZERO_SHOT_OBJECT_DETECTION"],
    "image-segmentation": ["IMAGE_SEGMENTATION", "UNIVERSAL_SEGMENTATION"],
}
GENERATORS = {
    FROM_SPEECH: ["SPEECH_SEQ_2_SEQ"],
    FROM_TEXT: ["SEQ_TO_SEQ_CAUSAL_LM"],
    FROM_IMAGE: ["IMAGE_TEXT_TO_TEXT"],
}
TIMM = "timm"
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


class Declared(Record):
    task: str
    # An encoder-decoder can also generate, in this task.
    generation: str = ""
    # It is built from the layers of this package, which the host need not have.
    library: str = ""


def declared(config: Mapping[str, Any]) -> Declared:
    found = Declared(task=infer_task(config), library=TIMM if _uses_timm(config) else "")
    architecture = str((config.get("architectures") or [""])[0])
    is_composite = config.get("is_encoder_decoder") or "vision_config" in config
    # The lists take seconds to import, so they are read only where they can matter.
    if not (is_composite or "Segmentation" in architecture):
        return found
    # A config that was saved without its model names no class, and an old one an obsolete class.
    is_by_type = not architecture or found.task == ONE_PASS

    def listed(tasks: Mapping[str, list[str]]) -> str:
        from transformers.models.auto import modeling_auto

        for task, name in ((task, name) for task, names in tasks.items() for name in names):
            classes = getattr(modeling_auto, f"MODEL_FOR_{name}_MAPPING_NAMES")
            own = classes.get(config.get("model_type"), ())
            if own and (is_by_type or architecture in ([own] if isinstance(own, str) else own)):
                return task
        return ""

    if architecture or "vision_config" in config:
        found.task = listed(HEADS) or found.task
    found.generation = listed(GENERATORS) if config.get("is_encoder_decoder") else ""
    # One pass takes text, so other encoders are run only to generate.
    if found.task == ONE_PASS and found.generation not in ("", FROM_TEXT):
        found.task = found.generation
    return found


def _uses_timm(config: Mapping[str, Any]) -> bool:
    backbone = config.get("backbone_config") or {}
    # An old config names its backbone, and is silent on `use_timm_backbone`, whose default is on.
    is_named = config.get("backbone") and not backbone and config.get("use_timm_backbone", True)
    kinds = (config.get("model_type"), backbone.get("model_type"))
    return bool("pretrained_cfg" in config or is_named or any(TIMM in str(k) for k in kinds))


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
