"""Tell the planner what lies around its jobs, and keep a record of that for `paceline check`."""

import functools
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from paceline.plan.digests import digest
from paceline.store import effects
from paceline.store.effects import Setup
from paceline.store.fingerprints import Fingerprints
from paceline.store.records import Effect
from paceline.support.commands import TOOLCHAIN_VARIABLES, tool_variables, variables_set_by
from paceline.support.scripts import files_named_in


class Surroundings:
    def __init__(self, fingerprints: Fingerprints) -> None:
        self._fingerprints = fingerprints
        self._seen: dict[tuple[Setup, tuple[tuple[str, str], ...]], Effect] = {}

    @property
    def effects(self) -> list[Effect]:
        return [effect for effect in self._seen.values() if effect.commands or effect.options]

    def of_setup(self, setup: Setup) -> str:
        return effects.summary(self._effect(setup, {}))

    def of_build(self, setup: Setup, command: str) -> str:
        """Add the scripts that the command calls. Those in the checkout come with the commit."""
        own = variables_set_by(setup) if self._effect(setup, {}).is_known else {}
        scripts = files_named_in(command, tool_variables() | own, runs_here=False)
        return digest([self.of_setup(setup), *map(self._fingerprints.watch, scripts)])

    def of_worker(self, setup: Setup, options: Mapping[str, Any]) -> tuple[str, str | None]:
        """Digest what a worker finds. If `setup` fails here, also give what little it showed."""
        named = effects.summary(self._effect((), dict(_texts_in(options))))
        tools = {name: os.environ.get(name) for name in TOOLCHAIN_VARIABLES}
        found = digest([self.of_setup(setup), named, self._inherited_libraries, tools])
        return found, None if self._effect(setup, {}).is_known else self.of_setup(setup)

    def notes(self) -> Iterator[str]:
        for name in sorted({name for e in self.effects for name in effects.outputs_of(e)}):
            yield (
                f"note: runs write {name}, so it is in no digest; "
                f"if they do not, delete {effects.WRITTEN}"
            )

    @functools.cached_property
    def _inherited_libraries(self) -> list[str]:
        folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
        found = (self._fingerprints.survey("libraries", Path(folder)) for folder in folders)
        return list(filter(None, found))

    def _effect(self, setup: Setup, options: dict[str, str]) -> Effect:
        if (key := (setup, tuple(options.items()))) not in self._seen:
            self._seen[key] = effects.observe(setup, options, self._fingerprints)
        return self._seen[key]


def _texts_in(options: Mapping[str, Any], within: str = "") -> Iterator[tuple[str, str]]:
    """List the options that may name a file."""
    for name, value in options.items():
        if isinstance(value, dict):
            yield from _texts_in(value, f"{within}{name}.")
        elif isinstance(value, str) and _may_be_path(value):
            yield f"{within}{name}", value


def _may_be_path(text: str) -> bool:
    return "://" not in text and ("/" in text or "." in text or os.path.exists(text))
