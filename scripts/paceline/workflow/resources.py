"""What each job asks a cluster for."""

import math
import re
import shlex

from paceline.config.devices import Device
from paceline.config.keys import Config
from paceline.plan.jobs import AnySpec, Extension, Heat, Job
from paceline.plan.stages import STAGES, Place
from paceline.plugins.cards import GPU_HARDWARE

OF_EVERY_JOB: tuple[str, ...] = ("mem_mb", "runtime")
# These keys of a device's `resources` reach the executor unchanged.
PASSED_ON = ("slurm_partition", "slurm_account", "gpu_model", "gres", "constraint", "machine_type")
FOR_CARDS = ("gpu", "gpu_manufacturer")
OF_A_DEVICE = (
    *OF_EVERY_JOB,
    *PASSED_ON,
    *FOR_CARDS,
    "cpus_per_task",
    "slurm_extra",
    "nodes",
    "qos",
)
# The executor refuses --qos in `slurm_extra`, and a GPU model that does not match PLAIN_MODEL.
QOS = re.compile(r"""--qos[= ]+['"]?([^\s'"]+)['"]?""")
PLAIN_MODEL = re.compile(r"[\w.]+", re.ASCII)


def resource_names(config: Config) -> list[str]:
    """List only the resources that some job sets, as Snakemake evaluates each for every job."""
    names = {name for d in config.devices for name in PASSED_ON if getattr(d.resources, name)}
    if any(d.resources.gpu or d.hardware in GPU_HARDWARE for d in config.devices):
        names.update(FOR_CARDS)
    if any((d.resources.gpu or 0) > 1 for d in config.devices):
        names.add("nodes")
    if any(QOS.search(d.resources.slurm_extra or "") for d in config.devices):
        names.add("qos")
    return [*OF_EVERY_JOB, "cpus_per_task", "slurm_extra", *sorted(names)]


def resource(name: str, job: Job[AnySpec], attempt: int) -> int | str | None:
    """Return how much of a resource a job asks for. Memory and time grow with each attempt."""
    is_heat = STAGES[job.stage].place is Place.DEVICE_ALONE
    cost, asked = STAGES[job.stage].cost, job.device.resources if job.device else None
    heats = job.needs.values() if job.stage == "extend" else [job]
    sides = max(len(heat.needs) for heat in heats) if is_heat else 1
    if name == "mem_mb":
        usual = sides * (cost.base_mb + cost.weights_multiple * (job.weights_bytes >> 20))
        return attempt * ((asked and asked.mem_mb) or usual)
    if name == "runtime":
        minutes = sides * (cost.base_minutes + cost.minutes_per_gb * job.weights_bytes / 2**30)
        if isinstance(job.spec, Heat | Extension):
            stretch = job.spec.stretch if isinstance(job.spec, Heat) else 1
            minutes += stretch * job.spec.budget_s / 60
        if isinstance(job.spec, Heat) and job.spec.soak_s:
            # The pairs, the soak test and the cold starts may each overrun.
            minutes += (job.spec.soak_s + 3 * job.spec.overrun_s) / 60
        return attempt * ((asked and asked.runtime) or math.ceil(minutes))
    if not (job.device and asked):
        return None
    return _requests(job.device, job.threads, is_heat)[name]


def _requests(device: Device, cores: int, is_heat: bool) -> dict[str, int | str | None]:
    """Translate a device's resources into the terms that Snakemake's executors accept."""
    asked = device.resources
    cards = asked.gpu or (1 if device.hardware in GPU_HARDWARE and not asked.gres else None)
    usual_maker = "amd" if device.hardware == "migraphx" else "nvidia"
    qos = QOS.search(asked.slurm_extra or "")
    extra = [QOS.sub("", asked.slurm_extra or "").strip()]
    found = {name: getattr(asked, name) for name in PASSED_ON} | {
        # Snakemake cuts a rule's `threads` to the cores of the machine that submits it.
        "cpus_per_task": cores,
        "gpu": cards,
        "gpu_manufacturer": (asked.gpu_manufacturer or usual_maker) if cards else None,
        # Without this, Slurm might spread the cards over several nodes.
        "nodes": 1 if (cards or 0) > 1 else None,
        "qos": qos and qos[1],
    }
    if cards and asked.gpu_model and not PLAIN_MODEL.fullmatch(asked.gpu_model):
        extra.append(shlex.quote(f"--gpus-per-node={asked.gpu_model}:{cards}"))
        found |= {"gpu": None, "gpu_model": None}
    kind, *model = (asked.gres or "").split(":")
    if kind == "gpu" and not all(map(PLAIN_MODEL.fullmatch, model)):
        count = [] if model[-1].isdigit() else ["1"]
        extra.append(shlex.quote(f"--gpus-per-node={':'.join([*model, *count])}"))
        found["gres"] = None
    if is_heat and asked.exclusive == "node":
        extra.append("--exclusive")
    return found | {"slurm_extra": " ".join(filter(None, extra)) or None}
