"""Find which files a model needs, and pin them."""

import json
import os
import sys
from collections.abc import Callable, Iterable
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from paceline.models.declared import Declared, declared
from paceline.plan.config import Model
from paceline.plan.digests import digest
from paceline.plan.jobs import Source
from paceline.plan.tasks import DEFAULT_TASK, estimate_weights_bytes
from paceline.store.fingerprints import Fingerprints
from paceline.support.errors import PacelineError
from paceline.support.files import files_under

HUB_TIMEOUT_S = 30
MOST_LISTED = 20
TOKENIZER_FILES = (
    *("tokenizer.json", "tekken.json", "*vocab*.json", "vocab.*", "merges.txt"),
    *("*.model", "tokenizer.model*", "*.spm", "*.codes"),
)
PREPROCESSOR = "preprocessor_config.json"
PROCESSOR = "processor_config.json"
SUPPORT_FILES = (
    "config.json",
    PREPROCESSOR,
    PROCESSOR,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    *TOKENIZER_FILES,
)
# Safetensors files come first, because they cannot run code as they load.
WEIGHT_FILES = (
    ("model.safetensors",),
    ("model.safetensors.index.json", "model-*.safetensors"),
    ("pytorch_model.bin",),
    ("pytorch_model.bin.index.json", "pytorch_model-*.bin"),
)
# sentence-transformers lists its further layers here, each with a folder of its own.
MODULES = "modules.json"


# It takes the name of a model's file, and returns its local path.
Fetch = Callable[[str], Path]


class HubPin(Declared):
    commit: str
    files: dict[str, int]  # with their sizes
    weights_bytes: int
    # For a ready graph, these are its file, and the usual sizes of its dynamic axes.
    graph: str = ""
    usual_shape: dict[str, int] = {}


def matching(names: Iterable[str], patterns: Iterable[str]) -> list[str]:
    return sorted(n for n in names if "/" not in n and any(fnmatch(n, p) for p in patterns))


def needed_files(model: Model, names: list[str], fetch: Fetch | None = None) -> list[str]:
    """List the files that the model needs. With `fetch`, shard names are read from the index."""
    if "config.json" not in names:
        raise PacelineError(f"{model.id} has no config.json, so it is not a transformers model")
    weights: tuple[str, ...] | None
    weights = next((patterns for patterns in WEIGHT_FILES if patterns[0] in names), None)
    if model.weights == "random":
        weights = ()
    if weights is None:
        raise PacelineError(
            f"{model.id} has no model.safetensors or pytorch_model.bin; try `weights: random`"
        )
    code = ["*.py"] if model.trust_remote_code else []
    if not (fetch and weights and weights[0].endswith(".index.json")):
        return matching(names, [*SUPPORT_FILES, *weights, *code])
    shards = set(dict(_read_config(fetch(weights[0])).get("weight_map", {})).values())
    if missing := sorted(map(str, shards - set(names))):
        raise PacelineError(f"{model.id} lacks {missing[0]}, which {weights[0]} names")
    return sorted({*matching(names, [*SUPPORT_FILES, weights[0], *code]), *shards})


def module_files(model: Model, names: list[str], fetch: Fetch) -> list[str]:
    """List the weights of further layers. No task runs them, but a change to them counts."""
    if MODULES not in names or model.weights == "random":
        return []
    try:
        folders = [
            PurePosixPath(entry["path"]) for entry in json.loads(fetch(MODULES).read_bytes())
        ]
    except (ValueError, LookupError, TypeError) as error:
        raise PacelineError(f"the {MODULES} of {model.id} is no list of modules: {error}") from None
    choices = ([str(f / kind[0]) for kind in WEIGHT_FILES[::2]] for f in folders if f.parts)
    return sorted({name for files in choices for name in [n for n in files if n in names][:1]})


def pin_hub_model(model: Model) -> HubPin:
    from huggingface_hub import hf_hub_download

    try:
        commit, sizes = _listing(model)

        def fetch(name: str) -> Path:
            return Path(hf_hub_download(model.id, name, revision=commit))

        if graph := model.file or _only_graph(model, list(sizes)):
            return _pin_graph(model, graph, commit, sizes, fetch)
        needed = needed_files(model, list(sizes), fetch) + module_files(model, list(sizes), fetch)
        files = {name: sizes[name] for name in needed}
        config = _read_config(fetch("config.json"))
    except PacelineError:
        raise
    except Exception as error:  # The Hub's client has no one base class for its errors.
        raise PacelineError(
            f"{model.id} is not a local folder, and the Hub did not give it: "
            + " ".join(str(error).split())[:300]
        ) from None
    size = max(sum(files.values()), estimate_weights_bytes(config))
    return HubPin(commit=commit, files=files, weights_bytes=size, **vars(declared(config)))


def _only_graph(model: Model, names: list[str]) -> str:
    """Name the graph of a repository that has nothing to export, or return "" if it has."""
    has_weights = model.weights == "random" or any(kind[0] in names for kind in WEIGHT_FILES)
    graphs = _graphs_in(names)
    if (has_weights and "config.json" in names) or not graphs:
        return ""
    if len(graphs) > 1:
        raise PacelineError(f"{model.id} has several graphs; choose a `file`: {_listed(graphs)}")
    return graphs[0]


