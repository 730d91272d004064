"""A plan's parts: cells, the heats in which they meet, and every job."""

import functools
from dataclasses import dataclass, field
from typing import Any

from paceline.plan.config import Branch, Config, Model
from paceline.plan.devices import Device
from paceline.plan.digests import code_digest, digest, plugin_digest
from paceline.plan.jobs import AnySpec, Corpus, Export, Heat, Job, Run
from paceline.plan.shapes import shape_label
from paceline.plugins.scenario import SINGLE
from paceline.support.credentials import redact


@dataclass(eq=False)
class Cell:
    model: Model
    shape: dict[str, int]
    # The name of its scenario if it decodes text, and otherwise empty.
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
    heats: list["PlannedHeat"] = field(default_factory=list)
    # The export of the baseline's ready graph, whose precision sets the tolerance.
    baseline_export: Job[Export] | None = None
    # Whether the baseline's model is its own, at a shape that the baseline has.
    has_baselines_model: bool = False
    # The model's settings that it cannot use.
    unused: list[str] = field(default_factory=list)
    scenario: str = SINGLE
    # Those of its options that the config gives.
    scenario_options: dict[str, Any] = field(default_factory=dict)

    @property
    def shape_label(self) -> str:
        """It ends in the scenario, so that the four labels are enough to tell cells apart."""
        options = (f"{key}={value}" for key, value in sorted(self.scenario_options.items()))
        ending = self.phase if self.scenario == SINGLE else "_".join([self.scenario, *options])
        return shape_label(self.shape, ending)

    @property
    def labels(self) -> dict[str, str]:
        return {
            "model": self.model.name,
            "shape": self.shape_label,
            "branch": self.branch.name,
            "device": self.device.name,
        }


@dataclass(frozen=True, eq=False)
class PlannedHeat:
    cells: list[Cell]  # The baseline is the first.
    time: Job[Heat]
    profile: Job[Run] | None


@dataclass(frozen=True)
class Plan:
    config: Config
    cells: list[Cell]
    # Each holds the devices that share hardware, for one model, shape and branch.
    rankings: list[PlannedHeat]
    jobs: dict[tuple[str, str], Job[AnySpec]]  # by stage and name, each after its needs

    @functools.cached_property
    def digest(self) -> str:
        """Of all that the tables and reports show."""
        config = redact(self.config.model_dump_json())
        plugins = self.config.loaded
        metrics = [plugin_digest(plugins.source_of[metric]) for metric in plugins.metrics.values()]
        return digest([config, sorted(self.jobs), code_digest("report"), metrics])
