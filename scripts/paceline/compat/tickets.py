"""The released `Ticket`, which held all of a plan's jobs in one file. It now lists job files."""

import json
from dataclasses import dataclass
from pathlib import Path

from paceline.plan.digests import digest
from paceline.plan.jobs import AnySpec, Job
from paceline.store import job_files
from paceline.store.artifacts import RESULTS, Store, write_whole
from paceline.support.credentials import Credentials

FOLDER = RESULTS / "jobs" / "plans"
VARIABLE = "PACELINE_TICKET"
Key = tuple[str, str]


@dataclass(frozen=True)
class Ticket:
    store: Store
    jobs: dict[Key, Job[AnySpec]]
    resource_names: list[str]
    afresh: frozenset[Key] = frozenset()

    def save(self) -> Path:
        files = {job_files.job_file(job): job for job in self.jobs.values()}
        for file, job in files.items():
            job_files.write(file, job_files.document_of(job, self.store), Credentials())
        listing = [str(self.store.cache), list(files), self.resource_names, sorted(self.afresh)]
        write_whole(path := FOLDER / f"{digest(listing)}.json", json.dumps(listing))
        return path


def load(path: Path) -> Ticket:
    cache, files, names, afresh = json.loads(path.read_bytes())
    jobs = {(job.stage, job.name): job for job in map(job_files.JobReader().__getitem__, files)}
    return Ticket(Store(Path(cache)), jobs, names, frozenset(map(tuple, afresh)))
