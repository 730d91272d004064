"""Vision and audio models, fed seeded pictures and sounds of the right scale."""

import json
from functools import cached_property
from typing import Any

import numpy as np
import transformers

from paceline.kinds.checkpoint.files import PREPROCESSOR, PROCESSOR
from paceline.kinds.checkpoint.tasks.base import Arrays, Axes, Task
from paceline.kinds.checkpoint.tasks.text import Text
from paceline.support.errors import PacelineError

USUAL_IMAGE_SIZE = 224
USUAL_CAPTION_TOKENS = 16
SAMPLING_RATE = 16_000
DEFAULT_SECONDS = 5
WAVES = 6


class Image(Task):
    MAIN_INPUTS: tuple[str, ...] = ("pixel_values",)

    @cached_property
    def processor(self) -> dict[str, Any]:
        """Read the image processor's settings as JSON, since its classes need torchvision."""
        paths = (self.folder / PROCESSOR, self.folder / PREPROCESSOR)
        found: list[Any] = [json.loads(p.read_bytes()) if p.exists() else {} for p in paths]
        if timm := getattr(self.config, "pretrained_cfg", None):
            size = timm.get("input_size", [0])[1:]
            return {"size": size, "image_mean": timm.get("mean"), "image_std": timm.get("std")}
        return found[0].get("image_processor") or found[1]

    @property
    def image_config(self) -> Any:
        return getattr(self.config, "encoder", self.config)

    def axes(self) -> Axes:
        return {"pixel_values": {0: "batch", 2: "height", 3: "width"}}

    def trace_sizes(self) -> dict[str, int]:
        return {"batch": 2}

    def make(self, shape: dict[str, int]) -> Arrays:
        own_height, own_width = self._own_size()
        height, width = shape.get("height", own_height), shape.get("width", own_width)
        planes = (shape["batch"], getattr(self.image_config, "num_channels", 3))
        random = np.random.default_rng(self.seed)
        # The picture is smooth with some grain, like a photograph.
        rows, columns = (_waves(random, planes, size, 8) for size in (height, width))
        pixels = 0.5 + 0.3 * rows[..., None] * columns[..., None, :]
        pixels = np.clip(pixels + random.normal(0, 0.03, pixels.shape), 0, 1)
        mean, std = (
            np.reshape(self.processor.get(key) or 0.5, (-1, 1, 1))
            for key in ("image_mean", "image_std")
        )
        return {"pixel_values": ((pixels - mean) / std).astype(np.float32)}

    def _own_size(self) -> tuple[int, int]:
        is_cropped = self.processor.get("do_center_crop")
        size = (is_cropped and self.processor.get("crop_size")) or self.processor.get("size")
        size = size or getattr(self.image_config, "image_size", USUAL_IMAGE_SIZE)
        if isinstance(size, dict):
            size = size.get("shortest_edge") or (size["height"], size["width"])
        return (size, size) if isinstance(size, int) else (size[0], size[1])


class ImageAndText(Image, Text):
    """As in CLIP, each picture comes with one text, and is scored against every text."""

    MAIN_INPUTS = ("input_ids", "pixel_values")

    @property
    def text_config(self) -> Any:
        return getattr(self.config, "text_config", self.config)

    @property
    def image_config(self) -> Any:
        return getattr(self.config, "vision_config", self.config)

    def axes(self) -> Axes:
        return Image.axes(self) | Text.axes(self)

    def trace_sizes(self) -> dict[str, int]:
        return {"batch": 3, "sequence": 8}

    def make(self, shape: dict[str, int]) -> Arrays:
        usual = min(USUAL_CAPTION_TOKENS, self.longest_sequence or USUAL_CAPTION_TOKENS)
        return Image.make(self, shape) | Text.make(self, {"sequence": usual} | shape)


class Audio(Task):
    MAIN_INPUTS = ("input_values", "input_features")

    @property
    def takes_waveform(self) -> bool:
        encoder = getattr(self.config, "encoder", self.config)
        return hasattr(encoder, "conv_stride") or (
            self.model.main_input_name == "input_values" and (self.config.is_encoder_decoder)
        )

    def axes(self) -> Axes:
        if self.takes_waveform:
            return {"input_values": {0: "batch", 1: "samples"}}
        is_whisper = hasattr(self.config, "max_source_positions")
        return {"input_features" if is_whisper else self.model.main_input_name: {0: "batch"}}

    def trace_sizes(self) -> dict[str, int]:
        return {"batch": 2, "samples": SAMPLING_RATE} if self.takes_waveform else {"batch": 2}

    def make(self, shape: dict[str, int]) -> Arrays:
        [name], random = self.names, np.random.default_rng(self.seed)
        if "samples" in shape and not self.takes_waveform:
            raise PacelineError("this model takes a window of fixed length: remove `samples`")
        length = shape.get("samples", DEFAULT_SECONDS * SAMPLING_RATE)
        seconds, rows = length / SAMPLING_RATE, (shape["batch"],)
        # The sound is tones in the range of a voice, which swell at the pace of syllables.
        sound = _waves(random, rows, length, 2000 * seconds) * _waves(
            random, rows, length, 4 * seconds
        )
        sound = (0.1 * sound + random.normal(0, 0.002, sound.shape)).astype(np.float32)
        if any((self.folder / name).exists() for name in (PREPROCESSOR, PROCESSOR)):
            extractor = transformers.AutoFeatureExtractor.from_pretrained(self.folder, **self.local)
            made = extractor(
                list(sound), sampling_rate=extractor.sampling_rate, return_tensors="np"
            )
            return {name: made[name].astype(np.float32)}
        if self.takes_waveform:
            return {name: sound / sound.std()}
        self.warnings.append("the model has no feature extractor, so its inputs are seeded noise")
        frames = (self.config.num_mel_bins, 2 * self.config.max_source_positions)
        return {name: random.standard_normal((*rows, *frames), np.float32)}


def _waves(
    random: np.random.Generator, rows: tuple[int, ...], length: int, most_cycles: float
) -> np.ndarray:
    total, steps = np.zeros((*rows, length)), np.linspace(0, 1, length)
    for cycles, offset in random.random((WAVES, 2, *rows, 1)):
        total += np.sin(2 * np.pi * (most_cycles * cycles * steps + offset))
    return total / np.sqrt(WAVES / 2)
