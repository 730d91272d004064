"""Pin the files that a model's kind asks for, on the Hub or on the disk."""

import contextlib
import dataclasses
import functools
import sys
import time
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any

from paceline.config.keys import Model
from paceline.plan.digests import digest, plugin_digest
from paceline.plugins.requests import Pin, Source
from paceline.store.artifacts import file_stamp
from paceline.store.fingerprints import Fingerprints
from paceline.store.records import Record
from paceline.support.errors import MOST_LISTED, PacelineError, shortened
from paceline.support.files import files_under
from paceline.support.paths import RESULTS

HUB_TIMEOUT_S = 30
HUB_WAITS_S, BUSY_STATUSES = (1, 4, 10), (429, 500, 502, 503, 504)
ENTRY = "paceline-model"


class HubPin(Record):
    """A lock's entry. Its other fields are as in a Pin."""

    commit: str
    files: dict[str, int]  # with their sizes
    # If the model is one file, this is its name.
    graph: str = ""
    weights_bytes: int
    task: str
    generation: str = ""
    library: str = ""
    usual_shape: dict[str, int] = {}
    code_from: list[str] = []


def pin_hub_model(model: Model) -> HubPin:
    from huggingface_hub import hf_hub_download

    try:
        commit, sizes = _listing(model)
        if file := model.file or model.kind.only_file(model, list(sizes)):
            model = model.model_copy(update={"file": (file := str(PurePosixPath(file)))})
        if file and file not in sizes:
            others = sorted(n for n in sizes if n.lower().endswith(tuple(model.kind.suffixes)))
            hint = (
                f"it has: {shortened(others, most=MOST_LISTED)}"
                if others
                else "it has no such file"
            )
            raise PacelineError(f"{model.id} has no `{file}`; {hint}")
        pin = model.kind.pin(
            model,
            [file] if file else list(sizes),
            lambda name: Path(hf_hub_download(model.id, name, revision=commit)),
        )
    except PacelineError:
        raise
    except Exception as error:  # The Hub's client has no one base class for its errors.
        raise PacelineError(
            f"{model.id} is not a local folder, and the Hub did not give it: "
            + " ".join(str(error).split())[:300]
        ) from None
    for name in (name for name in pin.files if name not in sizes):
        raise PacelineError(f"{file} keeps weights in {name}, which {model.id} lacks")
    files = {name: sizes[name] for name in _own_first(file, pin.files)}
    found = {"files": files, "weights_bytes": max(sum(files.values()), pin.weights_bytes)}
    return HubPin(**pin._asdict() | found, commit=commit, graph=file)


def pin_code(repository: str) -> HubPin:
    """Pin the Python files of a repository from which another's model takes its classes."""
    try:
        commit, sizes = _listing(Model(id=repository))
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        raise PacelineError(
            f"its code is in {repository}, which the Hub did not give: {cause}"
        ) from None
    files = {name: size for name, size in sizes.items() if name.endswith(".py") and "/" not in name}
    return HubPin(commit=commit, files=files, weights_bytes=0, task="")


def hub_source(model: Model, pin: HubPin) -> Source:
    modules = () if pin.graph else tuple(name for name in pin.files if "/" in name)
    source = _source(model, pin, pin.commit, model.id, pin.graph)
    return dataclasses.replace(source, is_on_hub=True, hub_file=pin.graph, modules=modules)


def local_source(model: Model, fingerprints: Fingerprints) -> Source:
    path, kind = Path(model.id).expanduser(), model.kind
    folder, file = (path.parent, path.name) if kind.suffixes else (path, "")
    try:
        names = [file] if file else _files_in(path)
        # A kind may have to parse a large file, so it is asked again only if something changed.
        asked = [
            plugin_digest(model.loaded.source_of[kind]),
            model.weights,
            model.trust_remote_code,
        ]
        state = digest([asked, names, [file_stamp(folder / name) for name in names]])
        pin = Pin(
            *fingerprints.remembered("pin", path, lambda _: _pin(model, names, folder), state)
        )
        pin = pin._replace(files=_own_first(file, pin.files))
        for name in (name for name in pin.files if not (folder / name).is_file()):
            raise PacelineError(f"{path} keeps weights in {folder / name}, which is missing")
        contents = fingerprints.of_files(folder / name for name in pin.files)
        for name in (*pin.files, *pin.watched):
            fingerprints.watch(folder / name)
    except OSError as error:
        raise PacelineError(f"cannot read {error.filename}: {error.strerror}") from None
    size = max(sum((folder / name).stat().st_size for name in pin.files), pin.weights_bytes)
    version = local_version(bool(file), pin.files, contents)
    return _source(model, pin._replace(weights_bytes=size), version, str(folder), file)


