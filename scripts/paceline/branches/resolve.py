"""Turn a branch's requirements into exact versions."""

import importlib.metadata
import re
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import uv
from packaging.requirements import Requirement

from paceline.plan.packages import EXPORTER, local_path, package_name, replaces
from paceline.plugins import Runtime
from paceline.plugins.loading import built_in
from paceline.support.commands import output_of
from paceline.support.credentials import redact_pin
from paceline.support.paths import ENVS

OLDEST_PYTHON = "3.11"
HOST_EXPORT_PACKAGES = ("torch", "transformers", "onnx", "onnxscript")
EXACT_PIN = re.compile(r"[\w.-]+==[\w.+!]+")
# onnx 1.19.0 accepts any ml_dtypes, but cannot be imported with the one that NumPy 1 gets.
USABLE_RELEASES = {"onnx": "onnx!=1.19.0"}


def stock_pins(purpose: str, runtime: Runtime | None = None) -> list[str]:
    """List the packages of an environment whose branch asks for nothing else."""
    if purpose == EXPORTER:
        return list(host_pins())
    declared = runtime.packages if runtime else ENVS / f"{purpose}.txt"
    if isinstance(declared, Path):
        declared = declared.read_text(encoding="utf-8-sig").splitlines()
    pins = [pin for line in declared if (pin := re.sub(r"(^|\s)#.*", "", line).strip())]
    # A worker needs NumPy, whatever its runtime needs.
    return [*pins, "numpy"] if runtime and "numpy" not in map(package_name, pins) else pins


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


def resolve(
    stock: list[str],
    requirements: list[str],
    runtime: Runtime | None = None,
    excluded: Sequence[str] = (),
) -> list[str]:
    """Resolve for every platform, with markers. A stock pin gives way only where it has to."""
    asked = [package_name(requirement) for requirement in requirements]
    runtimes = [runtime] if runtime else list(built_in().runtimes.values())
    builds = {r.name: r.builds for r in runtimes}
    exact = [pin for pin in stock if EXACT_PIN.fullmatch(pin)]
    kept = [
        USABLE_RELEASES.get(package_name(pin), package_name(pin)) if pin in exact else pin
        for pin in stock
        if not any(replaces(name, package_name(pin), builds) for name in asked)
    ]
    pins = _compile([*kept, *requirements], exact, excluded)
    if extra := [line for r in runtimes for line in r.extra_requirements(pins)]:
        pins = _compile([*kept, *requirements, *extra], exact, excluded)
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
    requirements: list[str], preferred: list[str], excluded: Sequence[str] = ()
) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        wanted, pins = Path(scratch, "requirements.in"), Path(scratch, "pins.txt")
        lines = (path.absolute().as_uri() if (path := local_path(r)) else r for r in requirements)
        wanted.write_text("\n".join(lines), encoding="utf-8")
        # uv keeps the versions in an existing output file wherever it can.
        pins.write_text("\n".join(preferred), encoding="utf-8")
        output_of(
            "cannot resolve the branch's packages",
            *(uv.find_uv_bin(), "pip", "compile", "--quiet", "--directory", scratch),
            *("--universal", "--python", sys.executable, "--python-version", OLDEST_PYTHON),
            *excluding(excluded, Path(scratch)),
            *("--no-header", "--no-annotate", "--refresh", "--output-file", pins, wanted),
        )
        return pins.read_text(encoding="utf-8").splitlines()
