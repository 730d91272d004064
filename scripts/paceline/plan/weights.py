"""Plan the comparison of weights, for each model that a branch has in another version."""

from collections import defaultdict
from collections.abc import Iterable

from paceline.plan.builder import JobBuilder
from paceline.plan.cells import Cell
from paceline.plan.jobs import WEIGHED_SIDES, AnySpec, Job, Weights
from paceline.plugins.requests import Source

# A verify job has each side's inputs and answers in these roles, once for each of its shapes.
ROLES = dict(zip(WEIGHED_SIDES, ("baseline", "reference"), strict=True))


def plan_weights(builder: JobBuilder, cells: Iterable[Cell]) -> None:
    """A model's cells share one job, since a weight is checked if any of them reaches it."""
    groups = defaultdict(list)
    for cell in cells:
        is_opaque = cell.device.takes_callables or cell.training
        if not (cell.model.may_differ or is_opaque) and _has_other_weights(cell):
            groups[cell.model.name, cell.branch.name].append(cell)
    for group in groups.values():
        needs: dict[str, Job[AnySpec]] = {}
        for side, role in ROLES.items():
            truths = {job.digest: job for cell in group for job in _needs(cell, role)}
            needs |= {f"{side} {key}": truths[key] for key in sorted(truths)}
        words = [_download_of(_needs(group[0], "reference")[0]).stem]
        job = builder.add("weights", words, Weights(), needs, tolerates=frozenset(needs))
        for cell in group:
            cell.weights = job


def _has_other_weights(cell: Cell) -> bool:
    if not _needs(cell, "baseline"):
        return False
    old, new = (_download_of(_needs(cell, role)[0]) for role in ROLES.values())
    sources = (job.spec for job in (old, new) if isinstance(job.spec, Source))
    return old is not new and not any(source.has_random_weights for source in sources)


def _needs(cell: Cell, role: str) -> list[Job[AnySpec]]:
    needs = cell.verify.needs.items() if cell.verify else ()
    return [job for name, job in needs if name.startswith(role)]


def _download_of(job: Job[AnySpec]) -> Job[AnySpec]:
    return job.needs.get("download") or job.needs["export"].needs["download"]
