"""Which of a branch's requirements go into which environment."""

import re
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

EXPORTER = "exporter"
EXPORTER_PACKAGES = ("torch", "transformers", "tokenizers", "onnxscript", "onnx-ir")
# Builds of one runtime that install the same module, so an environment may hold only one.
RUNTIME_BUILDS = {
    "onnxruntime": re.compile(
        r"onnxruntime(-(gpu|migraphx|rocm|openvino|directml|qnn|training|training-cpu))?"
    ),
    "openvino": re.compile("openvino(-nightly)?"),
    "torch": re.compile("torch"),
    "paddle": re.compile(r"paddlepaddle(-\w+)?"),
}


def local_path(requirement: str) -> Path | None:
    """The wheel or folder that a requirement names, if it is a path."""
    is_path = requirement.startswith((".", "/", "~")) or requirement.endswith((".whl", ".tar.gz"))
    return Path(requirement).expanduser() if is_path and "://" not in requirement else None


def package_name(requirement: str) -> str:
    """Empty where only a build can tell, as for a folder or a bare URL."""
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


def runtime_of(package: str) -> str | None:
    return next(
        (name for name, builds in RUNTIME_BUILDS.items() if builds.fullmatch(package)), None
    )


def requirements_for(purpose: str, requirements: list[str]) -> list[str]:
    """The requirements of one environment: a runtime's, or the exporter's."""

    def belongs(package: str) -> bool:
        if package in EXPORTER_PACKAGES:
            return purpose in (EXPORTER, runtime_of(package))
        return purpose != EXPORTER and runtime_of(package) in (None, purpose)

    return sorted({entry for entry in requirements if belongs(package_name(entry))})


def replaces(package: str, other: str) -> bool:
    """Whether installing one package must remove the other."""
    return package == other or runtime_of(package) == (runtime_of(other) or "")
