"""Turn a branch's requirements into exact versions."""

import importlib.metadata
import re
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import uv
from packaging.requirements import Requirement

from paceline.config.packages import (
    EXPORTER,
    EXPORTER_PACKAGES,
    local_path,
    package_name,
    replaces,
    runtime_of,
)
from paceline.plugins import ModelKind, Runtime
from paceline.plugins.loading import built_in
from paceline.support.commands import output_of
from paceline.support.credentials import redact_pin
from paceline.support.errors import PacelineError
from paceline.support.paths import ENVS

OLDEST_PYTHON, THIS_PYTHON = "3.11", f"{sys.version_info.major}.{sys.version_info.minor}"
HOST_EXPORT_PACKAGES = ("torch", "transformers", "onnx", "onnxscript")
EXACT_PIN = re.compile(r"[\w.-]+==[\w.+!]+")
# onnx 1.19.0 accepts any ml_dtypes, but cannot be imported with the one that NumPy 1 gets.
USABLE_RELEASES = {"onnx": "onnx!=1.19.0"}
# It needs a newer onnx than some repositories pin.
FOR_INT8_ALONE = "onnx-ir"
# A lock that has torch has these gigabytes too. They come with torch, where that is installed.
FOR_TORCH_ON_CARDS = re.compile(r"nvidia-.*|cuda-.*|(pytorch-)?triton.*")


def stock_pins(purpose: str, runtime: Runtime | ModelKind | None = None) -> list[str]:
    """List the packages of an environment whose branch asks for nothing else."""
    if purpose == EXPORTER:
        return list(host_pins())
    pins = declared_by(runtime.packages if runtime else ENVS / f"{purpose}.txt")
    # A worker needs NumPy, whatever its runtime needs.
    return [*pins, "numpy"] if runtime and "numpy" not in map(package_name, pins) else pins


def declared_by(packages: Sequence[str] | Path) -> list[str]:
    if isinstance(packages, Path):
        packages = packages.read_text(encoding="utf-8-sig").splitlines()
    return [pin for line in packages if (pin := re.sub(r"(^|\s)#.*", "", line).strip())]


def resolve_alone(requirements: list[str]) -> list[str]:
    """Resolve requirements that share their environment with no runtime."""
    return [redact_pin(pin, " ".join(requirements)) for pin in _compile(requirements, [])]


def host_pins() -> tuple[str, ...]:
    """Pin the host's export packages without local tags: `+cpu` and CUDA builds export alike."""
    return tuple(
        f"{name}=={importlib.metadata.version(name).partition('+')[0]}"
        for name in HOST_EXPORT_PACKAGES
    )


def host_torch() -> str:
    """Pin the host's torch with its local tag (`+cpu`), since each build is a different runtime."""
    return f"torch=={importlib.metadata.version('torch')}"


def optional_needs(allows: list[str], installed: list[str]) -> list[str]:
    """Choose those of a project's extras and groups that a factory must be given.

    They are a runtime, and what it would otherwise borrow from the host in another version.
    """
    taken, needs = list(map(package_name, installed)), []
    for allowed in map(Requirement, allows):
        name = package_name(allowed.name)
        if name in EXPORTER_PACKAGES or FOR_TORCH_ON_CARDS.fullmatch(name):
            continue
        lent = [each.version for each in importlib.metadata.distributions(name=name)]
        is_other = bool(lent) and not allowed.specifier.contains(lent[0], prereleases=True)
        if (is_other or runtime_of(name) == name) and not any(replaces(t, name) for t in taken):
            needs.append(str(allowed))
    return needs


def resolve(
    stock: list[str],
    requirements: list[str],
    runtime: Runtime | ModelKind | None = None,
    excluded: Sequence[str] = (),
    within: Sequence[str] = (),
) -> list[str]:
    """Resolve for every platform, with markers. A stock pin gives way only where it has to.

    `within` holds a repository's own pins, which are for this platform alone.
    """
    asked = [package_name(requirement) for requirement in requirements]
    runtimes = [runtime] if isinstance(runtime, Runtime) else list(built_in().runtimes.values())
    builds = {r.name: r.builds for r in runtimes}
    exact = [pin for pin in stock if EXACT_PIN.fullmatch(pin)]
    kept = [
        USABLE_RELEASES.get(package_name(pin), package_name(pin)) if pin in exact else pin
        for pin in stock
        if not any(replaces(name, package_name(pin), builds) for name in asked)
    ]
    try:
        pins = _compile([*kept, *requirements], exact, excluded, within)
    except PacelineError:
        if not (within and runtime and FOR_INT8_ALONE in kept):
            raise
        kept.remove(FOR_INT8_ALONE)
        pins = _compile([*kept, *requirements], exact, excluded, within)
    # A pin that is a URL has its version among the repository's own.
    by_url = {package_name(pin) for pin in pins if " @ " in pin}
    versions = [*pins, *(pin for pin in within if package_name(pin) in by_url)]
    if extra := [line for r in runtimes for line in r.extra_requirements(versions)]:
        pins = _compile([*kept, *requirements, *extra], exact, excluded, within)
    local = {package_name(requirement) for requirement in requirements if local_path(requirement)}
    return [
        redact_pin(pin, " ".join(requirements))
        for pin in pins
        if not local_path(pin) and "file://" not in pin and package_name(pin) not in local
    ]


def for_this_platform(pins: Iterable[str]) -> tuple[str, ...]:
    return tuple(
        pin.partition(" ;")[0]
        for pin in pins
        if " ;" not in pin or (marker := Requirement(pin).marker) is None or marker.evaluate()
    )


def excluding(packages: Sequence[str], scratch: Path) -> list[str]:
    """Return uv's options for leaving out these packages, with all that only they need."""
    (listing := scratch / "excluded.txt").write_text("\n".join(packages), encoding="utf-8")
    return ["--excludes", str(listing.absolute())] if packages else []


def _compile(
    requirements: list[str],
    preferred: list[str],
    excluded: Sequence[str] = (),
    within: Sequence[str] = (),
) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        wanted, pins = Path(scratch, "requirements.in"), Path(scratch, "pins.txt")
        lines = (path.absolute().as_uri() if (path := local_path(r)) else r for r in requirements)
        wanted.write_text("\n".join(lines), encoding="utf-8")
        # uv keeps the versions in an existing output file wherever it can.
        pins.write_text("\n".join(preferred), encoding="utf-8")

        def compiled(*scope: str | Path) -> list[str]:
            output_of(
                "cannot resolve the branch's packages",
                *(uv.find_uv_bin(), "pip", "compile", "--quiet", "--directory", scratch),
                *("--python", sys.executable, *scope, *excluding(excluded, Path(scratch))),
                *("--no-header", "--no-annotate", "--output-file", pins, wanted),
            )
            return pins.read_text(encoding="utf-8").splitlines()

        if within:
            (constraints := Path(scratch, "within.txt")).write_text("\n".join(within), "utf-8")
            return compiled("--constraints", constraints)
        try:
            return compiled("--universal", "--refresh", "--python-version", OLDEST_PYTHON)
        except PacelineError:
            if THIS_PYTHON == OLDEST_PYTHON:
                raise
            # A package may need a newer Python, and then no older one can use this lock anyway.
            return compiled("--universal", "--python-version", THIS_PYTHON)
