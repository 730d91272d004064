"""Which files of a folder or a repository a checkpoint needs."""

import json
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
WEIGHT_FILES = (
    ("model.safetensors",),
    ("model.safetensors.index.json", "model-*.safetensors"),
    ("pytorch_model.bin",),
    ("pytorch_model.bin.index.json", "pytorch_model-*.bin"),
)
# sentence-transformers lists its further layers here, each with a folder of its own.
MODULES = "modules.json"


def pin(model: Model, names: list[str], fetch: Fetch) -> Pin:
    files = needed_files(model, names, fetch) + module_files(model, names, fetch)
    config = _read_config(fetch("config.json"))
    watched = [name for name in (*SUPPORT_FILES, *WEIGHT_FILES[0], MODULES) if "*" not in name]
    return Pin(files, watched, estimate_weights_bytes(config), **vars(declared(config)))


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


def only_graph(model: Model, names: list[str]) -> str:
    """Name the graph of a repository that has nothing to export, or return "" if it has."""
    has_weights = model.weights == "random" or any(kind[0] in names for kind in WEIGHT_FILES)
    graphs = sorted(name for name in names if name.lower().endswith(".onnx"))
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
