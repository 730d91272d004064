"""The packages of one side: those that its repository pins, and those that its branch asks for."""

import importlib.metadata
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from paceline.commands.ci.trees import BASE, Tree
from paceline.config.devices import DEFAULT_RUNTIME, Device
from paceline.config.keys import Branch
from paceline.config.packages import (
    EXPORTER_PACKAGES,
    builds_of,
    local_path,
    package_name,
    runtime_of,
)
from paceline.prepare.branches import project, resolve
from paceline.prepare.branches.installed import probe
from paceline.prepare.lock import Lock
from paceline.prepare.snapshots import Snapshots
from paceline.support.errors import PacelineError

Keys = dict[str, Any]


def is_here(path: str | Path | None, tree: Tree) -> bool:
    return path is not None and Path(path).expanduser().resolve() in (Path.cwd(), tree.top)


def builds_repository(branch: Branch, tree: Tree) -> bool:
    sources = [branch.git.url if branch.git else None, *map(local_path, branch.pip)]
    return any(is_here(source, tree) for source in sources)


def own_stack(branch: Branch, tree: Tree) -> Keys:
    """Give a branch's keys, with the side's own copies of the files that they name."""
    pip = [_placed(entry, tree) for entry in branch.pip]
    return branch.model_dump(include={"python", "git", "setup", "conda"}, exclude_defaults=True) | {
        "pip": pip
    }


def with_repository(
    branch: Branch,
    tree: Tree,
    devices: list[Device],
    lock: str,
    snapshots: Snapshots,
    pinned_in: Tree,
) -> tuple[Keys, Keys]:
    """Give the keys of a branch that runs the repository at one commit, and of its checkout."""
    named = [path for path in map(local_path, branch.pip) if path and is_here(path, tree)]
    git = branch.git
    if git and is_here(git.url, tree):
        is_built = git.build or any(device.plugin.build_command for device in devices)
        named += [] if is_built else [Path(git.url)]
        git = git.model_copy(update={"ref": tree.commit}) if is_built else None
    rest = [entry for entry in branch.pip if not is_here(local_path(entry), tree)]
    keys = own_stack(branch.model_copy(update={"pip": rest, "git": git}), tree)
    installs = [os.path.relpath(path.resolve(), tree.top) for path in named]
    tree, root = pinned_in, pinned_in.root.resolve()
    file = project.pinning_file(tree.folder.resolve(), root)
    # A build of one's own says what its wheel needs, and the metadata may need that build.
    if not file or (git and file.name in (project.PYPROJECT, project.SETUP)):
        return keys, {"installs": installs}
    # It is read in a copy, since a build's backend litters the folder that it works in.
    copy, preferred = snapshots.of(tree.root).resolve(), _preferred(branch, devices, lock)
    (folder := copy / tree.folder.resolve().relative_to(root)).mkdir(parents=True, exist_ok=True)
    is_copied = (copy / file.relative_to(root)).exists()
    pinned = project.read_pins(
        copy / file.relative_to(root) if is_copied else file,
        folder if is_copied else tree.folder.resolve(),
        keys["pip"],
        preferred,
        is_here=not branch.python,
        with_project=not git,
        # The base ran its lock as it was, and a change must be able to mend that.
        may_be_stale=tree.root == BASE,
    )
    _require_agreement(keys["pip"], pinned)
    allows = [name + versions for name, versions in pinned.allows.items()]
    checkout: Keys = {"pinned_by": pinned.file, "allows": allows, "files": [os.path.relpath(file)]}
    if branch.python:
        return keys, checkout
    for path in pinned.paths:
        inside = next((path.relative_to(p) for p in (copy, root) if path.is_relative_to(p)), None)
        if inside is None or not path.is_dir():
            keys["pip"].append(str(path) if inside is None else f"./{tree.root / inside}")
        elif not (git and path == folder):
            installs.append(str(inside))
    keys["pip"] += _to_resolve(pinned, devices)
    pins = list(_to_install(pinned, devices))
    return keys, checkout | {"pins": pins, "installs": sorted(set(installs))}


def _placed(requirement: str, tree: Tree) -> str:
    path = local_path(requirement)
    return tree.path(path) if path and tree.path(path) != str(path) else requirement


def _preferred(branch: Branch, devices: list[Device], lock: str) -> dict[str, str]:
    """Within a range, take what the side would have run anyway."""
    if branch.python:
        return probe(os.path.expanduser(branch.python), "numpy", tuple(branch.setup)).packages
    locked = Lock(path=Path(lock)).pins.stock
    stocks = (locked.get(d.runtime) or resolve.stock_pins(d.runtime, d.plugin) for d in devices)
    usual = resolve.stock_pins(DEFAULT_RUNTIME)
    pins = [*resolve.host_pins(), *usual, *(pin for stock in stocks for pin in stock)]
    exact = (pin.split("==") for pin in pins if resolve.EXACT_PIN.fullmatch(pin))
    return {package_name(name): version for name, version in exact}


def _require_agreement(asked: list[str], pinned: project.Pinned) -> None:
    """A pin in the config would hide every change to the lock, so neither overrides the other."""
    for entry in (entry for entry in asked if package_name(entry) and not entry.endswith(".whl")):
        version = pinned.versions.get(name := package_name(entry))
        if version and not Requirement(entry).specifier.contains(version, prereleases=True):
            raise PacelineError(
                f"the config asks for {entry}, but {pinned.file} has {name} {version}: "
                "remove it from the branch's `pip`"
            )


def _is_lent(name: str, pinned: project.Pinned) -> bool:
    """The host lends its own torch and transformers, if the commit allows their versions."""
    if name not in EXPORTER_PACKAGES or pinned.urls.get(name, "").startswith("git+"):
        return False
    try:
        return SpecifierSet(pinned.allows[name]).contains(importlib.metadata.version(name), True)
    except importlib.metadata.PackageNotFoundError:
        return False


def _to_resolve(pinned: project.Pinned, devices: list[Device]) -> Iterator[str]:
    """These pins take the place of Paceline's own, so what else it needs is fitted to them."""
    builds, local = builds_of(devices[0].loaded), pinned.versions.keys() - pinned.urls.keys()
    for name in sorted((pinned.allows.keys() | pinned.urls.keys()) - local):
        if name in EXPORTER_PACKAGES:
            if not _is_lent(name, pinned):
                yield (
                    f"{name} @ {pinned.urls[name]}"
                    if name in pinned.urls
                    else name + pinned.allows[name]
                )
        elif name in pinned.urls and runtime_of(name, builds):
            yield f"{name} @ {pinned.urls[name]}"


def _to_install(pinned: project.Pinned, devices: list[Device]) -> Iterator[str]:
    has_no_card = "torch" in pinned.urls and all(device.hardware == "cpu" for device in devices)
    for name, url in sorted(pinned.urls.items()):
        if not (
            _is_lent(name, pinned) or (has_no_card and resolve.FOR_TORCH_ON_CARDS.fullmatch(name))
        ):
            yield f"{name} @ {url}"
