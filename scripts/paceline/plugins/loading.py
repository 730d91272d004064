"""Find, import and check plug-ins. The built-in ones take the same way as all others."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import inspect
import os
import re
import sys
import traceback
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Union

from paceline.plugins.kind import ModelKind
from paceline.plugins.metric import Metric
from paceline.plugins.options import Option
from paceline.plugins.precisions import TOLERANCES
from paceline.plugins.runtime import Runtime, Target
from paceline.plugins.scenario import Scenario
from paceline.support.errors import PacelineError
from paceline.support.paths import PACKAGE

ENTRY_POINT_GROUP = "paceline.plugins"
# Each protocol, by the folder that holds its built-in plug-ins.
PROTOCOLS: dict[str, type] = {
    "kinds": ModelKind,
    "runtimes": Runtime,
    "scenarios": Scenario,
    "metrics": Metric,
}
# A model that no kind recognises is taken for one of these.
DEFAULT_KIND = "checkpoint"
# A scenario's mapping has the first, and the config's sections have the others.
RESERVED_OPTIONS = ("name", "model_config", "model_dump", "model_extra", "model_fields_set")
Plugin = Union[ModelKind, Runtime, Scenario, Metric]


class PluginSource(NamedTuple):
    """A module that defines plug-ins, and the file or folder that holds all of their code."""

    module: str
    path: str


class Plugins:
    """The plug-ins that some sources define, by protocol and name."""

    def __init__(self, sources: tuple[PluginSource, ...]) -> None:
        self.sources = sources
        self.kinds: dict[str, ModelKind] = {}
        self.runtimes: dict[str, Runtime] = {}
        self.scenarios: dict[str, Scenario] = {}
        self.metrics: dict[str, Metric] = {}
        self.source_of: dict[Plugin, PluginSource] = {}
        for source in sources:
            for group, plugin in _defined_in(source):
                known = getattr(self, group)
                if type(known.get(plugin.name)) is type(plugin):
                    continue
                if plugin.name in known:
                    other = self.source_of[known[plugin.name]].path
                    raise _broken(source, f"{other} already has the name `{plugin.name}`")
                known[plugin.name], self.source_of[plugin] = plugin, source

    @property
    def added(self) -> list[PluginSource]:
        """List the sources that are not built in."""
        return [source for source in self.sources if source not in built_in().sources]

    @property
    def with_packages(self) -> dict[str, Runtime | ModelKind]:
        """Give those that have an environment, by its purpose."""
        return {**self.runtimes, **{f"kind {name}": kind for name, kind in self.kinds.items()}}

    def __deepcopy__(self, _: object) -> Plugins:
        return self


@functools.cache
def plugins_of(sources: tuple[PluginSource, ...]) -> Plugins:
    return Plugins(sources)


@functools.cache
def built_in(groups: tuple[str, ...] = tuple(PROTOCOLS)) -> Plugins:
    paths = (path for group in groups for path in sorted((PACKAGE / group).glob("[!_.]*")))
    modules = (path for path in paths if path.suffix == ".py" or (path / "__init__.py").exists())
    sources = (PluginSource(f"paceline.{p.parent.name}.{p.stem}", str(p)) for p in modules)
    return plugins_of(tuple(sources))


def load_plugins(files: Iterable[str] = ()) -> Plugins:
    """Load the built-in plug-ins, the installed ones, and those that `plugins:` names."""
    sources = (*built_in().sources, *_installed(), *map(_file_source, files))
    # A file may be both installed and named.
    return plugins_of(tuple({(s.path, s.module.partition(".")[2]): s for s in sources}.values()))


@functools.cache
def _installed() -> list[PluginSource]:
    from importlib.metadata import entry_points

    sources = []
    for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.value):
        found = importlib.util.find_spec(entry.module.partition(".")[0])
        if not (found and found.origin):
            raise PacelineError(
                f"the installed plug-in `{entry.name}` cannot be loaded: {entry.module} is "
                "missing, or its package has no __init__.py"
            )
        path = found.origin.removesuffix(f"{os.sep}__init__.py")
        sources.append(PluginSource(entry.module, path))
    return sources


def _file_source(file: str) -> PluginSource:
    path = Path(file).expanduser().resolve()
    if not ((path / "__init__.py").is_file() or (path.is_file() and path.suffix == ".py")):
        lack = "is no .py file and no folder with an __init__.py"
        raise PacelineError(f"the plug-in {file} {lack if path.exists() else 'does not exist'}")
    # Under its own name, a plug-in's file could hide the very library that it wraps.
    return PluginSource(f"paceline_plugin_{zlib.crc32(os.fsencode(path)):x}", str(path))


def _import(source: PluginSource) -> Any:
    """Import by path, since a worker's environment does not have the plug-in installed."""
    top, path = source.module.partition(".")[0], Path(source.path)
    if top not in sys.modules:
        file = path / "__init__.py" if path.is_dir() else path
        spec = importlib.util.spec_from_file_location(top, file)
        assert spec and spec.loader
        module = sys.modules[top] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[top]
            raise
    return importlib.import_module(source.module)


