"""A plan's parts: cells, the heats in which they meet, and every job."""

import functools
from dataclasses import dataclass, field
from typing import Any

from paceline.credentials import redact
from paceline.plan.config import Branch, Config, Model
from paceline.plan.devices import Device
from paceline.plan.digests import code_digest, digest
from paceline.plan.jobs import Corpus, Heat, Job, Run
from paceline.plan.shapes import shape_label


@dataclass(eq=False)
class Cell:
    model: Model
    shape: dict[str, int]
    phase: str
    branch: Branch
    device: Device
    # None for a pairing that cannot exist, and then `skipped` says why.
    verify: Job[Run] | None = None
    skipped: str = ""
    quality: Job[Run] | None = None
    # The baseline's model on the same texts.
    quality_reference: Job[Corpus] | None = None
    baseline: "Cell | None" = None
    # The heats that it takes part in; its own figures come from the first.
    meetings: list["Meeting"] = field(default_factory=list)
    # The export of the baseline's ready graph, whose precision sets the tolerance.
    baseline_export: Job[Any] | None = None
    # Whether the baseline's model is its own, at a shape that the baseline has.
    has_baselines_model: bool = False
    # The model's settings that it cannot use.
    unused: list[str] = field(default_factory=list)

    @property
    def labels(self) -> dict[str, str]:
        return {
            "model": self.model.name,
            "shape": shape_label(self.shape, self.phase),
            "branch": self.branch.name,
            "device": self.device.name,
        }


@dataclass(frozen=True, eq=False)
class Meeting:
    cells: list[Cell]  # by seat
    time: Job[Heat]
    profile: Job[Run] | None


@dataclass(frozen=True)
class Plan:
    config: Config
    cells: list[Cell]
    # Each holds the devices that share hardware, for one model, shape and branch.
    rankings: list[Meeting]
    jobs: dict[tuple[str, str], Job[Any]]  # by stage and name, each after its needs

    @functools.cached_property
    def digest(self) -> str:
        """Of all that the tables and reports show."""
        config = redact(self.config.model_dump_json())
        return digest([config, sorted(self.jobs), code_digest("report")])
