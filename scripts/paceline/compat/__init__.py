"""Keep the names of released versions working. New code never needs this package.

`names.py` lists what has moved or been renamed. An import hook applies that list as each module
is imported, so that no other file has to mention an old name.
"""

from __future__ import annotations

import functools
import importlib
import importlib.machinery
import os
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from paceline.compat.names import ARGUMENTS, ATTRIBUTES, LEFT_FOR, MOVED, REMOVED, RENAMED

PREFIX = "paceline."


class Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: object = None
    ) -> importlib.machinery.ModuleSpec | None:
        short = name.removeprefix(PREFIX) if name.startswith(PREFIX) else None
        if short in MOVED:
            return importlib.machinery.ModuleSpec(name, _Alias(), is_package=True)  # type: ignore[arg-type]
        if short in LEFT_FOR or short in ATTRIBUTES or short in ARGUMENTS or short in REMOVED:
            spec = importlib.machinery.PathFinder.find_spec(name, path)
            if spec and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
                spec.loader = _WithOldNames(name, spec.loader.path)
            return spec
        return None


class _Alias:
    """Gives the very module under its old name, so that patching it works too."""

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.removeprefix(PREFIX)
        found = sys.modules[module.__name__] = importlib.import_module(PREFIX + MOVED[old])
        if any(other.startswith(f"{old}.") for other in MOVED):
            vars(found).setdefault("__path__", [])


class _WithOldNames(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        short = module.__name__.removeprefix(PREFIX)
        vars(module)["__getattr__"] = functools.partial(_old_name, module)
        for name, arguments in ARGUMENTS.get(short, {}).items():
            owner, _, member = name.rpartition(".")
            holder = getattr(module, owner) if owner else module
            setattr(holder, member, _taking(getattr(holder, member), arguments))
        for owner, attributes in ATTRIBUTES.get(short, {}).items():
            for old, new in attributes.items():
                setattr(getattr(module, owner), old, _alias(new))
        for name in REMOVED.get(short, ()):
            owner, member = name.split(".")
            setattr(getattr(module, owner), member, _removed(owner, member))


def _old_name(module: ModuleType, name: str) -> Any:
    places = LEFT_FOR.get(module.__name__.removeprefix(PREFIX), ())
    if RENAMED.get(name) in vars(module):
        return vars(module)[RENAMED[name]]
    # `from paceline.store import records` asks for the attribute before it imports the module.
    is_submodule = os.path.exists(os.path.join(os.path.dirname(str(module.__file__)), f"{name}.py"))
    for place in () if name.startswith("_") or is_submodule else places:
        found = vars(importlib.import_module(PREFIX + place))
        if (new := name if name in found else RENAMED.get(name)) in found:
            return found[new]
    raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")


def _taking(function: Callable[..., Any], arguments: dict[str, str]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*values: Any, **named: Any) -> Any:
        return function(*values, **{arguments.get(key, key): named[key] for key in named})

    return call


def _alias(new: str) -> property:
    return property(lambda self: getattr(self, new), lambda self, value: setattr(self, new, value))


def _removed(owner: str, member: str) -> property:
    def value(instance: object) -> Any:
        members = importlib.import_module(f"{PREFIX}compat.members")
        return getattr(members, f"{owner.lower()}_{member.strip('_')}")(instance)

    return property(value)


def install() -> None:
    sys.meta_path.insert(0, Finder)
