"""Which of a plan's jobs must run, and how Snakemake is told.

Snakemake cannot see that a job failed, or that its product was damaged. So before a run starts,
the outcomes of such jobs are removed, and Snakemake then finds them missing.
"""

import json
import os
import uuid
from collections import Counter
from pathlib import Path

from filelock import FileLock, Timeout

from paceline.plan.cells import Plan
from paceline.plan.jobs import AnySpec, Heat, Job
from paceline.prepare import snapshots
from paceline.store import job_files, outputs, plan_file, private_texts
from paceline.store.artifacts import Project, looks_whole
from paceline.store.job_files import step_file
from paceline.store.records import Outcome
from paceline.store.rule_outputs import outputs_of
from paceline.support.errors import PacelineError
from paceline.workflow.retries import needs_another_try

RUN_LOCK = job_files.FOLDER / "run.lock"


def required_jobs(plan: Plan) -> set[Job[AnySpec]]:
    """Find the jobs that fail if their device is absent, as some cell of theirs is not optional."""
    cells = (cell for cell in plan.cells if not cell.device.optional)
    return {job for c in cells if c.verify for job in (c.verify, c.verify.needs["compile"])}


def has_current_result(project: Project) -> bool:
    """Say whether the result was made for this plan, and after the latest run that had work."""
    planned = Path(step_file("compare"))
    is_there = planned.exists() and outputs.is_of(project)
    return is_there and outputs.RESULT.stat().st_mtime_ns >= planned.stat().st_mtime_ns


class Pending:
    """`afresh` holds the jobs to make again even though their products are sound."""

    def __init__(self, project: Project, afresh: set[Job[AnySpec]], runs_here: bool) -> None:
        self._project, self._afresh, self._runs_here = project, afresh, runs_here
        self.jobs, self._required = set(afresh), required_jobs(project.plan)
        self._ended = self._outcomes()
        for job, outcome in self._ended.items():
            if outcome.failure and outcome.failure.is_misplaced:
                self.jobs.update(each for each in job.earlier if each.stage == "compile")
        for job in project.plan.jobs.values():
            if (
                job not in self._ended
                or not self.jobs.isdisjoint(job.needs.values())
                or self._needs_another_try(job)
            ):
                self.jobs.add(job)
        self.has_result = not self.jobs and has_current_result(project)

    def _outcomes(self) -> dict[Job[AnySpec], Outcome]:
        """Give the outcome of each job that has ended."""
        jobs = self._project.plan.jobs.values()
        ended = (job for job in jobs if all(map(os.path.exists, outputs_of(job).files)))
        self._artifacts = {job: self._project.store.artifact(job) for job in ended}
        return {job: artifact.outcome for job, artifact in self._artifacts.items()}

    def _needs_another_try(self, job: Job[AnySpec]) -> bool:
        return needs_another_try(self._artifacts[job], self._required, self._runs_here)

    def _is_cached(self, job: Job[AnySpec]) -> bool:
        """Another project may have left it in a shared cache. Its job then only checks it."""
        may_serve = job not in self.jobs or not job.device
        return may_serve and looks_whole(self._project.store.artifact(job).folder)

    def prepare(self) -> None:
        """Write the job files, and remove the outcomes of the jobs that must run."""
        plan, store = self._project.plan, self._project.store
        for job in plan.jobs.values():
            document = job_files.document_of(job, store, job in self._afresh)
            job_files.write(job_files.job_file(job), document)
        for step in ("report", "check"):
            job_files.write(step_file(step), job_files.header(step, store))
        compare = Path(step_file("compare"))
        # A new id changes the file, and that makes Snakemake write the tables again.
        before = compare.stat() if self.has_result else None
        run_id = json.loads(compare.read_bytes())["id"] if before else uuid.uuid4().hex
        job_files.write(compare, plan_file.document_of(self._project) | {"id": run_id})
        if before:
            # Only what is in no digest can have changed, such as a pin that the last run added.
            os.utime(compare, ns=(before.st_atime_ns, before.st_mtime_ns))
        private_texts.save_sources()
        private_texts.share()
        snapshots.remove_unused(self._project)
        for job in self.jobs:
            Path(outputs_of(job).outcome).unlink(missing_ok=True)

    def forecast(self) -> str:
        plan = self._project.plan
        timed = sum(any(heat.job in self.jobs for heat in cell.heats) for cell in plan.cells)
        cached = Counter(job.stage for job in plan.jobs.values() if self._is_cached(job))
        stages = Counter(job.stage for job in plan.jobs.values())
        kept = ", ".join(f"{stage} {cached[stage]} of {n}" for stage, n in stages.items())
        budget_s = sum(job.spec.budget_s for job in self.jobs if isinstance(job.spec, Heat))
        if any(job.stage == "extend" for job in self.jobs):
            budget_s = plan.config.timing.total_budget_s or 0
        lines = [f"will fail: {job.problem}" for job in plan.jobs.values() if job.problem]
        cells = (
            f"{timed} of {len(plan.cells)} cells will run, with at most {budget_s:g} s of heats."
        )
        return "\n".join(["", *lines, cells, f"Cached: {kept}."])


def lock_folder() -> FileLock:
    """Snakemake takes its own lock only after the job files have been written."""
    RUN_LOCK.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(RUN_LOCK, blocking=False, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        raise PacelineError("the directory cannot be locked: a run is going on in it") from None
    return lock
