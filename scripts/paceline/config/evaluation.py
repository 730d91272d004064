"""A model's `evaluate`: its task's quality, on the user's own labelled records."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, field_validator

from paceline.config.sections import Positive, Section, Text
from paceline.support.errors import suggest

OF_CLASSES, OF_SCORES = ("accuracy", "f1"), ("spearman",)
OWN_METRIC = re.compile(r"(?P<where>.+\.py|[^\W\d]\w*(\.\w+)*):(?P<function>[^\W\d]\w*)")
USUAL_MARGIN = 0.05


class Evaluate(Section):
    data: Text = Field(description="A CSV, JSONL or Parquet file, with one record a row.")
    text: Text = Field("text", description="The column of the text.")
    text_pair: Text | None = Field(None, description="The column of a second text.")
    label: Text = Field("label", description="The column of the right class, or of a score.")
    metrics: list[Text] = Field(
        ["accuracy"],
        min_length=1,
        description="accuracy, f1, spearman, or your `file.py:function`.",
    )
    threshold: Positive = Field(0.01, description="The smallest drop that matters, such as 0.01.")
    margin: Positive | None = Field(
        None,
        description="The drop must be shown to be less than this. Default: 0.05, or twice the "
        "threshold if that is larger.",
    )
    labels: Annotated[list[Text], Field(min_length=2)] | None = Field(
        None, description="The file's labels, in the order of the model's outputs."
    )
    tokenizer: Text | None = Field(None, description="A Hub id or a folder, for a ready graph.")
    pooling: Literal["mean", "cls"] = Field("mean", description="How an embedding is made.")

    @field_validator("metrics")
    @classmethod
    def _are_known(cls, names: list[str]) -> list[str]:
        for name in (n for n in names if n not in OF_CLASSES + OF_SCORES):
            if not OWN_METRIC.fullmatch(name):
                hint = suggest(name, OF_CLASSES + OF_SCORES)
                raise ValueError(f"`{name}` is not supported, nor a `file.py:function`; {hint}")
        return list(dict.fromkeys(names))

    @field_validator("threshold", "margin")
    @classmethod
    def _is_a_fraction(cls, given: float | None) -> float | None:
        if given and given >= 1:
            raise ValueError(f"must be a fraction, such as 0.01 for one point, not {given:g}")
        return given

    @property
    def held_margin(self) -> float:
        return self.margin or max(USUAL_MARGIN, 2 * self.threshold)

    @property
    def own_metrics(self) -> dict[str, Path]:
        """Give the file of each function. A module is looked for in the working directory."""
        found = {}
        for name, match in ((name, OWN_METRIC.fullmatch(name)) for name in self.metrics):
            if match and match["where"].endswith(".py"):
                found[name] = Path(match["where"]).expanduser()
            elif match:
                stem = match["where"].replace(".", "/")
                paths = [
                    Path(top, stem + end) for top in ("", "src") for end in (".py", "/__init__.py")
                ]
                found[name] = next(filter(Path.is_file, paths), paths[0])
        return found

    def anywhere(self) -> "Evaluate":
        """Give it with absolute paths, for a run in another folder."""
        own = {n: f"{p.absolute()}:{n.rpartition(':')[2]}" for n, p in self.own_metrics.items()}
        named = self.model_dump(include={"data", "tokenizer"}, exclude_none=True)
        paths = {key: Path(name).expanduser() for key, name in named.items()}
        moved = {key: str(path.absolute()) for key, path in paths.items() if path.exists()}
        return self.model_copy(update=moved | {"metrics": [own.get(n, n) for n in self.metrics]})
