"""Turn config files into a planned project."""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from paceline.config.files import read_config
from paceline.config.keys import Config
from paceline.config.validation import plugins_named_in, validate
from paceline.plan.planner import make_plan
from paceline.plugins.loading import Plugins
from paceline.prepare.lock import Lock
from paceline.prepare.pinning import Pinning
from paceline.store import private_texts
from paceline.store.artifacts import Project, Store
from paceline.store.basis import lock_digest
from paceline.store.records import Basis
from paceline.support.masking import mask_texts_of
from paceline.support.paths import CACHE, DEFAULT_CONFIG
from paceline.workflow.claims import claim
from paceline.workflow.probing import Probe


def config_paths(files: Iterable[Path], settings: Mapping[str, Any]) -> list[Path]:
    """Choose the config files. The default is used only if no file and no model is given."""
    files = list(files)
    return files if files or "models" in settings else [DEFAULT_CONFIG]


def load_config(files: Iterable[Path], settings: Mapping[str, Any]) -> Config:
    """Merge the files and settings as Snakemake does, and validate the result."""
    from snakemake.utils import update_config

    merged: dict[str, Any] = {}
    for path in config_paths(files, settings):
        private_texts.remember(raw := read_config(path), [path])
        update_config(merged, raw)
    update_config(merged, settings)
    return validate(private_texts.revealed(merged, "the config"))


def config_plugins(files: Iterable[Path]) -> Plugins:
    """Load the plug-ins that a config would have, without validating the rest of it."""
    paths = list(files) or [path for path in [DEFAULT_CONFIG] if path.exists()]
    return plugins_named_in({k: v for path in paths for k, v in read_config(path).items()})


def store_of(config: Config) -> Store:
    cache = config.cache or os.environ.get("PACELINE_CACHE") or CACHE
    return Store(Path(cache).expanduser())


def plan_project(
    config: Config,
    lock: Lock,
    save: bool,
    config_files: Mapping[str, str] | None = None,
    only: Collection[str] = (),
) -> Project:
    """Pin and plan a config. `config_files` maps each file that it came from to its digest."""
    store = store_of(config)
    pinning = Pinning(lock, store.cache, config.loaded)
    pinning.install_own_code(config.factories, Probe(store, may_run=save))
    private_texts.remember(written := config.model_dump(mode="json", exclude_unset=True))
    mask_texts_of(written)
    schemas = (str(Path(name).with_name("schema.json")) for name in config_files or {})
    is_check = pinning.snapshots.as_committed = config.has_checkouts
    # A check names its config files, and another file at the usual place is the team's own.
    usual = [] if is_check else [str(DEFAULT_CONFIG), *private_texts.source_files()]
    configs = [*(config_files or {}), *usual]
    for name in (name for b in config.branches if b.checkout for name in b.checkout.files):
        pinning.fingerprints.watch(Path(name))
        configs += [name] if name.endswith((".yaml", ".yml", ".json")) else []
    pinning.snapshots.not_code += [*dict.fromkeys(configs), *schemas]
    named = [Path(file).expanduser() for file in config.plugins]
    known = {str(path.resolve()) for path in named}
    for path in [*named, *(Path(s.path) for s in config.loaded.added if s.path not in known)]:
        pinning.fingerprints.watch(path)
    plan = make_plan(pinning.with_hub_graphs(config), pinning, pinning.surroundings.of_worker, only)
    lock.notes += pinning.surroundings.notes()
    if save:
        lock.save()
        pinning.fingerprints.save()
    files = dict(config_files or {}) | pinning.fingerprints.watched
    basis = Basis(folder=os.getcwd(), files=files, lock=lock_digest(), refs=pinning.refs)
    basis.configs = list(config_files or {})
    basis.surveys, basis.effects = pinning.fingerprints.surveys, pinning.surroundings.effects
    if pinning.snapshots.digests:
        basis.trees, basis.not_code = pinning.snapshots.digests, pinning.snapshots.not_code
        basis.as_committed = is_check
    project = Project(plan, store, basis)
    if save:
        claim(project)
    return project
