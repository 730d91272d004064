"""Send a job to a node that sees only the object store, with the user's files that it reads."""

import contextlib
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from paceline.plan.digests import digest, plugin_digest
from paceline.plan.jobs import AnySpec, Environment, Job
from paceline.plugins.loading import PluginSource
from paceline.plugins.requests import KindCode, UserFile
from paceline.prepare.branches.resolve import host_pins
from paceline.prepare.pinning import INTERPRETER
from paceline.store import job_files
from paceline.store.archives import StoredOutcome, keys_of, read_by
from paceline.store.artifacts import write_whole
from paceline.store.records import Record
from paceline.support.errors import PacelineError
from paceline.support.files import files_under
from paceline.support.paths import PACKAGE, RESULTS
from paceline.workflow.bucket import Bucket

RECEIVED = RESULTS / "received"
# These keys of a job file hold paths of the machine that planned it.
PATH_KEYS = ("path", "local_packages", "source", "plugins")


class Dispatch(Record):
    job_file: str
    text: str
    # The node must have this Python and these packages, since the jobs' digests name them.
    software: list[str]
    package: str
    # This gives the digest under which each of the user's files and folders is in the store.
    files: dict[str, str]
    # The job had ended like this before, and may reuse that product or add to it.
    before: StoredOutcome | None = None

    @property
    def earlier_archive(self) -> Path:
        return RECEIVED / f"{Path(self.job_file).stem}.tar"

    def relocated(self, data: Any, is_path: bool = False) -> Any:
        """Give a job file's content with the paths that its files have on this node."""
        if isinstance(data, dict):
            return {key: self.relocated(value, key in PATH_KEYS) for key, value in data.items()}
        if isinstance(data, list):
            return [self.relocated(value, is_path) for value in data]
        if is_path and data in self.files:
            return str(RECEIVED.absolute() / self.files[data] / _name_of(data))
        if is_path and isinstance(data, str) and Path(data).is_relative_to(self.package):
            return str(PACKAGE / Path(data).relative_to(self.package))
        return data

    def require_same_software(self) -> None:
        for planned, own in zip(self.software, _software(), strict=True):
            if planned != own:
                raise PacelineError(
                    f"the run was planned with {planned}, but its node has {own}: start the run "
                    "from the nodes' own image"
                )


def _software() -> list[str]:
    return [INTERPRETER, *host_pins()]


def _name_of(path: str) -> str:
    return Path(path).expanduser().resolve().name


def _key(name: str) -> str:
    return f"plan/{name}.json"


def send(bucket: Bucket, jobs: dict[Job[AnySpec], StoredOutcome | None]) -> None:
    """Each job comes with its earlier outcome, if its product may still serve."""
    files = {job: dict(_files_of(job)) for job in jobs}
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch, "files.tar")
        for path, key in {p: k for own in files.values() for p, k in own.items()}.items():
            _pack(Path(path).expanduser().resolve(), archive)
            bucket.store(f"files/{key}.tar", archive)
        for job, before in jobs.items():
            if before:
                bucket.fetch(keys_of(job).archive, archive)
                bucket.store(f"plan/{job.name}.tar", archive)
            dispatch = Dispatch(
                job_file=job_files.job_file(job),
                text=Path(job_files.job_file(job)).read_text(encoding="utf-8"),
                software=_software(),
                package=str(PACKAGE),
                files=files[job],
                before=before,
            )
            bucket.write(_key(job.name), dispatch.model_dump_json())


def _files_of(job: Job[AnySpec]) -> Iterator[tuple[str, str]]:
    for value in vars(job.spec).values():
        if isinstance(value, UserFile):
            yield value.path, digest([value.digest, _name_of(value.path)])
    for each in read_by(job):
        local = each.spec.local_packages if isinstance(each.spec, Environment) else ()
        for index, path in enumerate(local):
            yield path, digest([each.digest, index, _name_of(path)])
    for each in (job, *job.earlier):
        kinds = (v.source for v in vars(each.spec).values() if isinstance(v, KindCode) and v.name)
        for source in (PluginSource(*given) for given in (*each.plugins.added, *kinds)):
            if not Path(source.path).is_relative_to(PACKAGE):
                yield source.path, digest([plugin_digest(source), _name_of(source.path)])


def _pack(path: Path, archive: Path) -> None:
    with tarfile.open(archive, "w", dereference=True) as tar:
        for name in files_under(path, follow_links=True) if path.is_dir() else [""]:
            tar.add(path / name, str(Path(path.name, name)))


def receive(bucket: Bucket, name: str) -> Job[AnySpec]:
    """On a node, fetch a job's file and all that was sent with it."""
    dispatch = Dispatch.model_validate_json(content := bucket.read(_key(name)))
    write_whole(Path(dispatch.job_file), dispatch.text)
    write_whole(RECEIVED / f"{name}.json", content)
    if dispatch.before:
        bucket.fetch(f"plan/{name}.tar", dispatch.earlier_archive)
    for key in {key for key in dispatch.files.values() if not (RECEIVED / key).exists()}:
        with tempfile.TemporaryDirectory(dir=RECEIVED) as scratch:
            bucket.fetch(f"files/{key}.tar", archive := Path(scratch, "files.tar"))
            shutil.unpack_archive(archive, Path(scratch, key), filter="data")
            # Another job in this folder may have been quicker.
            with contextlib.suppress(OSError):
                Path(scratch, key).rename(RECEIVED / key)
    return job_files.job_in(dispatch.relocated(job_files.read(dispatch.job_file)))


def received(job_file: Path) -> Dispatch:
    return Dispatch.model_validate_json((RECEIVED / job_file.name).read_bytes())
