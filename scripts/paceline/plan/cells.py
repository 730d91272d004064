"""A plan's parts: cells, the heats that time them, and every job."""

import functools
from dataclasses import dataclass, field
from typing import Any

from paceline.config.devices import Device
from paceline.config.keys import Branch, Config, Model
from paceline.config.options import options_section
from paceline.config.shapes import mixed_label, shape_label
from paceline.plan.digests import code_digest, digest, plugin_digest
from paceline.plan.jobs import AnySpec, Corpus, Heat, Job, Records, Run, Weights
from paceline.plugins import ModelKind, Scenario
from paceline.plugins.records import MODULE
from paceline.plugins.requests import Export
from paceline.plugins.scenario import SINGLE
from paceline.support.credentials import redact


@dataclass(eq=False)
class Cell:
    model: Model
    shape: dict[str, int]
    # This is the scenario's name if the cell decodes text, and empty otherwise.
    phase: str
    branch: Branch
    device: Device
    # This is None if the device or scenario cannot run the model, and `skipped` then says why.
    verify: Job[Run] | None = None
    skipped: str = ""
    quality: Job[Run] | None = None
    # This job finds the loss of the baseline's model on the same texts.
    quality_reference: Job[Corpus] | None = None
    # These jobs answer the labelled records: with the cell's artifact, and with its source model.
    evaluation: Job[Run] | None = None
    evaluation_source: Job[Run | Records] | None = None
    # If the baseline has other weights, this job compares those that no check reaches.
    weights: Job[Weights] | None = None
    baseline: "Cell | None" = None
    # It has the baseline's artifact, stack and settings, so the two are not timed in turns.
    is_identical: bool = False
    # The cell takes part in all these heats, and its own figures come from the first.
    heats: list["PlannedHeat"] = field(default_factory=list)
    # If the baseline is a ready graph or a factory, this export's precision sets the tolerance.
    baseline_export: Job[Export] | None = None
    # This is true if the cell runs the baseline's model, at a shape that the baseline has too.
    has_baselines_model: bool = False
    # Each message names a setting of the model that has no effect.
    unused: list[str] = field(default_factory=list)
    scenario: str = SINGLE
    # This holds only the options that the config changes from their defaults.
    scenario_options: dict[str, Any] = field(default_factory=dict)
    # If the scenario mixes shapes, they are here, and `shape` is empty.
    mixed: list[dict[str, int]] = field(default_factory=list)

    @property
    def kind(self) -> ModelKind:
        return self.model.kind_for(MODULE if self.training else self.device.plugin.model_format)

    @property
    def training(self) -> dict[str, Any]:
        """Give all the options of a scenario that trains, or nothing for any other."""
        scenario = self.device.loaded.scenarios[self.scenario]
        if not scenario.trains:
            return {}
        return options_section(scenario).model_validate(self.scenario_options).model_dump()

    @property
    def issuer(self) -> Scenario:
        """Give its scenario as its device runs it."""
        return self.device.loaded.scenarios[self.scenario].on(self.device.plugin)

    @property
    def shapes(self) -> list[dict[str, int]]:
        return self.mixed or [self.shape]

    @property
    def given_tolerance(self) -> float | None:
        return self.model.tolerance or self.device.tolerance

    @property
    def batch(self) -> float:
        """Return the items that a call handles, on average."""
        return sum(shape.get("batch", 1) for shape in self.shapes) / len(self.shapes)

    @property
    def shape_label(self) -> str:
        """Label the shape, ending in the scenario so that `labels` tells all cells apart."""
        options = (redact(f"{k}={v}") for k, v in sorted(self.scenario_options.items()))
        ending = self.phase if self.scenario == SINGLE else "_".join([self.scenario, *options])
        return (
            f"{mixed_label(self.mixed)}_{ending}" if self.mixed else shape_label(self.shape, ending)
        )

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
    job: Job[Heat]
    profile: Job[Run] | None


@dataclass(frozen=True)
class Plan:
    config: Config
    cells: list[Cell]
    # Each ranking compares the devices that share hardware, for one model, shape and branch.
    rankings: list[PlannedHeat]
    jobs: dict[tuple[str, str], Job[AnySpec]]  # The key is (stage, name). Needs come first.
    # If the run is partial, these are its models.
    only: tuple[str, ...] = ()

    @functools.cached_property
    def extensions(self) -> dict[Job[AnySpec], Job[AnySpec]]:
        """Map each heat to the job that may give it more pairs."""
        every = (job for job in self.jobs.values() if job.stage == "extend")
        return {heat: job for job in every for heat in job.needs.values()}

    @functools.cached_property
    def digest(self) -> str:
        """Digest everything that the tables and reports depend on."""
        config = redact(self.config.model_dump_json())
        plugins = self.config.loaded
        metrics = [plugin_digest(plugins.source_of[metric]) for metric in plugins.metrics.values()]
        expired = [waiver.has_expired() for waiver in self.config.waivers]
        jobs = sorted(self.jobs)
        return digest([config, jobs, code_digest("report"), metrics, expired, self.only])
