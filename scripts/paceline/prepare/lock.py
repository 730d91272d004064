"""Read and write paceline.lock, which pins models, git refs and packages to exact versions."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import ValidationError

from paceline.config.keys import Config
from paceline.prepare.models.sources import HubPin
from paceline.store.artifacts import write_whole
from paceline.store.records import Record
from paceline.support.credentials import redact, redact_pin
from paceline.support.errors import PacelineError
from paceline.support.paths import LOCK, RESULTS

Pin = TypeVar("Pin")
# `paceline ci` only reads the locks of its two commits. What they leave open is pinned here.
CI_LOCK = RESULTS / "ci.lock"


class LockFile(Record):
    """The pins, keyed by request and not by config, so configs in one folder can share them."""

    format: Literal[1] = 1
    models: dict[str, HubPin] = {}
    commits: dict[str, str] = {}
    # These are the pins of envs/ and of the host's exporter, which a new Paceline may change.
    stock: dict[str, list[str]] = {}
    packages: dict[str, list[str]] = {}
    wheel_needs: dict[str, list[str]] = {}


class Lock:
    def __init__(self, update: bool = False, path: Path = LOCK) -> None:
        self.path = path
        self.update = update
        self.notes: list[str] = []
        self._fresh: set[str] = set()
        self.pins = LockFile()
        if path.exists():
            try:
                self.pins = LockFile.model_validate_json(path.read_text(encoding="utf-8-sig"))
            except (ValidationError, UnicodeError):
                raise PacelineError(
                    f"{path} is damaged, or from a newer Paceline: mend it (a merge conflict?), "
                    "or delete it to pin everything afresh"
                ) from None
        self._saved = self._text()
        self._hide_queries()

    def pinned(self, section: dict[str, Pin], key: str, resolve: Callable[[], Pin]) -> Pin:
        if key not in section or (self.update and key not in self._fresh):
            pin = resolve()
            if key in section and section[key] != pin:
                self.notes.append(f"updated {key}: {_difference(section[key], pin)}")
            section[key] = pin
            self._fresh.add(key)
        return section[key]

    def adopt(self, other: "Lock") -> None:
        for name, section in other.pins:
            if isinstance(section, dict):
                getattr(self.pins, name).update(section)

    def save(self) -> None:
        if (text := self._text()) != self._saved:
            write_whole(self.path, text)
            self._saved = text

    def _hide_queries(self) -> None:
        """Earlier releases locked a URL with its query. Its pins hold, under the key of today."""
        pins = self.pins
        pins.packages = {
            redact(key): [redact_pin(pin, key) for pin in found]
            for key, found in pins.packages.items()
        }
        refs = ((key.rpartition("@"), commit) for key, commit in pins.commits.items())
        pins.commits = {redact(url) + at + ref: commit for (url, at, ref), commit in refs}

    def _text(self) -> str:
        return json.dumps(self.pins.model_dump(), indent=2, sort_keys=True) + "\n"


def lock_of(config: Config, update: bool = False) -> Lock:
    return Lock(update, CI_LOCK if config.has_checkouts else LOCK)


def _difference(old: Any, new: Any) -> str:
    if isinstance(new, list):
        return ", ".join(pin for pin in new if pin not in old) or "fewer packages"
    return " -> ".join(getattr(pin, "commit", pin)[:10] for pin in (old, new))
