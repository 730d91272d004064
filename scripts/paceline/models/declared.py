"""What transformers declares that a model can do, beyond what its config.json makes plain."""

from collections.abc import Mapping
from typing import Any

from paceline.plan.tasks import FROM_IMAGE, FROM_SPEECH, FROM_TEXT, ONE_PASS, infer_task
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
