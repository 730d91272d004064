"""Short names and suites of models, from config/catalog.yaml."""

import functools
import os
from typing import Any

import yaml

from paceline.config.keys import Config, Model, ModelOverride
from paceline.support.paths import WORKFLOW_ROOT

SUITE = "suite:"


@functools.cache
def catalog() -> dict[str, dict[str, Any]]:
    return dict(yaml.safe_load((WORKFLOW_ROOT / "config/catalog.yaml").read_bytes()))


def members(model: Model) -> list[Model]:
    """List the models that an entry stands for. An unknown suite is kept for validation."""
    suite = model.id.startswith(SUITE) and catalog()["suites"].get(model.id.removeprefix(SUITE))
    given = model.model_dump(exclude_unset=True)
    entries = (_with_defaults(given | {"id": name}) for name in suite or [model.id])
    return [Model.model_validate(entry, context=model.loaded) for entry in entries]


def expand(config: Config) -> Config:
    models = [member for model in config.models for member in members(model)]
    branches = [
        branch.model_copy(update={"models": {n: _by_id(o) for n, o in branch.models.items()}})
        for branch in config.branches
    ]
    return config.model_copy(update={"models": models, "branches": branches})


def _entry(name: str) -> dict[str, Any]:
    """Look a model up by short name or id, unless a local path has that name."""
    models = catalog()["models"]
    by_id = (entry for entry in models.values() if entry["id"] == name)
    return {} if os.path.exists(name) else models.get(name) or next(by_id, {})


def _with_defaults(given: dict[str, Any]) -> dict[str, Any]:
    if not (entry := _entry(given["id"])):
        return given
    name = given.get("name") or given["id"].rpartition("/")[2]
    return entry | given | {"id": entry["id"], "name": name}


def _by_id(override: ModelOverride) -> ModelOverride:
    entry = _entry(override.id or "")
    return override.model_copy(update={"id": entry["id"]}) if entry else override
