"""Read which packages a repository pins, with the tools that wrote its pins."""

import json
import os
import platform
import re
import sys
import tempfile
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import uv
from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.tags import sys_tags
from packaging.utils import canonicalize_name, parse_wheel_filename

from paceline.config.packages import local_path
from paceline.support.commands import output_of, tool_variables
from paceline.support.credentials import redact
from paceline.support.errors import PacelineError
from paceline.support.paths import ENVS

UV, PYLOCK, POETRY = LOCKS = "uv.lock", "pylock.toml", "poetry.lock"
REQUIREMENTS, PYPROJECT, SETUP = "requirements.txt", "pyproject.toml", "setup.py"
# The first of these that a project has is the one that pins it.
PINNING_FILES = (*LOCKS, REQUIREMENTS, PYPROJECT, SETUP)
INDEX_LINE = re.compile(r"^(?:-i|--(?:extra-)?index-url)[ =]+(\S+@\S+)", re.MULTILINE)
Table = dict[str, Any]


@dataclass
class Pinned:
    """A project's packages on this platform, by their canonical names."""

    file: str
    names: set[str] = field(default_factory=set)
    versions: dict[str, str] = field(default_factory=dict)
    urls: dict[str, str] = field(default_factory=dict)
    # These are wheels and source folders, the project's own among them.
    paths: list[Path] = field(default_factory=list)
    # It does not need these packages, but if Paceline does, they get these versions.
    optional: dict[str, str] = field(default_factory=dict)

    @property
    def allows(self) -> dict[str, str]:
        return self.optional | {name: f"=={version}" for name, version in self.versions.items()}


def pinning_file(folder: Path, root: Path) -> Path | None:
    """Find the nearest file with pins. A member of a uv workspace has its lock further up."""
    places = [p for p in (folder, *folder.parents) if p.is_relative_to(root)]
    for place in places:
        for path in (path for name in PINNING_FILES if (path := place / name).is_file()):
            if path.name == PYPROJECT and not (is_package(place) or _project(place)):
                continue
            locks = (p / UV for p in places if path.name == PYPROJECT and _is_member(place, p / UV))
            return next(locks, path)
    return None


def is_package(folder: Path) -> bool:
    """Say whether the project is meant to be built. Many services are only a folder of code."""
    settings = _toml(folder / PYPROJECT)
    tools = settings.get("tool", {})
    marked = tools.get("uv", {}).get("package", tools.get("poetry", {}).get("package-mode"))
    can_build = "build-system" in settings or "setuptools" in tools or (folder / SETUP).is_file()
    return bool(can_build if marked is None else marked)


def read_pins(
    file: Path,
    folder: Path,
    asked: list[str],
    preferred: Mapping[str, str],
    is_here: bool = True,
    with_project: bool = True,
    may_be_stale: bool = False,
) -> Pinned:
    """Where the file gives a range, `asked` narrows it, and a `preferred` version in it is taken.

    `is_here` is false if the side runs on another interpreter than this one.
    """
    members = (p for p in (folder, *folder.parents) if file.name == UV and _project(p))
    project = next((p for p in members if p.is_relative_to(file.parent)), file.parent)
    needed = _project(project).get("requires-python", "")
    if is_here and not SpecifierSet(needed).contains(platform.python_version(), prereleases=True):
        raise PacelineError(
            f"{PYPROJECT} needs Python {needed}, and this is {platform.python_version()}: run "
            "Paceline on such a Python, as the action's `python-version` does"
        )
    with tempfile.TemporaryDirectory() as scratch:
        listing = file if file.name == PYLOCK else Path(scratch, PYLOCK)
        if file.name == UV:
            _uv(file, project, listing, "export", "--frozen", "--no-default-groups")
        elif file.name == POETRY:
            _uv(file, project, listing, "pip", "compile", "--no-deps", _of_poetry(file, scratch))
        elif file.name != PYLOCK:
            _resolve(file, listing, asked, preferred, with_project)
        found = _for_this_platform(file.name, listing)
    if with_project and is_package(project) and project.resolve() not in found.paths:
        found.paths.append(project.resolve())
    found.optional = _locked(file) if file.name in (UV, POETRY) else _optional(project)
    if file.name in (UV, PYLOCK) and not may_be_stale:
        _require_current(project, file, found)
    return found


