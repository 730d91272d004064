"""The download stage: a model's pinned files, in one folder."""

import os
import re
import shutil
from pathlib import Path

from paceline.models.sources import local_version
from paceline.plan.jobs import Source
from paceline.store.artifacts import Artifact, file_digest
from paceline.store.records import Facts
from paceline.support.errors import PacelineError

FILES = "files"
GRAPH = "paceline-graph.onnx"


def download(artifact: Artifact[Source], folder: Path) -> Facts:
    source, target = artifact.spec, folder / FILES
    target.mkdir()
    # The Hub's client shows progress only on a terminal, unless this is set.
    os.environ |= {"TQDM_POSITION": "-1", "TQDM_MININTERVAL": "5"}
    if source.hub_file:
        _copy_graph(source, target)
    elif source.kind == "hub":
        for name in source.files:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (target / name).symlink_to(_fetch(source, name))
    elif source.kind != "factory":
        _snapshot(source, target)
    return Facts()


def _copy_graph(source: Source, target: Path) -> None:
    """These are copies, since onnx refuses weights that lie behind a link."""
    for name in source.files:
        beside = Path(name).relative_to(Path(source.hub_file).parent)
        copy = target / (GRAPH if name == source.hub_file else beside)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(_fetch(source, name), copy)


def _fetch(source: Source, name: str) -> Path:
    """Download a file into the Hub's own cache, which other tools share."""
    from huggingface_hub import hf_hub_download

    def link(force: bool) -> Path:
        path = hf_hub_download(source.location, name, revision=source.version, force_download=force)
        return Path(path)

    try:
        path = link(force=False)
        if _is_damaged(path):
            path = link(force=True)
    except Exception as error:  # The Hub's client has no one base class for its errors.
        raise PacelineError(f"cannot download {name} of {source.location}: {error}") from error
    return path.resolve()


def _is_damaged(link: Path) -> bool:
    """Check a large file against its name, which is its SHA-256. The Hub's cache never rechecks.

    Only the first link has that name: with Xet storage it leads on to a file under another hash.
    """
    name = link.readlink().name if link.is_symlink() else ""
    return bool(re.fullmatch("[0-9a-f]{64}", name)) and file_digest(link) != name


def _snapshot(source: Source, target: Path) -> None:
    """Copy a local model, so that an edit during the run cannot pass under the old digest."""
    names = [GRAPH, *source.files[1:]] if source.kind == "graph" else source.files
    for original, name in zip(source.files, names, strict=True):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(Path(source.location, original), target / name)
    contents = [file_digest(target / name) for name in names]
    if local_version(source.kind, source.files, contents) != source.version:
        raise PacelineError(f"the model in {source.location} changed during the run: run again")
