"""Answer the planner's questions about models, from the lock, the disk and the Hub."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from paceline.config.keys import Config, Model, ModelOverride
from paceline.plugins.requests import Source, UserFile
from paceline.prepare.lock import Lock
from paceline.prepare.models import sources
from paceline.store.fingerprints import Fingerprints
from paceline.support.errors import PacelineError

Entry = TypeVar("Entry", bound=ModelOverride)


class ModelPinning:
    def __init__(self, lock: Lock) -> None:
        self.lock = lock
        self.fingerprints = Fingerprints()
        self._lock_at: Callable[[str], Lock] = functools.cache(lambda path: Lock(path=Path(path)))
        self._refusals: dict[str, PacelineError] = {}

    def user_file(self, path: str) -> UserFile:
        file = Path(path).expanduser()
        self.fingerprints.watch(file)
        return UserFile(self.fingerprints.of_files([file])[0], str(file))

    def shape_of_arrays(self, path: str) -> dict[str, int]:
        from paceline.prepare.models.user_files import shape_of_arrays

        return dict(self.fingerprints.remembered("shape", Path(path).expanduser(), shape_of_arrays))

    def source(self, model: Model) -> Source:
        source, code = self._own_files(model), {}
        own = self._lock_at(model.lock).pins.models if model.lock else {}
        for name in source.code:
            key, pin_code = f"{name}@main code alone", functools.partial(sources.pin_code, name)
            pin = own.get(key) or self.lock.pinned(self.lock.pins.models, key, pin_code)
            code[name] = pin.commit, tuple(pin.files)
        return dataclasses.replace(source, code=code)

    def _own_files(self, model: Model) -> Source:
        if _is_local(model):
            return sources.local_source(model, self.fingerprints)
        key = f"{model.id}@{model.revision or 'main'}"
        if model.trust_remote_code:
            key += " with code"
        if model.weights == "random":
            key += " without weights"
        own = self._lock_at(model.lock).pins.models if model.lock else {}
        whole = own.get(key) or self.lock.pins.models.get(key)
        # A repository's only graph is pinned with the repository.
        if model.file and not (whole and whole.graph == model.file):
            key += f" file {model.file}"
        if key in own:
            return sources.hub_source(model, own[key])
        if key in self._refusals:
            raise self._refusals[key]
        try:
            pin = self.lock.pinned(self.lock.pins.models, key, lambda: sources.pin_hub_model(model))
        except PacelineError as error:
            self._refusals[key] = error
            raise
        return sources.hub_source(model, pin)

    def with_hub_graphs(self, config: Config) -> Config:
        """Give `file` to each model whose repository holds one graph, and nothing to export."""

        def found(entry: Entry, model: Model) -> Entry:
            with contextlib.suppress(PacelineError):
                is_pinned = model.file or model.kind.is_code or _is_local(model)
                is_open = entry.id == model.id and not is_pinned
                if is_open and (file := self.source(model).hub_file):
                    return entry.model_copy(update={"file": file})
            return entry

        branches = []
        for branch in config.branches:
            if checkout := branch.checkout:
                whole = {"models": [found(model, model) for model in checkout.models]}
                branches.append(
                    branch.model_copy(update={"checkout": checkout.model_copy(update=whole)})
                )
                continue
            applied = {k: m for m in config.models_of(branch) for k in (m.family, m.name)}
            own = {key: found(entry, applied[key]) for key, entry in branch.models.items()}
            branches.append(branch.model_copy(update={"models": own}) if own else branch)
        is_used = not all(branch.checkout for branch in branches)
        models = [found(model, model) if is_used else model for model in config.models]
        changed = {"models": models, "branches": branches}
        return config.model_copy(
            update={k: v for k, v in changed.items() if v != getattr(config, k)}
        )


def _is_local(model: Model) -> bool:
    return not model.file and (bool(model.kind.suffixes) or Path(model.id).expanduser().is_dir())