def _resolve(
    file: Path, listing: Path, asked: list[str], preferred: Mapping[str, str], with_project: bool
) -> None:
    project, more = file.parent, listing.with_name("more.in")
    lines = [line for line in asked if not local_path(line)]
    more.write_text(
        "\n".join([*lines, *[project.as_uri()] * (with_project and is_package(project))]), "utf-8"
    )
    sources: list[str | Path] = [more, *[file] * (file.name == REQUIREMENTS)]
    sources += [PYPROJECT] * bool(with_project and _project(project) and not is_package(project))
    # uv keeps the versions in an existing output file wherever it can.
    known = (
        f"[[packages]]\nname = {json.dumps(name)}\nversion = {json.dumps(version)}\n"
        for name, version in preferred.items()
    )
    listing.write_text("".join(['lock-version = "1.0"\ncreated-by = ""\n', *known]), "utf-8")
    _uv(file, project, listing, "pip", "compile", *sources)


def _of_poetry(file: Path, scratch: str) -> Path:
    exported = Path(scratch, REQUIREMENTS)
    output_of(
        f"cannot read {POETRY}",
        *(uv.find_uv_bin(), "tool", "run", "--quiet", "--python", sys.executable),
        *("--with-requirements", ENVS / "poetry.txt", "poetry", "--directory", file.parent),
        *("export", "--without-hashes", "--output", exported),
        variables=tool_variables() | {"POETRY_VIRTUALENVS_CREATE": "false"},
    )
    return exported


def _uv(file: Path, project: Path, listing: Path, *command: str | Path) -> None:
    output_of(
        f"cannot take the packages from {file.name}",
        *(uv.find_uv_bin(), *command, "--quiet", "--python", sys.executable),
        *("--directory", project, "--format", PYLOCK, "--output-file", listing),
    )


def _for_this_platform(name_of_file: str, listing: Path) -> Pinned:
    found, lock = Pinned(name_of_file), _toml(listing)
    chosen = {
        "extras": frozenset[str](),
        "dependency_groups": frozenset(lock.get("default-groups", [])),
    }
    ranks = {tag: rank for rank, tag in reversed(list(enumerate(sys_tags())))}

    def rank(wheel: Table) -> int:
        file = wheel.get("name") or (wheel.get("url") or wheel["path"]).rpartition("/")[2]
        tags = parse_wheel_filename(file.partition("?")[0].replace("%2B", "+"))[3]
        return min(ranks.get(tag, sys.maxsize) for tag in tags)

    for package in lock.get("packages", []):
        if "marker" in package and not Marker(package["marker"]).evaluate(chosen, "lock_file"):  # type: ignore[arg-type]
            continue
        found.names.add(name := canonicalize_name(package["name"]))
        wheels = sorted((w for w in package.get("wheels", []) if rank(w) < sys.maxsize), key=rank)
        others = (
            package[key] for key in ("directory", "archive", "sdist", "vcs") if key in package
        )
        if not (source := next(iter([*wheels, *others]), None)):
            raise PacelineError(f"{name_of_file} has no build of {name} for this machine")
        if "version" in package and "directory" not in package:
            found.versions[name] = package["version"]
        part = f"#subdirectory={source['subdirectory']}" if source.get("subdirectory") else ""
        if "commit-id" in source:
            url = source.get("url") or (listing.parent / source["path"]).resolve().as_uri()
            found.urls[name] = f"{source['type']}+{redact(url)}@{source['commit-id']}{part}"
        elif path := source.get("path") or local_path(source["url"]):
            found.paths.append((listing.parent / path).resolve())
        else:
            found.urls[name] = redact(source["url"]) + part
    return found


