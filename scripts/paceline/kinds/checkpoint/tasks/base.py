"""What all tasks share."""

from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from paceline.plugins.requests import Source
from paceline.support.errors import PacelineError

SEED = 0
Arrays = dict[str, np.ndarray]
# For each input, this names the sized axes, such as {"input_ids": {0: "batch", 1: "sequence"}}.
Axes = dict[str, dict[int, str]]


class Flat(torch.nn.Module):
    """A task's model, with the flat inputs and outputs that exporters need."""

    def __init__(self, task: "Task") -> None:
        super().__init__()
        self.model, self.task = task.model, task

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        named = dict(zip(self.task.graph_inputs, inputs, strict=True))
        return tuple(self.task.forward(named).values())


class Task(ABC):
    # The model's main input must have one of these names.
    MAIN_INPUTS: tuple[str, ...]
    # This chooses one of an encoder-decoder's graphs.
    graph = ""
    # Inputs are made from this seed. Any but the first also leaves out the padding.
    seed = SEED

    def __init__(
        self,
        folder: Path,
        source: Source,
        auto_class: str,
        names: tuple[str, ...] | None,
        attention: str | None,
    ) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.folder, self.warnings, self.left_out = folder, list[str](), list[str]()
        self.local = {"trust_remote_code": source.trust_remote_code, "local_files_only": True}
        self.config: Any = transformers.AutoConfig.from_pretrained(folder, **self.local)
        # The checkpoint lacks the weights in `drawn`. Those in `missing` are the ones that matter.
        self.drawn, self.missing = set[str](), list[str]()
        self.whole = self._load(self.auto_class_among(auto_class.split()), source, attention)
        self.model = self.whole
        if self.model.main_input_name not in self.MAIN_INPUTS:
            raise PacelineError(
                f"a `{self.config.model_type}` model takes `{self.model.main_input_name}`, "
                "unlike this task: set the model's `task`"
            )
        # An image encoder-decoder, such as DETR, stays whole: its decoder needs no extra input.
        is_halved = self.config.is_encoder_decoder and "pixel_values" not in self.MAIN_INPUTS
        if auto_class == "AutoModel" and is_halved:
            self.left_out.append("decoder")
            self.model = self.model.get_encoder()
        offered = list(self.axes())
        if names and (set(names) - set(offered) or offered[0] not in names):
            raise PacelineError(
                f"`inputs` needs {offered[0]}, and may name only: {', '.join(offered)}"
            )
        self.names = [name for name in offered if not names or name in names]

    @abstractmethod
    def axes(self) -> Axes:
        """Name the axes of every input that the model can take, the required input first."""

    @abstractmethod
    def make(self, shape: dict[str, int]) -> Arrays:
        """Make seeded inputs, including at least those in `names`."""

    @abstractmethod
    def trace_sizes(self) -> dict[str, int]:
        """Size the dynamic axes for tracing. An exporter would bake in a 1, or two equal sizes."""

    @cached_property
    def graph_inputs(self) -> list[str]:
        return self.names

    def graph_axes(self) -> Axes:
        return self.axes()

    def inputs(self, shape: dict[str, int]) -> Arrays:
        made = self.make(shape)
        return {name: made[name] for name in self.names}

    def example(self, shape: dict[str, int]) -> Arrays:
        """Return the inputs that an exporter traces the model with."""
        return self.inputs(shape)

    def with_answers(self, inputs: Arrays, shape: dict[str, int]) -> tuple[Arrays, Arrays]:
        """Return the inputs to feed a worker, and the outputs that it should give."""
        return inputs, {name: value.numpy() for name, value in self.run(inputs).items()}

    def run(self, inputs: Arrays) -> dict[str, torch.Tensor]:
        with torch.no_grad():
            return self.forward({name: torch.from_numpy(a) for name, a in inputs.items()})

    def forward(self, inputs: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        outputs = self.model(**inputs, return_dict=True).items()
        tensors = {name: value for name, value in outputs if isinstance(value, torch.Tensor)}
        if not any("logits" in name for name in tensors):
            return tensors
        return {name: value for name, value in tensors.items() if "hidden_state" not in name}

    def auto_class_among(self, names: list[str]) -> Any:
        """Choose the first of the task's auto classes that knows this kind of model."""
        classes = [getattr(transformers, name) for name in names]
        return next((c for c in classes if type(self.config) in c._model_mapping), classes[0])

    def _other_classes(self, model: Any) -> list[str]:
        """List the classes that the checkpoint was saved from, if it was loaded as another."""
        saved = self.config.architectures or []
        return [] if type(model).__name__ in saved else list(saved)

    def _load(self, auto_class: Any, source: Source, attention: str | None) -> Any:
        self.config.use_cache = False
        # Weights that the checkpoint lacks are drawn at random: export and reference must agree.
        torch.manual_seed(SEED)
        if source.has_random_weights:
            self.warnings.append("its weights are random, so only its speed means anything")
            model = auto_class.from_config(
                self.config,
                attn_implementation=attention,
                trust_remote_code=source.trust_remote_code,
            )
            self.left_out += [f"the head of {name}" for name in self._other_classes(model)]
            return model.float().eval()
        model, loading = auto_class.from_pretrained(
            self.folder,
            config=self.config,
            attn_implementation=attention,
            output_loading_info=True,
            **self.local,
        )
        if others := self._other_classes(model):
            parts = {key.split(".")[0] for key in loading["unexpected_keys"]}
            self.left_out += sorted(parts) or [f"the head of {others[0]}"]
        unused = ("pooler.", "masked_spec_embed")
        self.drawn = set(loading["missing_keys"])
        if missing := sorted(k for k in self.drawn if not any(u in k for u in unused)):
            self.missing = missing
            self.warnings.append(
                f"{len(missing)} weights are not in the checkpoint, such as {missing[0]}"
            )
        return model.float().eval()
