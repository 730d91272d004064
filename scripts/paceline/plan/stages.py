"""The stages of the pipeline. Each is one record here, one function, and one rule in rules/."""

from dataclasses import dataclass
from enum import Enum, auto

from paceline.plan import jobs
from paceline.plugins.requests import Export, Inputs, Source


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
    place: Place
    cost: Cost
    # Its rule's output has this name, and links to that part of the job's folder, or else to all.
    output: str
    part: str = ""
    # Measurements describe one machine at one time, so they are never shared through the cache.
    is_measured: bool = False

    @property
    def is_on_device(self) -> bool:
        return self.place in (Place.DEVICE, Place.DEVICE_ALONE)


ORIGIN, ANY_NODE, DEVICE, ALONE = Place
_ALL = [
    Stage("download", Source, "prepare.models.download:download",
          ORIGIN, Cost(500, 0, 10, 5), "checkpoint", "files"),
    Stage("build", jobs.Build, "prepare.branches.build:build",
          ORIGIN, Cost(8000, 0, 240, 0), "dist"),
    Stage("environment", jobs.Environment, "prepare.branches.environment:environment",
          ORIGIN, Cost(1000, 0, 20, 0), "venv", "venv"),
    Stage("programs", jobs.Programs, "prepare.branches.programs:programs",
          ORIGIN, Cost(1000, 0, 20, 0), "prefix", "prefix"),
    Stage("export", Export, "prepare.models.export:export",
          ANY_NODE, Cost(2000, 6, 10, 10), "model.onnx", "model.onnx"),
    Stage("inputs", Inputs, "prepare.models.inputs:inputs",
          ANY_NODE, Cost(2000, 2, 10, 5), "inputs.npz", "inputs.npz"),
    Stage("corpus", jobs.Corpus, "measure.corpus:corpus",
          ANY_NODE, Cost(3000, 2, 30, 30), "texts.npz", "texts.npz"),
    Stage("records", jobs.Records, "measure.labelled_records:records",
          ANY_NODE, Cost(3000, 2, 30, 30), "records.json", "records.json"),
    Stage("reference", jobs.Run, "measure.references:reference",
          ANY_NODE, Cost(1000, 3, 5, 5), "expected.npz", "expected.npz"),
    Stage("weights", jobs.Weights, "diagnose.weights.stage:compare_weights",
          ANY_NODE, Cost(2500, 4, 10, 10), ""),
    Stage("compile", jobs.Run, "measure.compile:compile_model",
          DEVICE, Cost(2000, 5, 30, 15), "artifact"),
    Stage("verify", jobs.Run, "diagnose.verify:verify",
          DEVICE, Cost(1500, 3, 12, 5), "answers", is_measured=True),
    Stage("quality", jobs.Run, "measure.quality:quality",
          DEVICE, Cost(2000, 3, 30, 30), "losses.npz", "losses.npz", is_measured=True),
    Stage("evaluate", jobs.Run, "measure.evaluation:evaluate",
          DEVICE, Cost(2000, 3, 30, 30), "vectors.npy", "vectors.npy", is_measured=True),
    Stage("heat", jobs.Heat, "measure.heat:heat",
          ALONE, Cost(1000, 3, 3, 3), "samples.json", "samples.json", is_measured=True),
    Stage("extend", jobs.Extension, "measure.extension:extend",
          ALONE, Cost(1000, 3, 3, 3), "samples", is_measured=True),
    Stage("profile", jobs.Run, "measure.profile:profile_sides",
          ALONE, Cost(1500, 3, 5, 5), "traces", is_measured=True),
]  # fmt: skip
STAGES = {stage.name: stage for stage in _ALL}
