"""Find out whether a factory gives a callable, on which the devices of its cells depend.

Only its own code can tell. So the planner has the jobs up to that export run ahead of the rest.
"""

from dataclasses import dataclass, field

from paceline.plan.jobs import AnySpec, Job
from paceline.plugins.requests import Export
from paceline.store.artifacts import Store
from paceline.store.records import ExportFacts


@dataclass
class Probe:
    store: Store
    # A dry run only looks at what earlier runs have found.
    may_run: bool
    _has_run: dict[str, bool] = field(default_factory=dict)

    def __call__(self, job: Job[Export]) -> bool | None:
        if self.may_run:
            self._bring_up_to_date(job)
        export = self.store.artifact(job)
        return not export.facts(ExportFacts).not_callable if export.ok else None

    def _bring_up_to_date(self, job: Job[AnySpec]) -> bool:
        from paceline.workflow.retries import needs_another_try
        from paceline.workflow.runner import run_job

        if job.name not in self._has_run:
            needs_ran = list(map(self._bring_up_to_date, job.needs.values()))
            is_due = any(needs_ran) or needs_another_try(self.store.artifact(job), [job], True)
            if is_due:
                run_job(self.store.artifact(job), 1, afresh=False)
            self._has_run[job.name] = is_due
        return self._has_run[job.name]
