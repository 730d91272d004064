"""Find the texts that stand-ins stand for. No file of a run holds them, so the config is read."""

import contextlib
import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from paceline.store.artifacts import write_whole
from paceline.support.commands import output_of
from paceline.support.credentials import digest_of, private_texts, reveal
from paceline.support.errors import PacelineError
from paceline.support.masking import mask_texts_of
from paceline.support.paths import DEFAULT_CONFIG, LOCK, RESULTS

# This lists the config files that runs have read, each as a path or as git's `COMMIT:PATH`.
SOURCES = RESULTS / "plan" / "sources.json"
MOST_SOURCES = 20
# This names a private file with the run's texts, for its jobs on this machine. So they outlast an
# edit to the config, and are there if the config is no file.
VARIABLE = "PACELINE_PRIVATE_TEXTS"

_texts: dict[str, str] = {}
# A temporary file goes when it is dropped, so it is held until the process ends.
_shared_files: list[Any] = []
_sources: list[str] = []


class TextNotFound(PacelineError):
    """No config at hand has the text of a stand-in."""


def remember(data: Any, sources: Iterable[str | Path] = ()) -> None:
    """Take note of the private texts in plain data, and of the files that it came from."""
    commands, parts = private_texts(data)
    _texts.update({digest_of(text): text for text in (*commands, *parts)})
    if commands or parts:
        _sources.extend(map(str, sources))


def revealed(data: Any, holder: object) -> Any:
    """Put the texts back into what was read from `holder`, and mask them in all later messages."""

    def find(digest: str) -> str:
        try:
            return text_of(digest)
        except TextNotFound as error:
            raise TextNotFound(f"{holder} has {error}") from None

    whole = reveal(data, find)
    remember(whole)
    mask_texts_of(whole)
    return whole


def text_of(digest: str) -> str:
    if digest not in _texts and (file := Path(os.environ.get(VARIABLE, ""))).is_file():
        _texts.update(json.loads(file.read_bytes()))
    candidates = _candidates()
    while digest not in _texts:
        if not (source := next(candidates, "")):
            raise TextNotFound(
                f"a stand-in ({digest}) for a shell command or a part of a URL, and no config "
                "here has that text any more: use the config that it came from, or type the text "
                "in its place"
            )
        remember(_read(source), [source])
    return _texts[digest]


def source_files() -> list[str]:
    """List the files that this process has taken texts from."""
    return [_in_project(name) for name in dict.fromkeys(_sources) if os.path.isfile(name)]


def save_sources(project: Path = Path()) -> None:
    """Let later commands in that folder, and jobs on other nodes, find this process's texts."""
    if not _sources:
        return
    place = os.path.abspath if project != Path() else _in_project
    ours = [name if _is_in_git(name) else place(name) for name in _sources]
    names = list(dict.fromkeys([*ours, *_listed(project)]))
    kept = [name for name in names if _is_in_git(name) or (project / name).is_file()]
    write_whole(project / SOURCES, json.dumps(kept[: max(MOST_SOURCES, len(ours))]))


def share() -> None:
    """Hand the texts to child processes, in a private file that goes when this process ends."""
    if _texts:
        file = tempfile.NamedTemporaryFile("w", prefix="paceline-")  # noqa: SIM115
        json.dump(_texts, file)
        file.flush()
        _shared_files.append(file)
        os.environ[VARIABLE] = file.name


def _candidates() -> Iterator[str]:
    # Results may have come from anyone, so no command is ever taken from among them.
    listed = (n for n in _listed(Path()) if not Path(n).resolve().is_relative_to(RESULTS.resolve()))
    yield from dict.fromkeys([*listed, str(DEFAULT_CONFIG), str(LOCK)])


def _listed(project: Path) -> list[str]:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return [str(name) for name in json.loads((project / SOURCES).read_bytes())]
    return []


def _read(source: str) -> Any:
    """A source that is gone or broken has no texts, and the caller then says what is missing."""
    import yaml

    with contextlib.suppress(OSError, ValueError, yaml.YAMLError, PacelineError):
        if _is_in_git(source):
            return yaml.safe_load(output_of("git show", "git", "show", source))
        return yaml.safe_load(Path(source).read_text(encoding="utf-8-sig"))
    return None


def _is_in_git(source: str) -> bool:
    return bool(re.match(r"[0-9a-f]{40,}:", source))


def _in_project(name: str) -> str:
    path = Path(os.path.abspath(name))
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
