"""Where jobs keep their products, and how a product is known to be whole."""

import hashlib
import json
import os
import stat
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Generic, TypeVar, overload

from paceline.plan.cells import Plan
from paceline.plan.digests import digest
from paceline.plan.jobs import ADVISORY_ROLES, AnySpec, Job, Spec, Unresolved
from paceline.plan.stages import STAGES
from paceline.store.records import Basis, Facts, Failure, Outcome
from paceline.store.rule_outputs import outputs_of
from paceline.support.files import files_under
from paceline.support.paths import RESULTS

MEASURED = RESULTS / "measured"
MANIFEST = "manifest.json"
TEXTS = "texts.npz"
MASKS = "masks.npz"
RECORDS, VECTORS, IN_BATCHES = "records.json", "vectors.npy", "in-batches.npy"
LEARNED = "learned.npz"
SAMPLES = "samples.json"
SCENARIO_LOGS = "scenario-logs"

# Reading a manifest raises one of these if the file is missing or malformed.
DAMAGED = (OSError, ValueError, LookupError, TypeError, AttributeError)

SomeFacts = TypeVar("SomeFacts", bound=Facts)
SomeSpec = TypeVar("SomeSpec", bound=AnySpec)


def profile_file(side: int) -> str:
    return f"profile-{side}.json"


def trace_file(side: int) -> str:
    return f"trace-{side}.json"


def write_whole(path: Path, text: str | bytes) -> None:
    """Write a file so that readers see all of it or none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".writing-") as scratch:
        partial = Path(scratch, path.name)
        partial.write_bytes(text.encode() if isinstance(text, str) else text)
        partial.replace(path)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_stamp(path: str | Path) -> list[int]:
    """Return a stamp that changes with the content. The ctime catches copies that keep mtime."""
    status = os.stat(path)
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def seal(folder: Path, outcome: Outcome, made_from: list[str]) -> None:
    """List a finished product's files, so that damage can be noticed, and give it its version."""
    _share(folder)
    files = {
        name: [file_digest(folder / name), *file_stamp(folder / name)]
        for name in files_under(folder)
    }
    contents = {name: known[0] for name, known in files.items()}
    outcome.version = digest([outcome.version, made_from, contents])
    manifest = {
        "format": 1,
        "outcome": outcome.model_dump(mode="json"),
        "made_from": made_from,
        "files": files,
    }
    write_whole(folder / MANIFEST, json.dumps(manifest))


def _share(folder: Path) -> None:
    """Let others read the files as the umask allows, since some libraries make them private."""
    os.umask(mask := os.umask(0o022))
    for path in (path for path in folder.rglob("*") if not path.is_symlink()):
        mode = stat.S_IMODE(path.stat().st_mode)
        if (shared := mode | (0o055 if mode & stat.S_IXUSR else 0o044) & ~mask) != mode:
            path.chmod(shared)


def reusable_outcome(folder: Path, made_from: list[str]) -> Outcome | None:
    """Return the stored outcome, if it came from the same needs and its files are undamaged."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        outcome = Outcome.model_validate(manifest["outcome"])
    except DAMAGED:
        return None
    is_fit = manifest.get("made_from") == made_from and outcome.complete
    return outcome if is_fit and is_whole(folder) else None


def is_whole(folder: Path) -> bool:
    """Check a product's files by their content, and note their stamps for `looks_whole`."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        for name, known in manifest["files"].items():
            if file_digest(folder / name) != known[0]:
                return False
            known[1:] = file_stamp(folder / name)
    except DAMAGED:
        return False
    write_whole(folder / MANIFEST, json.dumps(manifest))
    return True


@dataclass(frozen=True)
class Store:
    cache: Path

    def artifact(self, job: Job[Spec]) -> "Artifact[Spec]":
        return Artifact(self, job)


@dataclass(frozen=True)
class Project:
    plan: Plan
    store: Store
    basis: Basis | None = None


@dataclass(frozen=True)
class Artifact(Generic[Spec]):
    """A job's product, which may not have been made yet."""

    store: Store
    job: Job[Spec]

    @property
    def spec(self) -> Spec:
        return self.job.spec

    @property
    def folder(self) -> Path:
        return self.home / self.outcome.hardware if self.job.device else self.home

    @property
    def home(self) -> Path:
        """Return the job's folder. A hardware-dependent product has a subfolder per kind."""
        root = MEASURED if STAGES[self.job.stage].is_measured else self.store.cache
        return root / self.job.stage / self.job.name

    @property
    def outcome_path(self) -> Path:
        return Path(outputs_of(self.job).outcome)

    @property
    def log(self) -> Path:
        return RESULTS / "logs" / self.job.stage / f"{self.job.name}.log"

    @overload
    def need(self, role: str) -> "Artifact[AnySpec]": ...

    @overload
    def need(self, role: str, kind: type[SomeSpec]) -> "Artifact[SomeSpec]": ...

    def need(self, role: str, kind: type = object) -> "Artifact[object]":
        """Return the product that this job needs in a role. `kind` is the type of its spec."""
        assert isinstance(self.job.needs[role].spec, kind | Unresolved)
        return Artifact(self.store, self.job.needs[role])

    @cached_property
    def outcome(self) -> Outcome:
        try:
            return Outcome.model_validate_json(self.outcome_path.read_bytes())
        except (OSError, ValueError):
            roles = (role for role in self.job.needs if role not in self.job.tolerates)
            upstream = (self.need(role).outcome.failure for role in roles)
            return Outcome(failure=next(filter(None, upstream), self.failure("did not finish")))

    @property
    def ok(self) -> bool:
        return self.outcome.failure is None

    def failure(self, reason: str, **marks: bool) -> Failure:
        return Failure(stage=self.job.stage, reason=reason, log=str(self.log), **marks)

    def record(self, outcome: Outcome) -> None:
        """Write its rule's outputs. The outcome comes last, as it says that the job has ended."""
        outputs_of(self.job).link_to(None if outcome.failure else self.home / outcome.hardware)
        write_whole(self.outcome_path, outcome.model_dump_json())

    def facts(self, kind: type[SomeFacts]) -> SomeFacts:
        return kind.model_validate(self.outcome.facts)

    def made_from(self) -> list[str]:
        """List the role and version of each need that succeeded."""
        return versions_needed(self.job, lambda job: self.store.artifact(job).outcome)

    def is_outdated(self) -> bool:
        """Say whether it or one of its needs was remade since this project last saw it."""
        try:
            manifest = json.loads((self.folder / MANIFEST).read_bytes())
            is_behind = manifest["made_from"] != self.made_from()
            return bool(is_behind or manifest["outcome"]["version"] != self.outcome.version)
        except DAMAGED:
            return True


def versions_needed(job: Job[object], outcome_of: Callable[[Job[AnySpec]], Outcome]) -> list[str]:
    roles = sorted(job.needs.keys() - ADVISORY_ROLES)
    outcomes = {role: outcome_of(job.needs[role]) for role in roles}
    return [f"{role} {each.version}" for role, each in outcomes.items() if not each.failure]


def looks_whole(folder: Path) -> bool:
    """Check quickly that a product's files are intact, by their stamps and not their content."""
    try:
        files = json.loads((folder / MANIFEST).read_bytes())["files"]
        return all(file_stamp(f"{folder}/{name}") == known[1:] for name, known in files.items())
    except DAMAGED:
        return False
