"""The download stage: a model's pinned files, in one folder."""

import os
import re
import shutil
from pathlib import Path

from paceline.plugins.requests import Source
from paceline.prepare.models.sources import local_version
from paceline.store.artifacts import Artifact, file_digest, write_whole
from paceline.store.records import Facts
from paceline.support.errors import PacelineError

FILES = "files"


def model_path(download: Artifact[Source]) -> Path:
    """Give the copy of the model's file, or of its folder."""
    return download.folder.absolute() / FILES / download.spec.entry


def download(artifact: Artifact[Source], folder: Path) -> Facts:
    """Local files are copied, so that an edit during the run cannot pass under the old digest."""
    source, copies = artifact.spec, []
    (folder / FILES).mkdir()
    # The Hub's client shows progress only on a terminal, unless this is set.
    os.environ |= {"TQDM_POSITION": "-1", "TQDM_MININTERVAL": "5"}
    for index, name in enumerate(source.files):
        own = _fetch(source, name) if source.is_on_hub else Path(source.location, name)
        beside = Path(name).relative_to(Path(source.hub_file).parent)
        copies.append(copy := folder / FILES / (beside if index else source.entry or beside))
        copy.parent.mkdir(parents=True, exist_ok=True)
        # onnx refuses weights that lie behind a link, so only a repository's folder gets links.
        if source.is_on_hub and not source.entry:
            copy.symlink_to(own)
        else:
            shutil.copyfile(own, copy)
    if copies and not source.is_on_hub:
        found = local_version(bool(source.entry), source.files, list(map(file_digest, copies)))
        if found != source.version:
            raise PacelineError(f"the model in {source.location} changed during the run: run again")
    for repository, (commit, names) in source.code.items():
        _add_code(Source(commit, names, repository), folder / FILES)
    return Facts()


def _add_code(code: Source, folder: Path) -> None:
    """Put another repository's code beside the model, so that nothing unpinned is fetched later."""
    for name in code.files:
        content, own = _fetch(code, name).read_bytes(), folder / name
        if own.exists() and own.read_bytes() != content:
            raise PacelineError(
                f"the model and {code.location}, which has its code, both have {name}"
            )
        write_whole(own, content)
    for config in folder.glob("*config.json"):
        write_whole(config, config.read_bytes().replace(f'"{code.location}--'.encode(), b'"'))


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