def _defined_in(source: PluginSource) -> list[tuple[str, Plugin]]:
    try:
        members = [value for value in vars(_import(source)).values() if inspect.isclass(value)]
        own = [c for c in dict.fromkeys(members) if _is_own(c, source)]
        # A class that others extend, and that has no name, only holds their common code.
        classes = [c for c in own if "name" in vars(c) or not set(c.__subclasses__()) & set(own)]
        found: list[tuple[str, Any]] = [
            (k, c()) for c in classes for k, base in PROTOCOLS.items() if issubclass(c, base)
        ]
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f.lineno for f in frames if f.filename.startswith(source.path)]
        where = f" (line {lines[-1]})" if lines else ""
        raise _broken(source, f"{type(error).__name__}: {error}{where}") from None
    if not found:
        raise _broken(source, "it defines no subclass of ModelKind, Runtime, Scenario or Metric")
    for group, plugin in found:
        for problem in _problems(plugin, PROTOCOLS[group], source):
            raise _broken(source, f"{type(plugin).__name__} breaks the protocol: {problem}")
    return found


def _is_own(member: type, source: PluginSource) -> bool:
    return member.__module__.partition(".")[0] == source.module.partition(".")[0] and (
        not member.__module__.startswith("paceline.plugins")
    )


def _problems(plugin: Plugin, base: type, source: PluginSource) -> Iterator[str]:
    required = (name for name in base.__annotations__ if name not in vars(base))
    yield from (f"it has no `{name}`" for name in required if not hasattr(plugin, name))
    if not (isinstance(plugin.name, str) and re.fullmatch(r"\w[\w.-]*", plugin.name, re.ASCII)):
        yield "`name` must be one word of letters, digits, `_`, `.` and `-`"
    for name, method in vars(base).items():
        if inspect.isfunction(method) and getattr(type(plugin), name) is not method:
            parameters = list(inspect.signature(method).parameters)[1:]
            try:
                inspect.signature(getattr(plugin, name)).bind(*parameters)
            except TypeError:
                yield f"`{name}` must be a method that takes ({', '.join(parameters)})"
    if not _holds(getattr(plugin, "options", {}), Option):
        yield "`options` must map each name to an Option"
    for option in getattr(plugin, "options", {}):
        if not re.fullmatch(r"[a-z]\w*", option) or option in RESERVED_OPTIONS:
            yield f"an option cannot be called `{option}`"
    packages = plugin.packages if isinstance(plugin, Scenario) else ()
    if packages and (isinstance(packages, str) or not getattr(plugin, "module", "")):
        yield "`packages` must be a list, and needs a `module` that they provide"
    if isinstance(plugin, ModelKind) and any(
        isinstance(names, str) for names in (plugin.suffixes, plugin.formats, plugin.packages)
    ):
        yield "`suffixes`, `formats` and `packages` must be lists"
    if isinstance(plugin, Runtime):
        if plugin.module.partition(".")[0] == source.module.partition(".")[0]:
            yield "it lies inside its own runtime, so workers would time the host's copy of that"
        if isinstance(plugin.packages, str) or isinstance(plugin.builds, str):
            yield "`packages` and `builds` must be lists"
        if not (plugin.targets and _holds(plugin.targets, Target)):
            yield "`targets` must map at least one name to a Target"
        for name, target in plugin.targets.items():
            if not (target.precisions and set(target.precisions) <= set(TOLERANCES)):
                yield f"the precisions of `{name}` must be a tuple of: {', '.join(TOLERANCES)}"


def _holds(mapping: object, kind: type) -> bool:
    return isinstance(mapping, dict) and all(isinstance(v, kind) for v in mapping.values())


def _broken(source: PluginSource, cause: str) -> PacelineError:
    return PacelineError(f"the plug-in {source.path} cannot be loaded: {cause}")
