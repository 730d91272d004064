"""Which files of a folder or a repository a checkpoint needs."""

import json
import re
from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import Any

from paceline.config.keys import Model
from paceline.kinds.checkpoint.declared import declared, estimate_weights_bytes
from paceline.plugins import Pin
from paceline.plugins.kind import Fetch
from paceline.support.errors import MOST_LISTED, PacelineError, shortened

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
WHOLE_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
INDEX = ".index.json"
WEIGHT_FILES = tuple(name + ending for name in WHOLE_WEIGHTS for ending in ("", INDEX))
# sentence-transformers lists its further layers here, each with a folder of its own.
MODULES = "modules.json"


def pin(model: Model, names: list[str], fetch: Fetch) -> Pin:
    files = needed_files(model, names, fetch) + module_files(model, names, fetch)
    config = _read_config(fetch("config.json"))
    watched = [name for name in (*SUPPORT_FILES, WEIGHT_FILES[0], MODULES) if "*" not in name]
    found = Pin(files, watched, estimate_weights_bytes(config), **vars(declared(config)))
    return found._replace(
        code_from=_code_elsewhere(files, fetch) if model.trust_remote_code else []
    )


def _code_elsewhere(files: list[str], fetch: Fetch) -> list[str]:
    """In `auto_map`, a class of another repository is written as `owner/name--module.Class`."""
    maps = [_read_config(fetch(name)).get("auto_map") for name in matching(files, ["*config.json"])]
    return sorted(set(re.findall(r'"([\w.-]+/[\w.-]+?)--', json.dumps(maps))))


def matching(names: Iterable[str], patterns: Iterable[str]) -> list[str]:
    return sorted(n for n in names if "/" not in n and any(fnmatch(n, p) for p in patterns))


def needed_files(model: Model, names: list[str], fetch: Fetch) -> list[str]:
    if "config.json" not in names:
        raise PacelineError(f"{model.id} has no config.json, so it is not a transformers model")
    support = matching(names, [*SUPPORT_FILES, *(["*.py"] if model.trust_remote_code else [])])
    if model.weights == "random":
        return support
    if not (weights := next((name for name in WEIGHT_FILES if name in names), None)):
        raise PacelineError(
            f"{model.id} has no model.safetensors or pytorch_model.bin; try `weights: random`"
        )
    index = _read_config(fetch(weights)) if weights.endswith(INDEX) else {}
    shards = set(dict(index.get("weight_map", {})).values())
    if missing := sorted(map(str, shards - set(names))):
        raise PacelineError(f"{model.id} lacks {missing[0]}, which {weights} names")
    return sorted({*support, weights, *shards})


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
    choices = ([str(f / name) for name in WHOLE_WEIGHTS] for f in folders if f.parts)
    return sorted({name for files in choices for name in [n for n in files if n in names][:1]})


def only_graph(model: Model, names: list[str]) -> str:
    """Name the graph of a repository that has nothing to export, or return "" if it has."""
    has_weights = model.weights == "random" or any(name in names for name in WEIGHT_FILES)
    graphs = sorted(name for name in names if name.lower().endswith((".onnx", ".gguf")))
    if (has_weights and "config.json" in names) or not graphs:
        return ""
    if len(graphs) > 1:
        choices = shortened(graphs, most=MOST_LISTED)
        raise PacelineError(f"{model.id} has several graphs; choose a `file`: {choices}")
    return graphs[0]


def _read_config(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise PacelineError(f"{path} is not a model's config: {error}") from None
