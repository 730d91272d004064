"""Which jobs that have ended should run again."""

from collections.abc import Container
from typing import Any

from paceline.measure.hardware import hardware_of
from paceline.plan.jobs import Job
from paceline.store import Artifact


def has_failed(artifact: Artifact[Any], required: Container[Job[Any]]) -> bool:
    """An absent device is no failure, unless a cell that is not optional needs the job."""
    if failure := artifact.outcome.failure:
        return not failure.absent or artifact.job in required
    return not artifact.outcome.complete


def needs_another_try(
    artifact: Artifact[Any], required: Container[Job[Any]], runs_here: bool
) -> bool:
    device = artifact.job.device
    if device and artifact.outdated_mark.exists():
        return True
    if device and runs_here and artifact.outcome.hardware != hardware_of(device):
        return True
    return has_failed(artifact, required) or (artifact.ok and not artifact.looks_whole())
