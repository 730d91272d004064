"""Which jobs that have ended should run again."""

from collections.abc import Container

from paceline.measure.tolerance import failed_checks
from paceline.plan.jobs import AnySpec, Heat, Job, Run
from paceline.prepare.hardware import hardware_of
from paceline.store.artifacts import Artifact, looks_whole
from paceline.store.records import HeatFacts, Outcome, VerifyFacts


def has_failed(job: Job[AnySpec], outcome: Outcome, required: Container[Job[AnySpec]]) -> bool:
    """Say whether a job failed. An absent device counts only if a non-optional cell needs it."""
    if failure := outcome.failure:
        return not failure.absent or job in required
    return not outcome.complete


def wants_more_pairs(job: Job[AnySpec], outcome: Outcome) -> bool:
    """Say whether a heat has more time than it had and needs it, or was skipped but is needed."""
    if not isinstance(job.spec, Heat) or outcome.failure:
        return False
    heat = HeatFacts.model_validate(outcome.facts)
    if not heat.pairs:
        return any(side not in job.spec.timed_elsewhere for side in heat.sides)
    has_larger_budget = heat.budget_s < job.spec.budget_s
    return (heat.is_undecided and has_larger_budget) or heat.soak_limit_s < job.spec.soak_s


def wants_diagnosis(job: Job[AnySpec], outcome: Outcome) -> bool:
    """Say whether a cell has become inaccurate since it was verified, by a tighter tolerance."""
    if job.stage != "verify" or outcome.failure or not isinstance(job.spec, Run):
        return False
    facts = VerifyFacts.model_validate(outcome.facts)
    return not facts.diagnosis and any(failed_checks(facts, job.spec.held_to))


def falls_short(job: Job[AnySpec], outcome: Outcome, required: Container[Job[AnySpec]]) -> bool:
    wants_more = wants_more_pairs(job, outcome) or wants_diagnosis(job, outcome)
    return wants_more or has_failed(job, outcome, required)


def needs_another_try(
    artifact: Artifact[AnySpec], required: Container[Job[AnySpec]], runs_here: bool
) -> bool:
    device = artifact.job.device
    if device and runs_here and artifact.outcome.hardware != hardware_of(device):
        return True
    if falls_short(artifact.job, artifact.outcome, required):
        return True
    return artifact.ok and (not looks_whole(artifact.folder) or artifact.is_outdated())