def _locked(file: Path) -> dict[str, str]:
    """Give every version in a lock, whose exporter leaves out those of extras and groups."""
    versions: dict[str, list[str]] = {}
    for package in _toml(file).get("package", []):
        if "version" in package and not {"editable", "virtual"} & package.get("source", {}).keys():
            versions.setdefault(canonicalize_name(package["name"]), []).append(package["version"])
    # uv lists a package's versions from the oldest, where it locks several.
    return {
        n: f">={v[0].partition('+')[0]},<={v[-1].partition('+')[0]}" if v[1:] else f"=={v[0]}"
        for n, v in versions.items()
    }


def _optional(project: Path) -> dict[str, str]:
    """Give the ranges of extras and groups: all at once, or the first where they conflict."""
    groups = _toml(project / PYPROJECT).get("dependency-groups", {})
    lists = [*_project(project).get("optional-dependencies", {}).values(), *groups.values()]
    ranges: dict[str, SpecifierSet] = {}
    for each in _for_here(line for lines in lists for line in lines if isinstance(line, str)):
        both = ranges.get(name := canonicalize_name(each.name), SpecifierSet()) & each.specifier
        ends = [end.version.removesuffix(".*") for end in both]
        just_above = (f"{end}.0.0.1" for end in ends if end.replace(".", "").isdigit())
        if ends and any(both.filter(["0", *ends, *just_above], prereleases=True)):
            ranges[name] = both
    return {name: str(found) for name, found in ranges.items()}


def _require_current(project: Path, file: Path, found: Pinned) -> None:
    settings = _toml(file.with_name(PYPROJECT)).get("tool", {}).get("uv", {})
    lines = [*settings.get("override-dependencies", []), *settings.get("exclude-dependencies", [])]
    overridden = {canonicalize_name(r.name) for r in _for_here(lines)}
    overridden.add(canonicalize_name(_project(project).get("name", "")))
    for needed in _for_here(_project(project).get("dependencies", [])):
        version = found.versions.get(name := canonicalize_name(needed.name))
        fits = needed.specifier.contains(version, True) if version else name in found.names
        if not fits and name not in overridden:
            has = f"has {name} {version}" if version else f"lacks {name}"
            raise PacelineError(f"{file.name} {has}, but {PYPROJECT} needs {needed}: lock it again")


def index_variables(file: Path) -> dict[str, str]:
    """Name a project's indexes to uv, which then has their credentials for the files on them."""
    named = _toml(file.with_name(PYPROJECT)).get("tool", {}).get("uv", {}).get("index", [])
    indexes = [f"{index['name']}={index['url']}" for index in named if "name" in index]
    if file.name == REQUIREMENTS:
        text = file.read_text(encoding="utf-8-sig", errors="replace")
        indexes += map(os.path.expandvars, INDEX_LINE.findall(text))
    return (
        {"UV_INDEX": " ".join([*indexes, *os.environ.get("UV_INDEX", "").split()])}
        if indexes
        else {}
    )


def _for_here(lines: Iterable[str]) -> Iterator[Requirement]:
    try:
        yield from (r for r in map(Requirement, lines) if not r.marker or r.marker.evaluate())
    except InvalidRequirement as error:
        raise PacelineError(f"{PYPROJECT} has a broken requirement: {error}") from None


def _is_member(project: Path, lock: Path) -> bool:
    packages = _toml(lock).get("package", [])
    sources = (package.get("source", {}) for package in packages)
    folders = (source.get("editable") or source.get("virtual") for source in sources)
    return any(
        folder and (lock.parent / folder).resolve() == project.resolve() for folder in folders
    )


def _project(folder: Path) -> Table:
    return dict(_toml(folder / PYPROJECT).get("project", {}))


def _toml(path: Path) -> Table:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig")) if path.is_file() else {}
    except ValueError as error:
        raise PacelineError(f"{path.name} is not TOML (a merge conflict?): {error}") from None
