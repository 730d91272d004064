"""The config that `paceline ci` runs: the base as its commit has it, and the change as it is."""

import filecmp
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from paceline.commands.ci import packages
from paceline.commands.ci.packages import Keys
from paceline.commands.ci.policy import Policy
from paceline.commands.ci.trees import Tree, lock_in
from paceline.commands.ci.unseen import unseen_changes
from paceline.config.devices import Device
from paceline.config.keys import Branch, Config, Model
from paceline.plan.digests import plugin_digest
from paceline.plugins.loading import PROTOCOLS, load_plugins
from paceline.prepare.snapshots import Snapshots
from paceline.store.fingerprints import Fingerprints
from paceline.support.errors import PacelineError
from paceline.support.paths import RESULTS
from paceline.workflow.loading import store_of

ACCEPT = "if that is meant, run with --accept-policy"
# These keys of a checkout say nothing of what it runs.
INCIDENTAL = ("root", "folder", "commit", "lock", "files", "keeps_decoding")


@dataclass
class Side:
    branch: Branch
    tree: Tree
    models: list[Model]
    devices: list[Device]
    # It runs the repository's own code and pins, and not only a stack that the config names.
    is_repository: bool


@dataclass
class Sides:
    """`old` is the base's config, or the change's if the base has none."""

    old: Config
    new: Config
    base: Tree
    head: Tree
    config_files: list[Path]
    is_accepted: bool
    remarks: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._follow_a_rename()
        self.policy = Policy(self.old, self.new, self.is_accepted)
        self._held = self.policy.config()
        not_code = [RESULTS, store_of(self.new).cache, *self.config_files]
        self._snapshots = Snapshots(Fingerprints(), list(map(str, not_code)), as_committed=True)

    def config(self) -> Keys:
        self._require_same_metrics()
        others = self._others()
        sides = [self._baseline(others[0]), *others]
        branches = list(map(self._branch, sides))
        self._require_all_measured(sides, branches)
        self._require_a_difference(sides, branches)
        models = {m.name: side.tree.placed(m) for side in sides for m in side.models}
        config: Keys = _plain(self._held, exclude={"models", "branches", "devices"}) | {
            "models": [
                _plain(m, include={"id", "factory"}) | {"name": m.name} for m in models.values()
            ],
            "branches": branches,
            "plugins": self._plugins(self.head),
        }
        if not self._have_default_devices:
            config["devices"] = list({d.name: _plain(d) for s in sides for d in s.devices}.values())
        if (data := self._held.quality.data) and data == self.old.quality.data:
            edit = f"quality: the texts in {data} are edited"
            if not _are_equal(theirs := self.base.path(data), data) and os.path.exists(theirs):
                config["quality"]["data"] = theirs if self.policy.holds_back(edit) else data
        self._remark_on_untracked(sides)
        return config

    def _follow_a_rename(self) -> None:
        """If a lone model has a new name and file, the base's own is still its baseline."""
        (was, *more), (now, *others) = self.old.models, self.new.models
        is_replaced = not (more or others or was.name == now.name or self.base.has(now, self.head))
        if is_replaced and (self.is_accepted or not self.head.has(was, self.base)):
            branches = [
                b.model_copy(
                    update={
                        "models": {now.name if k == was.name else k: o for k, o in b.models.items()}
                    }
                )
                for b in self.old.branches
            ]
            renamed = [was.model_copy(update={"name": now.name})]
            self.old = self.old.model_copy(update={"models": renamed, "branches": branches})
            self.remarks.append(f"The base's {was.name} is the baseline of {now.name}.")

    @property
    def _first(self) -> tuple[Config, Branch]:
        """The baseline is the base's, unless a change to another one has been accepted."""
        was, now = (_branches_of(config)[0] for config in (self.old, self.new))
        is_other = was.name != now.name
        if is_other and not self.policy.holds_back(f"the baseline {was.name} → {now.name}"):
            return self.new, now
        return self.old, was

    def _others(self) -> list[Side]:
        was = {branch.name: branch for branch in _branches_of(self.old)[1:]}
        now = {branch.name: (self.new, branch) for branch in _branches_of(self.new)[1:]}
        for name in (name for name in was if name not in now):
            if self.policy.holds_back(f"the branch {name} is dropped"):
                now[name] = self.old, was[name]
        first = self._first[1]
        now.pop(first.name, None)
        # Of several refs of this repository, only `HEAD` stands for the change.
        refs = [b for _, b in now.values() if b.git and packages.is_here(b.git.url, self.head)]
        sides = []
        for config, branch in now.values():
            is_fixed = refs[1:] and branch in refs and branch.git and branch.git.ref != "HEAD"
            devices = self._held_devices(was.get(branch.name, first), branch)
            models = self._held_models(was.get(branch.name, first), branch, devices)
            is_repository = not is_fixed and self._is_repository(config, branch)
            if not (is_repository or is_fixed) and branch.name in was:
                is_repository = self._is_repository(self.old, was[branch.name]) and (
                    self.policy.holds_back(f"the branch {branch.name} drops the repository's pins")
                )
            sides.append(Side(branch, self.head, models, devices, is_repository))
        return sides

    def _held_models(self, was: Branch, now: Branch, devices: list[Device]) -> list[Model]:
        old, models = {model.name: model for model in self.old.models_of(was)}, []
        for model in self.new.models_of(now):
            before = old.pop(model.name, None)
            held = self.policy.model(before, model, self._held, devices) if before else model
            models.append(self._with_same_records(before, held) if before else held)
        dropped = [
            m for m in old.values() if self.policy.holds_back(f"the model {m.name} is dropped")
        ]
        return models + [model for model in dropped if self.head.has(model, self.base)]

    def _with_same_records(self, before: Model, model: Model) -> Model:
        """Both sides are scored on one file, which is the base's until an edit is accepted."""
        if not (before.evaluate and (evaluate := model.evaluate)):
            return model
        for name, file in evaluate.own_metrics.items():
            edit = f"the metric {name} is edited"
            is_edited = name in before.evaluate.metrics and not _are_equal(
                self.base.path(file), file
            )
            if is_edited and self.policy.holds_back(edit):
                raise PacelineError(f"{edit}; {ACCEPT}")
        theirs, edit = self.base.path(evaluate.data), f"the records in {evaluate.data} are edited"
        is_edited = os.path.exists(theirs) and not _are_equal(theirs, evaluate.data)
        if is_edited and self.policy.holds_back(edit):
            evaluate = evaluate.model_copy(update={"data": theirs})
        return model.model_copy(update={"evaluate": evaluate})

    def _held_devices(self, was: Branch, now: Branch) -> list[Device]:
        if self._have_default_devices:
            return max(self.new.devices, self.old.devices, key=len)
        old, devices = {device.name: device for device in self.old.devices_of(was)}, []
        for device in self.new.devices_of(now):
            before = old.pop(device.name, None)
            devices.append(self.policy.device(before, device) if before else device)
        dropped = (
            d for d in old.values() if self.policy.holds_back(f"the device {d.name} is dropped")
        )
        return [*devices, *dropped]

    def _baseline(self, other: Side) -> Side:
        config, branch = self._first
        models = {model.name: model for model in self.new.models_of(branch)}
        models |= {m.name: m for m in self.old.models_of(branch) if self._stays(m.name, models)}
        ours = {model.name: model for model in other.models}
        kept = [
            self._judged_alike(model, ours.get(model.name))
            for model in models.values()
            if self.base.has(model, self.head)
        ]
        devices = {device.name: device for device in self.new.devices_of(branch)}
        for device in (d for d in self.old.devices_of(branch) if self._stays(d.name, devices)):
            devices[device.name] = self._beside(device, devices.get(device.name))
        return Side(
            branch, self.base, kept, [*devices.values()], self._is_repository(config, branch)
        )

    def _stays(self, name: str, of_the_change: dict[str, Any]) -> bool:
        return name in of_the_change or not self.is_accepted

    def _judged_alike(self, model: Model, other: Model | None) -> Model:
        keys = ["threshold", "scenarios", "evaluate"]
        if other and self.is_accepted:
            keys += ["shapes"] * (model.takes_shapes and other.takes_shapes)
            keys += ["tolerance"] * bool(other.tolerance)
        changed = (key for key in keys if other and getattr(model, key) != getattr(other, key))
        return model.model_copy(update={key: getattr(other, key) for key in changed})

    def _beside(self, device: Device, other: Device | None) -> Device:
        """Both sides of a heat run in one place, which is the one that the change asks for."""
        if not other:
            return device
        if device.place[:2] != other.place[:2]:
            move = f"the device {device.name} moves to other hardware"
            if self.policy.holds_back(move):
                raise PacelineError(f"{move}, where no heat can compare it; {ACCEPT}")
            return other
        keys = [
            "resources",
            *(["optional", *["tolerance"] * bool(other.tolerance)] * self.is_accepted),
        ]
        changed = (key for key in keys if getattr(device, key) != getattr(other, key))
        return device.model_copy(update={key: getattr(other, key) for key in changed})

    def _is_repository(self, config: Config, branch: Branch) -> bool:
        return not config.branches[1:] or packages.builds_repository(branch, self.head)

    @property
    def _have_default_devices(self) -> bool:
        branches = (*self.old.branches, *self.new.branches)
        are_used_whole = not any(branch.devices or branch.device_settings for branch in branches)
        return self.old.has_default_devices and self.new.has_default_devices and are_used_whole

    def _branch(self, side: Side) -> Keys:
        branch, tree, lock = side.branch, side.tree, lock_in(side.tree, self.head)
        keys, own = packages.own_stack(branch, tree), Keys()
        if side.is_repository:
            keys, own = self._with_repository(side, lock)
            has_factory = any(model.factory for model in side.models)
            own["has_code"] = has_factory and not branch.python
            own["commit"] = "" if tree.is_edited else tree.commit
        if tree is self.base and not self.is_accepted:
            was = self.old.models_of(branch)
            own["keeps_decoding"] = [model.name for model in was if not model.chooses_its_cells]
        own["files"] = [*map(str, self.config_files), *own.get("files", [])]
        if not self._have_default_devices:
            devices = list(map(_plain, side.devices))
            own["devices"] = [
                d | {"options": _own_files(d.get("options", {}), tree)} for d in devices
            ]
            keys |= {"devices": [device.name for device in side.devices]} if branch.devices else {}
        checkout = {
            "root": str(tree.root),
            "folder": str(tree.folder),
            "lock": lock,
            "plugins": self._plugins(tree),
            "models": [_plain(tree.placed(model)) | {"name": model.name} for model in side.models],
        }
        return {"name": branch.name, **keys, "checkout": checkout | own}

    def _with_repository(self, side: Side, lock: str) -> tuple[Keys, Keys]:
        given = side.branch, side.tree, side.devices, lock, self._snapshots
        try:
            return packages.with_repository(*given, side.tree)
        except PacelineError as error:
            if side.tree is self.head:
                raise
            # If the change's cannot be used either, that is what to mend.
            found = packages.with_repository(*given, self.head)
            if self.policy.holds_back("the base runs the change's packages"):
                raise PacelineError(
                    f"the base's packages cannot be used, so it would run the change's; {ACCEPT}. "
                    f"At the base, {error}"
                ) from None
            return found

    def _require_all_measured(self, sides: list[Side], branches: list[Keys]) -> None:
        shared = self._shared(sides)
        for what, advice in unseen_changes(self.base, shared, branches, self.config_files):
            if self.policy.holds_back(what):
                raise PacelineError(f"{what}: {advice}; or {ACCEPT}")

    def _shared(self, sides: list[Side]) -> list[str]:
        local = (m.id for m in sides[0].models if self.base.is_local(m))
        return [name for name in local if self.base.path(name) == name]

    def _plugins(self, tree: Tree) -> list[str]:
        """List a side's own plug-ins, and those of the other side that it has nothing like."""
        theirs = [
            path
            for path in map(self.base.path, self.old.plugins)
            if os.path.exists(os.path.expanduser(path))
        ]
        own, others = (
            (theirs, self.new.plugins) if tree is self.base else (self.new.plugins, theirs)
        )
        taken = _names_in(own) - _names_in([])
        return [*own, *(file for file in others if taken.isdisjoint(_names_in([file])))]

    def _require_same_metrics(self) -> None:
        """One run has one set of metrics, so the base's own cannot be kept in its place."""
        old, new = self.old.loaded, self.new.loaded
        for name in old.metrics.keys() & new.metrics.keys():
            codes = {plugin_digest(p.source_of[p.metrics[name]]) for p in (old, new)}
            gates = name in self._held.named_gates or old.metrics[name].default_gate
            edit = f"the plug-in of the gated metric {name} is edited"
            if gates and len(codes) > 1 and self.policy.holds_back(edit):
                raise PacelineError(f"{edit}; {ACCEPT}")

    def _require_a_difference(self, sides: list[Side], branches: list[Keys]) -> None:
        if self.old.branches[1:] or self.new.branches[1:]:
            return
        pythons = {side.branch.python for side in sides}
        if len(pythons) == 1 and None not in pythons and self.new.factories:
            raise PacelineError(
                "both sides would import the factory from the one `python`, so the base's code "
                "would not run; remove `python`"
            )
        old, new = (
            b
            | {
                "name": "",
                "checkout": {k: v for k, v in b["checkout"].items() if k not in INCIDENTAL},
            }
            for b in branches
        )
        has_own_files = any(map(branches[1]["checkout"].get, ("pinned_by", "installs", "has_code")))
        locks = (branch["checkout"]["lock"] for branch in branches)
        if old == new and not (has_own_files or new.get("setup")) and _are_equal(*locks):
            raise PacelineError(
                "nothing of the base would be measured: the repository pins no packages, and "
                "tracks none of the config's models; give the config `branches`"
            )

    def _remark_on_untracked(self, sides: list[Side]) -> None:
        if shared := self._shared(sides):
            self.remarks.append(
                f"Git does not track {', '.join(shared)}, so both sides ran one copy."
            )
        if not _are_equal(self.base.path(".python-version"), ".python-version"):
            self.remarks.append("The change edits .python-version, but both sides ran one Python.")
        if self.head.is_edited and any(s.branch.git and s.branch.git.build for s in sides[1:]):
            self.remarks.append("A `git.build` builds the commit, without the uncommitted changes.")
        if not sides[0].is_repository:
            name = sides[0].branch.name
            self.remarks.append(
                f"The baseline {name} has the base's models, and not its code or pins."
            )


def _branches_of(config: Config) -> list[Branch]:
    if config.branches[1:]:
        return config.branches
    return [config.branches[0].model_copy(update={"name": name}) for name in ("base", "head")]


def _plain(section: BaseModel, **choice: Any) -> Keys:
    return section.model_dump(mode="json", exclude_unset=True, exclude_none=True, **choice)


def _own_files(option: Any, tree: Tree) -> Any:
    """An option may name a file of the repository, which the change may have edited."""
    if isinstance(option, dict):
        return {key: _own_files(value, tree) for key, value in option.items()}
    own = tree.path(option) if isinstance(option, str) and option else ""
    return own if os.path.isfile(own) and not _are_equal(own, option) else option


def _are_equal(path: str, other: str | Path) -> bool:
    exist = {os.path.isfile(each) for each in (path, other)}
    return exist == {False} or (exist == {True} and filecmp.cmp(path, other, shallow=False))


def _names_in(files: list[str]) -> set[tuple[str, str]]:
    plugins = load_plugins(files)
    return {(kind, name) for kind in PROTOCOLS for name in getattr(plugins, kind)}
