"""Turn a branch's requirements into exact versions."""

import importlib.metadata
import re
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import uv
from packaging.requirements import Requirement
from packaging.version import Version

from paceline.commands import output_of
from paceline.credentials import redact
from paceline.paths import WORKFLOW_ROOT
from paceline.plan.packages import EXPORTER, local_path, package_name, replaces

OLDEST_PYTHON = "3.11"
HOST_EXPORT_PACKAGES = ("torch", "transformers", "onnx", "onnxscript")
# These were built against NumPy 1, and do not say so.
FIRST_ORT_FOR_NUMPY_2 = Version("1.19")
# onnx 1.19.0 accepts any ml_dtypes, but cannot be imported with the one that NumPy 1 gets.
USABLE_RELEASES = {"onnx": "onnx!=1.19.0"}


def stock_pins(purpose: str) -> list[str]:
    if purpose == EXPORTER:
        return list(host_pins())
    lines = (WORKFLOW_ROOT / "envs" / f"{purpose}.txt").read_text(encoding="utf-8").splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def host_pins() -> tuple[str, ...]:
    """Without local tags: torch 2.13.0+cpu exports what its CUDA build does."""
    return tuple(
        f"{name}=={importlib.metadata.version(name).partition('+')[0]}"
        for name in HOST_EXPORT_PACKAGES
    )


def host_torch() -> str:
    """With its local tag: as a runtime, each build is another."""
    return f"torch=={importlib.metadata.version('torch')}"


def resolve(stock: list[str], requirements: list[str]) -> list[str]:
    """For every platform, with markers. A stock pin gives way only where it has to."""
    asked = [package_name(requirement) for requirement in requirements]
    kept = [name for name in map(package_name, stock) if not any(replaces(a, name) for a in asked)]
    kept = [USABLE_RELEASES.get(name, name) for name in kept]
    pins = _compile([*kept, *requirements], stock)
    releases = (re.match(r"onnxruntime[\w-]*==([^\s;]+)", pin) for pin in pins)
    if any(release and Version(release[1]) < FIRST_ORT_FOR_NUMPY_2 for release in releases):
        pins = _compile([*kept, *requirements, "numpy<2"], stock)
    local = {package_name(requirement) for requirement in requirements if local_path(requirement)}
    return [
        redact(pin)
        for pin in pins
        if not local_path(pin) and "file://" not in pin and package_name(pin) not in local
    ]


def for_this_platform(pins: Iterable[str]) -> tuple[str, ...]:
    return tuple(
        pin.partition(" ;")[0]
        for pin in pins
        if " ;" not in pin or (marker := Requirement(pin).marker) is None or marker.evaluate()
    )


def _compile(requirements: list[str], preferred: list[str]) -> list[str]:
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
            *("--no-header", "--no-annotate", "--refresh", "--output-file", pins, wanted),
        )
        return pins.read_text(encoding="utf-8").splitlines()
