"""Models that score texts against pictures, such as CLIP."""

from typing import Any

from paceline.kinds.checkpoint.tasks.base import Arrays, Axes
from paceline.kinds.checkpoint.tasks.media import Image
from paceline.kinds.checkpoint.tasks.text import Text

USUAL_CAPTION_TOKENS = 16


class ImageAndText(Image, Text):
    """Each picture comes with one text, and every picture is scored against every text."""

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

    def fusion_hints(self) -> None:
        return None
