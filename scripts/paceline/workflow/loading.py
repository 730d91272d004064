"""From config files to a planned project."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from paceline.paths import DEFAULT_CONFIG
from paceline.plan.config import Config
from paceline.plan.planner import make_plan
from paceline.plan.validation import validate
from paceline.store import RESULTS, Project, Store
from paceline.workflow.claims import claim
from paceline.workflow.config_files import read_config
from paceline.workflow.lock import Lock
from paceline.workflow.pinning import Pinning


def load_config(files: Iterable[Path], settings: Mapping[str, Any]) -> Config:
    """Files merge as in Snakemake. The default config is read only when nothing names a model."""
    from snakemake.utils import update_config

    files = list(files)
    merged: dict[str, Any] = {}
    for path in files if files or "models" in settings else [DEFAULT_CONFIG]:
        update_config(merged, read_config(path))
    update_config(merged, settings)
    return validate(merged)


def store_of(config: Config) -> Store:
    cache = config.cache or os.environ.get("PACELINE_CACHE") or RESULTS / "cache"
    return Store(Path(cache).expanduser())


def plan_project(config: Config, lock: Lock, save: bool) -> Project:
    store = store_of(config)
    pinning = Pinning(lock, store.cache)
    project = Project(make_plan(config, pinning), store)
    if save:
        lock.save()
        pinning.fingerprints.save()
        claim(project)
    return project
