"""Which of a branch's requirements go into which environment."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from paceline.plugins.loading import Plugins, built_in

EXPORTER = "exporter"
# This environment holds a branch's own code, from which factories are imported.
OWN_CODE = "factory"
EXPORTER_PACKAGES = ("torch", "transformers", "tokenizers", "onnxscript", "onnx-ir")
# This maps each runtime to the patterns that match the names of its own packages.
Builds = Mapping[str, Sequence[str]]


def local_path(requirement: str) -> Path | None:
    """Return the wheel or folder that a requirement names, or None if it is not a path."""
    if url := re.fullmatch(r"(?:[\w.-]+ *@ *)?file://(?:localhost)?(/[^#;]*)", requirement):
        return Path(unquote(url[1]))
    is_path = requirement.startswith((".", "/", "~")) or requirement.endswith((".whl", ".tar.gz"))
    return Path(requirement).expanduser() if is_path and "://" not in requirement else None


def package_name(requirement: str) -> str:
    """Return the package's name, or "" if only a build can tell, as for a folder or bare URL."""
    try:
        if requirement.endswith(".whl") and " @ " not in requirement:
            return canonicalize_name(Path(requirement).name.split("-")[0])
        return canonicalize_name(Requirement(requirement).name)
    except InvalidRequirement:
        return ""


def requirement_problem(requirement: str) -> str | None:
    if re.match(r"[a-z+]+://\S+$", requirement):
        return None
    try:
        Requirement(requirement)
    except InvalidRequirement:
        return f"`{requirement}` is not a requirement; write name==version, a URL or ./a/path"
    return None


def builds_of(plugins: Plugins) -> Builds:
    return {name: runtime.builds for name, runtime in plugins.runtimes.items()}


def runtime_of(package: str, builds: Builds | None = None) -> str | None:
    owners = _owners(package, builds)
    return package if package in owners else next(iter(owners), None)


def requirements_for(
    purpose: str, requirements: list[str], builds: Builds | None = None
) -> list[str]:
    """Choose the requirements of one environment: a runtime's, or the exporter's."""

    def belongs(package: str) -> bool:
        # A callable may hold a session of any runtime.
        if purpose == OWN_CODE:
            return True
        owners = _owners(package, builds)
        if package in EXPORTER_PACKAGES:
            return purpose in (EXPORTER, *owners)
        return purpose != EXPORTER and (not owners or purpose in owners)

    return sorted({entry for entry in requirements if belongs(package_name(entry))})


def replaces(package: str, other: str, builds: Builds | None = None) -> bool:
    """Say whether installing one package must remove the other, as both have the same module."""
    patterns = _owners(package, builds).values()
    return package == other or any(re.fullmatch(pattern, other) for pattern in patterns)


def _owners(package: str, builds: Builds | None) -> dict[str, str]:
    """Find the runtimes that call a package their own, each with the pattern that says so."""
    declared = (builds or builds_of(built_in())).items()
    return {name: p for name, patterns in declared for p in patterns if re.fullmatch(p, package)}
