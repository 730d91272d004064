"""One small definition per task: how to load a transformers model, and what to feed it."""

from pathlib import Path

from paceline.kinds.checkpoint.tasks.base import Task
from paceline.kinds.checkpoint.tasks.encoder_decoders import (
    FromImage,
    FromSpeech,
    FromText,
    Generating,
)
from paceline.kinds.checkpoint.tasks.generation import Decoder
from paceline.kinds.checkpoint.tasks.media import Audio, Image, ImageAndText
from paceline.kinds.checkpoint.tasks.text import EncoderDecoder, Text
from paceline.plugins.requests import Source

# Each task maps to its class here, and to the transformers classes that can load the model.
TASKS: dict[str, tuple[type[Task], str]] = {
    "feature-extraction": (Text, "AutoModel"),
    "fill-mask": (Text, "AutoModelForMaskedLM"),
    "text-classification": (Text, "AutoModelForSequenceClassification"),
    "token-classification": (Text, "AutoModelForTokenClassification"),
    "question-answering": (Text, "AutoModelForQuestionAnswering"),
    "text2text-generation": (EncoderDecoder, "AutoModelForSeq2SeqLM"),
    "text-generation": (Decoder, "AutoModelForCausalLM"),
    "image-feature-extraction": (Image, "AutoModel"),
    "image-classification": (Image, "AutoModelForImageClassification"),
    "object-detection": (Image, "AutoModelForObjectDetection"),
    "image-segmentation": (
        Image,
        "AutoModelForSemanticSegmentation AutoModelForImageSegmentation "
        "AutoModelForUniversalSegmentation",
    ),
    "depth-estimation": (Image, "AutoModelForDepthEstimation"),
    "audio-feature-extraction": (Audio, "AutoModel"),
    "audio-classification": (Audio, "AutoModelForAudioClassification"),
    "audio-ctc": (Audio, "AutoModelForCTC"),
    "zero-shot-image-classification": (ImageAndText, "AutoModelForZeroShotImageClassification"),
    "zero-shot-object-detection": (ImageAndText, "AutoModelForZeroShotObjectDetection"),
    "seq2seq-generation": (FromText, "AutoModelForSeq2SeqLM"),
    "automatic-speech-recognition": (FromSpeech, "AutoModelForSpeechSeq2Seq"),
    "image-to-text": (FromImage, "AutoModelForImageTextToText"),
}
__all__ = ["TASKS", "Decoder", "Generating", "Text", "load_task"]


def load_task(
    name: str,
    folder: Path,
    source: Source,
    inputs: tuple[str, ...] | None = None,
    attention: str | None = "eager",
    graph: str = "",
) -> Task:
    kind, auto_class = TASKS[name]
    task = kind(folder, source, auto_class, inputs, attention)
    task.graph = graph
    return task