def _pin_graph(
    model: Model, graph: str, commit: str, sizes: dict[str, int], fetch: Fetch
) -> HubPin:
    """Only the graph itself says which files hold its weights, so it is fetched now."""
    from paceline.models.graph_inputs import usual_shape
    from paceline.models.graphs import external_files, input_infos, read_graph

    graph = str(PurePosixPath(graph))
    if graph not in sizes:
        graphs = _graphs_in(sizes)
        hint = f"it has: {_listed(graphs)}" if graphs else "it has no .onnx file"
        raise PacelineError(f"{model.id} has no `{graph}`; {hint}")
    path = fetch(graph)
    weights = [str(PurePosixPath(graph).parent / name) for name in external_files(path)]
    for name in (name for name in weights if name not in sizes):
        raise PacelineError(f"{graph} keeps weights in {name}, which {model.id} lacks")
    files = {name: sizes[name] for name in [graph, *weights]}
    return HubPin(
        commit=commit,
        files=files,
        task="",
        weights_bytes=sum(files.values()),
        graph=graph,
        usual_shape=usual_shape(input_infos(read_graph(path))),
    )


def _graphs_in(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if name.lower().endswith(".onnx"))


def _listed(names: list[str]) -> str:
    more = f", and {len(names) - MOST_LISTED} more" if len(names) > MOST_LISTED else ""
    return ", ".join(names[:MOST_LISTED]) + more


def _listing(model: Model) -> tuple[str, dict[str, int]]:
    """Return the commit and each file's size, from the Hub or, when offline, from its cache."""
    from huggingface_hub import HfApi, errors, snapshot_download

    try:
        info = HfApi().model_info(
            model.id, revision=model.revision, files_metadata=True, timeout=HUB_TIMEOUT_S
        )
        return str(info.sha), {file.rfilename: file.size or 0 for file in info.siblings or []}
    except (errors.HfHubHTTPError, errors.HFValidationError):
        raise
    except Exception as unreachable:  # Each release of the client has another HTTP library.
        cached: dict[str, Any] = {
            "revision": model.revision,
            "allow_patterns": model.file or "config.json",
        }
        try:
            snapshot = Path(snapshot_download(model.id, local_files_only=True, **cached))
        except OSError:
            raise unreachable from None
    print(
        f"warning: the Hub is out of reach, so {model.id} is pinned to the cached commit "
        f"{snapshot.name[:10]}; --update moves it",
        file=sys.stderr,
    )
    return snapshot.name, {name: (snapshot / name).stat().st_size for name in files_under(snapshot)}


def hub_source(model: Model, pin: HubPin) -> Source:
    files, size = tuple(pin.files), pin.weights_bytes
    if pin.graph:
        named: dict[str, Any] = {"hub_file": pin.graph, "usual_shape": pin.usual_shape}
        return Source("graph", pin.commit, files, model.id, size, **named)
    modules = tuple(name for name in files if "/" in name)
    return Source("hub", pin.commit, files, model.id, size, **_choices(model, pin), modules=modules)


def local_source(model: Model, fingerprints: Fingerprints) -> Source:
    path = Path(model.id).expanduser()
    try:
        if model.is_graph:
            folder = path.parent
            files = [path.name, *fingerprints.remembered("weights", path, _weight_files)]
            for name in (name for name in files if not (folder / name).is_file()):
                raise PacelineError(f"{path} keeps weights in {folder / name}, which is missing")
        else:
            folder, files = path, needed_files(model, os.listdir(path), path.joinpath)
            inner = (str(file.relative_to(path)) for file in path.glob("*/*"))
            files += module_files(model, [*os.listdir(path), *inner], path.joinpath)
        contents = fingerprints.of_files(folder / name for name in files)
        # Watch absent files too: one that appears later would be read, or replace another.
        expected = [] if model.is_graph else [*SUPPORT_FILES, *WEIGHT_FILES[0], MODULES]
        for name in (name for name in [*files, *expected] if "*" not in name):
            fingerprints.watch(folder / name)
        config = {} if model.is_graph else _read_config(folder / "config.json")
    except OSError as error:
        raise PacelineError(f"cannot read {error.filename}: {error.strerror}") from None
    kind: Literal["graph", "folder"] = "graph" if model.is_graph else "folder"
    size = max(sum((folder / n).stat().st_size for n in files), estimate_weights_bytes(config))
    version = local_version(kind, files, contents)
    found = Declared(task=DEFAULT_TASK)
    if config:
        known = fingerprints.remembered("declared", folder / "config.json", _declared_in)
        found = Declared.model_validate(known)
    return Source(kind, version, tuple(files), str(folder), size, **_choices(model, found))


def local_version(kind: str, files: Iterable[str], contents: list[str]) -> str:
    # A graph's file name does not matter, and the graph itself names its weight files.
    return digest(contents if kind == "graph" else [list(files), contents])


def _choices(model: Model, found: Declared) -> dict[str, Any]:
    return found.model_dump(include=set(Declared.model_fields)) | {
        "trust_remote_code": model.trust_remote_code,
        "has_random_weights": model.weights == "random",
    }


def _declared_in(config: Path) -> dict[str, str]:
    return declared(_read_config(config)).model_dump()


def _read_config(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise PacelineError(f"{path} is not a model's config: {error}") from None


def _weight_files(path: Path) -> list[str]:
    from paceline.models.graphs import external_files

    return external_files(path)