def local_version(is_one_file: bool, files: Iterable[str], contents: list[str]) -> str:
    # A file's own name does not matter, and it names the files that belong to it.
    return digest(contents if is_one_file else [list(files), contents])


def _own_first(file: str, files: Iterable[str]) -> tuple[str, ...]:
    """The first is taken for the model's own file. A lock sorts them, and a kind may omit it."""
    return tuple(dict.fromkeys([file, *files] if file else files))


def _files_in(folder: Path) -> list[str]:
    """The folder may be the project's own, in which runs write."""
    names = files_under(folder, follow_links=True, hidden=False)
    return [n for n in names if not n.startswith(f"{RESULTS}/") and (folder / n).is_file()]


def _pin(model: Model, names: list[str], folder: Path) -> Pin:
    try:
        return model.kind.pin(model, names, folder.joinpath)
    except (PacelineError, OSError):
        raise
    except Exception as error:
        raise PacelineError(
            f"the kind `{model.kind.name}` cannot pin {model.id}: {error}"
        ) from None


def _source(model: Model, pin: Pin | HubPin, version: str, location: str, file: str) -> Source:
    return Source(
        version,
        _own_first(file, pin.files),
        location,
        pin.weights_bytes,
        entry=file and f"{ENTRY}{Path(file).suffix.lower()}",
        trust_remote_code=model.trust_remote_code and not file,
        has_random_weights=model.weights == "random" and not file,
        task=pin.task,
        generation=pin.generation,
        library=pin.library,
        usual_shape=pin.usual_shape,
        code=dict.fromkeys(pin.code_from, ("", ())),
    )


def _listing(model: Model) -> tuple[str, dict[str, int]]:
    """Return the commit and each file's size, from the Hub or, when offline, from its cache."""
    from huggingface_hub import errors

    try:
        info = _model_info(model)
        return str(info.sha), {file.rfilename: file.size or 0 for file in info.siblings or []}
    except Exception as error:  # Each release of the client has another HTTP library.
        is_refused = isinstance(error, errors.HfHubHTTPError | errors.HFValidationError)
        if (is_refused and not _is_busy(error)) or not (snapshot := _cached_snapshot(model)):
            raise
    print(
        f"warning: the Hub is out of reach, so {model.id} is pinned to the cached commit "
        f"{snapshot.name[:10]}; --update moves it",
        file=sys.stderr,
    )
    return snapshot.name, {name: (snapshot / name).stat().st_size for name in files_under(snapshot)}


def _model_info(model: Model) -> Any:
    """The Hub's client tries a download again, but not this request."""
    from huggingface_hub import HfApi

    ask = functools.partial(
        HfApi().model_info,
        model.id,
        revision=model.revision,
        files_metadata=True,
        timeout=HUB_TIMEOUT_S,
    )
    for wait_s in HUB_WAITS_S:
        try:
            return ask()
        except Exception as error:
            if not _is_busy(error):
                raise
        time.sleep(wait_s)
    return ask()


def _is_busy(error: Exception) -> bool:
    return getattr(getattr(error, "response", None), "status_code", 0) in BUSY_STATUSES


def _cached_snapshot(model: Model) -> Path | None:
    """Files that were fetched by their commit, as ours are, leave no ref in the cache."""
    from huggingface_hub import constants, snapshot_download

    needed = model.file or "config.json"
    with contextlib.suppress(OSError):
        cached: dict[str, Any] = {"revision": model.revision, "allow_patterns": needed}
        return Path(snapshot_download(model.id, local_files_only=True, **cached))
    folder = Path(constants.HF_HUB_CACHE, f"models--{model.id.replace('/', '--')}", "snapshots")
    found = [] if model.revision else [s for s in folder.glob("*") if (s / needed).exists()]
    return max(found, key=lambda snapshot: snapshot.stat().st_mtime, default=None)
