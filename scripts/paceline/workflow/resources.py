"""What each job asks a cluster for."""

import math
from dataclasses import dataclass
from typing import Any

from paceline.plan.config import Config
from paceline.plan.jobs import Extension, Heat, Job

HEAT_STAGES = ("time", "extend", "profile")
OF_EVERY_JOB = ("mem_mb", "runtime")
GPU_HARDWARE = ("cuda", "migraphx")
# Of a device's `resources`, those that reach the executor as they are.
PASSED_ON = ("slurm_partition", "slurm_account", "gpu_model", "gres", "constraint")


@dataclass(frozen=True)
class Cost:
    base_mb: int
    weights_multiple: int
    base_minutes: int
    minutes_per_gb: int


# A heat's are for each contender.
COSTS = {
    "download": Cost(500, 0, 10, 5),
    "build": Cost(8000, 0, 240, 0),
    "environment": Cost(1000, 0, 20, 0),
    "export": Cost(2000, 6, 10, 10),
    "inputs": Cost(2000, 2, 10, 5),
    "corpus": Cost(3000, 2, 30, 30),
    "compile": Cost(2000, 5, 30, 15),
    "reference": Cost(1000, 3, 5, 5),
    "verify": Cost(1500, 3, 5, 5),
    "quality": Cost(2000, 3, 30, 30),
    "time": Cost(1000, 3, 3, 3),
    "extend": Cost(1000, 3, 3, 3),
    "profile": Cost(1500, 3, 5, 5),
}


def resource_names(config: Config) -> list[str]:
    """Only those that some job sets, because Snakemake evaluates each for every job."""
    names = {name for d in config.devices for name in PASSED_ON if getattr(d.resources, name)}
    if any(d.resources.gpu or d.hardware in GPU_HARDWARE for d in config.devices):
        names.add("gpu")
    return [*OF_EVERY_JOB, "slurm_extra", *sorted(names)]


def resource(name: str, job: Job[Any], attempt: int) -> int | str | None:
    """Memory and time grow with each attempt."""
    cost, asked = COSTS[job.stage], job.device.resources if job.device else None
    heats = job.needs.values() if job.stage == "extend" else [job]
    sides = max(len(heat.needs) for heat in heats) if job.stage in HEAT_STAGES else 1
    if name == "mem_mb":
        usual = sides * (cost.base_mb + cost.weights_multiple * (job.weights_bytes >> 20))
        return attempt * ((asked and asked.mem_mb) or usual)
    if name == "runtime":
        minutes = sides * (cost.base_minutes + cost.minutes_per_gb * job.weights_bytes / 2**30)
        minutes += job.spec.budget_s / 60 if isinstance(job.spec, Heat | Extension) else 0
        return attempt * ((asked and asked.runtime) or math.ceil(minutes))
    if not (job.device and asked):
        return None
    if name == "gpu":
        return asked.gpu or (1 if job.device.hardware in GPU_HARDWARE and not asked.gres else None)
    if name == "slurm_extra":
        is_alone = job.stage in HEAT_STAGES and asked.exclusive == "node"
        return " ".join(filter(None, [asked.slurm_extra, "--exclusive" * is_alone])) or None
    return getattr(asked, name)
