"""The stages of the pipeline. Each is one record here, one function, and one rule in rules/."""

from dataclasses import dataclass
from enum import Enum, auto

from paceline.plan import jobs


class Place(Enum):
    """Where a stage's jobs may run."""

    # These run on the machine that started the run, because they need the network.
    ORIGIN = auto()
    ANY_NODE = auto()
    DEVICE = auto()
    # These run on the device, with nothing running beside them.
    DEVICE_ALONE = auto()


@dataclass(frozen=True)
class Cost:
    """What a job asks a cluster for. A heat asks for this much for each of its sides."""

    base_mb: int
    weights_multiple: int
    base_minutes: int
    minutes_per_gb: int


@dataclass(frozen=True)
class Stage:
    name: str
    spec: type
    # This is "module:function". It is imported on use, so no job loads another stage's libraries.
    function: str
    # A job may need jobs of these stages. The stage's rule has an input for each.
    needs: tuple[str, ...]
    place: Place
    cost: Cost
    # Measurements describe one machine at one time, so they are never shared through the cache.
    is_measured: bool = False

    @property
    def is_on_device(self) -> bool:
        return self.place in (Place.DEVICE, Place.DEVICE_ALONE)


_ALL = [
    Stage(
        "download", jobs.Source, "models.download:download",
        needs=(), place=Place.ORIGIN, cost=Cost(500, 0, 10, 5),
    ),
    Stage(
        "build", jobs.Build, "branches.build:build",
        needs=(), place=Place.ORIGIN, cost=Cost(8000, 0, 240, 0),
    ),
    Stage(
        "environment", jobs.Environment, "branches.environment:environment",
        needs=("build",), place=Place.ORIGIN, cost=Cost(1000, 0, 20, 0),
    ),
    Stage(
        "export", jobs.Export, "models.export:export",
        needs=("download", "environment", "inputs", "reference"),
        place=Place.ANY_NODE, cost=Cost(2000, 6, 10, 10),
    ),
    Stage(
        "inputs", jobs.Inputs, "models.inputs:inputs",
        needs=("download", "environment", "export", "inputs", "reference"),
        place=Place.ANY_NODE, cost=Cost(2000, 2, 10, 5),
    ),
    Stage(
        "corpus", jobs.Corpus, "models.corpus:corpus",
        needs=("download",), place=Place.ANY_NODE, cost=Cost(3000, 2, 30, 30),
    ),
    Stage(
        "reference", jobs.Run, "measure.references:reference",
        needs=("export", "inputs", "environment"), place=Place.ANY_NODE, cost=Cost(1000, 3, 5, 5),
    ),
    Stage(
        "weights", jobs.Weights, "measure.weights.stage:compare_weights",
        needs=("inputs", "reference"), place=Place.ANY_NODE, cost=Cost(2500, 4, 10, 10),
    ),
    Stage(
        "compile", jobs.Run, "measure.compile:compile_model",
        needs=("export", "environment", "inputs"), place=Place.DEVICE, cost=Cost(2000, 5, 30, 15),
    ),
    Stage(
        "verify", jobs.Run, "measure.verify:verify",
        needs=("compile", "inputs", "reference", "environment", "export"),
        place=Place.DEVICE, cost=Cost(1500, 3, 12, 5), is_measured=True,
    ),
    Stage(
        "quality", jobs.Run, "measure.quality:quality",
        needs=("compile", "corpus"),
        place=Place.DEVICE, cost=Cost(2000, 3, 30, 30), is_measured=True,
    ),
    Stage(
        "time", jobs.Heat, "measure.heat:time_sides",
        needs=("verify",), place=Place.DEVICE_ALONE, cost=Cost(1000, 3, 3, 3), is_measured=True,
    ),
    Stage(
        "extend", jobs.Extension, "workflow.extension:extend",
        needs=("time",), place=Place.DEVICE_ALONE, cost=Cost(1000, 3, 3, 3), is_measured=True,
    ),
    Stage(
        "profile", jobs.Run, "measure.profile:profile_sides",
        needs=("verify",), place=Place.DEVICE_ALONE, cost=Cost(1500, 3, 5, 5), is_measured=True,
    ),
]  # fmt: skip
STAGES = {stage.name: stage for stage in _ALL}
