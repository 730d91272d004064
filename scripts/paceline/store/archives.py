"""What a job leaves in an object store: its outcome, its log, and its product as one archive.

A folder would lose its links and its run bits there, and would not appear all at once.
"""

import json
import os
import shutil
import tarfile
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from paceline.plan.jobs import AnySpec, Job
from paceline.plugins.records import ONNX, PROGRAM
from paceline.plugins.requests import Export
from paceline.store.artifacts import DAMAGED, MANIFEST, Artifact, is_whole, looks_whole
from paceline.store.continued import CONTINUED
from paceline.store.records import Outcome
from paceline.support.errors import PacelineError
from paceline.support.paths import RESULTS

BROUGHT_BACK = RESULTS / "jobs" / "brought-back.txt"
# These name the machine's own paths, so each machine installs them from their pins.
INSTALLED = ("environment", "programs")
# The report reads only these jobs' outcomes, so their large products stay in the store.
NOT_BROUGHT_BACK = (*INSTALLED, "download", "build", "export", "compile")
# A job on a device reads these jobs' products, but not what they were made with.
SELF_CONTAINED = ("export", "inputs", "corpus", "records")


class Keys(NamedTuple):
    archive: str
    outcome: str
    log: str


class StoredOutcome(Outcome):
    made_from: list[str] = []


def keys_for(stage: str, name: str) -> Keys:
    return Keys(f"jobs/{stage}/{name}.tar", f"jobs/{stage}/{name}.json", f"logs/{stage}/{name}.log")


def keys_of(job: Job[object]) -> Keys:
    return keys_for(job.stage, job.name)


def read_by(job: Job[AnySpec]) -> list[Job[AnySpec]]:
    """List the earlier jobs whose products a job reads, each after its own needs."""
    found, waiting = set(), list(job.needs.values())
    while waiting:
        if (need := waiting.pop()) not in found:
            found.add(need)
            waiting += _behind(need) if job.device else need.needs.values()
    return [each for each in job.earlier if each in found]


def _behind(job: Job[AnySpec]) -> list[Job[AnySpec]]:
    if job.stage not in SELF_CONTAINED:
        return list(job.needs.values())
    spec = job.spec
    # A user would ship a ready file itself, and other formats link to the checkpoint.
    has_source = isinstance(spec, Export) and (spec.is_ready or spec.format not in (ONNX, PROGRAM))
    return [job.needs["download"]] if has_source else []


def pack(artifact: Artifact[AnySpec], copies: Path) -> None:
    """Write a job's three objects where Snakemake takes them from."""
    archive, outcome, log = (copies / key for key in keys_of(artifact.job))
    stored, root = StoredOutcome(**dict(artifact.outcome)), artifact.home.parents[1]
    for path in (archive, log):
        path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(archive, "w") as tar:
        for folder in _folders(artifact):
            for path in (folder, *sorted(folder.rglob("*"))):
                _add(tar, path, root)
    if artifact.ok:
        stored.made_from = json.loads((artifact.folder / MANIFEST).read_bytes())["made_from"]
    shutil.copyfile(artifact.log, log)
    outcome.write_text(stored.model_dump_json())


def _folders(artifact: Artifact[AnySpec]) -> list[Path]:
    """An extend job's pairs lie beside the heats that it added them to."""
    if not artifact.ok or artifact.job.stage in INSTALLED:
        return []
    heats = map(artifact.need, artifact.job.needs if artifact.job.stage == "extend" else ())
    longer = (Path(f"{heat.folder}{CONTINUED}") for heat in heats if heat.ok)
    return [artifact.folder, *filter(Path.exists, longer)]


def _add(tar: tarfile.TarFile, path: Path, root: Path) -> None:
    """A link to another product stays one. Any other, as into the Hub's cache, becomes its file."""
    name = str(path.relative_to(root))
    if path.is_symlink() and (target := path.resolve()).is_relative_to(root.resolve()):
        link = tarfile.TarInfo(name)
        link.type, link.linkname = tarfile.SYMTYPE, os.path.relpath(target, path.parent.resolve())
        tar.addfile(link)
    else:
        tar.add(path.resolve(), name, recursive=path.is_symlink())


def unpack(artifact: Artifact[AnySpec], archive: Path, outcome: Outcome) -> None:
    """Put a product in its place, unless that very one is there."""
    folder, root = artifact.home / outcome.hardware, artifact.home.parents[1]
    if outcome.failure or artifact.job.stage in INSTALLED:
        return
    artifact.home.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{artifact.home}.lock"):
        if _version_in(folder) == outcome.version and looks_whole(folder):
            return
        try:
            with tarfile.open(archive) as tar:
                names = [Path(name) for name in tar.getnames()]
                depth = len(folder.relative_to(root).parts)
                folders = [root / name for name in names if len(name.parts) == depth]
                if not all(each.resolve().is_relative_to(root.resolve()) for each in folders):
                    raise tarfile.TarError
                for each in folders:
                    shutil.rmtree(each, ignore_errors=True)
                tar.extractall(root, filter="data")
        except tarfile.TarError:
            folders = []
        if not (folders and all(map(is_whole, folders)) and _version_in(folder) == outcome.version):
            raise PacelineError(
                f"{keys_of(artifact.job).archive} is damaged in the store, or another run has "
                f"replaced it: run again with --forcerun {artifact.job.stage}"
            )


def _version_in(folder: Path) -> str | None:
    try:
        return str(json.loads((folder / MANIFEST).read_bytes())["outcome"]["version"])
    except DAMAGED:
        return None


def outcome_in(file: Path) -> Outcome:
    return Outcome.model_validate_json(file.read_bytes())
