"""Which jobs must run, where their outcomes lie in an object store."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from pydantic import ValidationError

from paceline.plan.jobs import AnySpec, Job
from paceline.plan.stages import STAGES, Place
from paceline.store.archives import StoredOutcome, keys_of
from paceline.store.artifacts import Project, versions_needed
from paceline.store.records import Outcome
from paceline.workflow import dispatch
from paceline.workflow.bucket import Bucket
from paceline.workflow.pending import Pending
from paceline.workflow.retries import falls_short

REQUESTS_AT_ONCE = 8


class StoredPending(Pending):
    def __init__(self, project: Project, afresh: set[Job[AnySpec]], bucket: Bucket) -> None:
        self._bucket = bucket
        super().__init__(project, afresh, runs_here=False)

    def prepare(self) -> None:
        super().prepare()
        sent = (job for job in self.jobs if STAGES[job.stage].place is not Place.ORIGIN)
        dispatch.send(self._bucket, {job: self._may_serve(job) for job in sent})
        for job in self.jobs & self._has_outcome:
            self._bucket.remove(keys_of(job).outcome)

    def bring_outcomes(self, jobs: Iterable[Job[AnySpec]]) -> None:
        """Fetch how some jobs ended, and their logs, for a run that writes no report."""
        for job in jobs:
            if outcome := self._stored(job):
                artifact = self._project.store.artifact(job)
                self._bucket.fetch(keys_of(job).log, artifact.log)
                artifact.record(Outcome(**outcome.model_dump()))

    def _outcomes(self) -> dict[Job[AnySpec], Outcome]:
        jobs, self._has_outcome = self._project.plan.jobs.values(), set[Job[AnySpec]]()
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            found = zip(jobs, pool.map(self._stored, jobs), strict=True)
            self._found = {job: outcome for job, outcome in found if outcome}
        return dict(self._found)

    def _stored(self, job: Job[AnySpec]) -> StoredOutcome | None:
        """A job that was killed may have stored only some of its objects."""
        keys = keys_of(job)
        if not self._bucket.has(keys.outcome):
            return None
        self._has_outcome.add(job)
        if not (self._bucket.has(keys.archive) and self._bucket.has(keys.log)):
            return None
        try:
            return StoredOutcome.model_validate_json(self._bucket.read(keys.outcome))
        except ValidationError:
            return None

    def _needs_another_try(self, job: Job[AnySpec]) -> bool:
        outcome = self._found[job]
        is_behind = outcome.made_from != versions_needed(job, self._found.__getitem__)
        return falls_short(job, outcome, self._required) or (is_behind and not outcome.failure)

    def _is_cached(self, job: Job[AnySpec]) -> bool:
        return job not in self.jobs

    def _may_serve(self, job: Job[AnySpec]) -> StoredOutcome | None:
        outcome = self._found.get(job)
        return None if not outcome or outcome.failure or job in self._afresh else outcome
