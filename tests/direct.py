"""A plan's jobs, run in this process. It spares each the start of Python and of torch."""

import contextlib

from paceline.config.validation import validate
from paceline.judge.result import read_result
from paceline.prepare.hardware import hardware_of
from paceline.prepare.lock import Lock
from paceline.store import outputs
from paceline.store.records import VerifyFacts
from paceline.workflow import runner, steps
from paceline.workflow.loading import plan_project
from tests.projects import HASTY, MEASURED

AFTER_INPUTS = (
    "export",
    "environment",
    "compile",
    "verify",
    "corpus",
    "quality",
    "heat",
    "profile",
)


def build(folder, models, skip=(), **sections):
    models = [{"id": str(model)} if not isinstance(model, dict) else model for model in models]
    raw = {"models": models, "timing": HASTY, "cache": str(folder.cache), **sections}
    raw["timing"] = MEASURED | raw["timing"]
    with contextlib.chdir(folder.path):
        project = plan_project(validate(raw), Lock(), save=True)
        for job in (job for job in project.plan.jobs.values() if job.stage not in skip):
            artifact = project.store.artifact(job)
            hardware = hardware_of(job.device) if job.device else ""
            outcome = runner.attempt(artifact, job.threads, False, hardware)
            artifact.record(outcome)
    return project


def verified(folder, models, **sections):
    """By model, shape and device: the verification's facts, or why there are none."""
    project = build(folder, models, ("heat", "profile", "quality", "corpus"), **sections)
    found = {}
    with contextlib.chdir(folder.path):
        for cell in project.plan.cells:
            artifact, labels = project.store.artifact(cell.verify), cell.labels
            facts = artifact.facts(VerifyFacts) if artifact.ok else artifact.outcome.failure.reason
            found[labels["model"], labels["shape"], labels["device"]] = facts
    return found


def run(folder, models, skip=(), **sections):
    project = build(folder, models, skip, **sections)
    with contextlib.chdir(folder.path):
        steps.compare(project)
        steps.report()
        return read_result(outputs.RESULT)
