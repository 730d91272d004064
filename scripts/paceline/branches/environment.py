"""The environment stage: one isolated interpreter for a branch and a runtime."""

import site
import sys
import sysconfig
import tempfile
from collections.abc import Iterable
from pathlib import Path

import uv

from paceline.branches.installed import probe, try_import
from paceline.branches.resolve import excluding
from paceline.plan.jobs import Environment
from paceline.plan.packages import package_name, replaces
from paceline.store.artifacts import Artifact
from paceline.store.records import BuildFacts, EnvironmentFacts
from paceline.support.commands import run_logged
from paceline.support.credentials import redact, restore

VENV = "venv"


def interpreter(artifact: Artifact[Environment]) -> str:
    return artifact.spec.python if artifact.spec.is_own else _python_in(artifact.folder / VENV)


def environment(artifact: Artifact[Environment], folder: Path) -> EnvironmentFacts:
    spec = artifact.spec
    if spec.is_own:
        found = probe(spec.python, spec.module, spec.setup)
        try_import(spec.python, spec.module, spec.setup, spec.blocked_modules)
        return EnvironmentFacts(python_version=found.python_version, packages=found.packages)
    python = make_venv(folder / VENV)
    packages = [restore(pin, spec.as_written) for pin in spec.packages]
    packages += [str(Path(path).absolute()) for path in spec.local_packages]
    wheel_needs = []
    if "build" in artifact.job.needs:
        build = artifact.need("build")
        wheel = build.folder.absolute() / build.facts(BuildFacts).wheel
        wheel_needs = _install_wheel_over(python, wheel, packages, spec)
    else:
        install(python, packages, "--no-deps")
    # An installer notes the URL of each package that was given by one.
    for note in packages_in(folder / VENV).glob("*.dist-info/direct_url.json"):
        note.write_text(redact(note.read_text(encoding="utf-8")), encoding="utf-8")
    found = probe(python, spec.module)
    if spec.borrowed:
        _lend_host_packages(folder / VENV)
        found.packages = dict(pin.split("==") for pin in spec.borrowed) | found.packages
    try_import(python, spec.module, spec.setup, spec.blocked_modules)
    return EnvironmentFacts(
        python_version=found.python_version, packages=found.packages, wheel_needs=wheel_needs
    )


def make_venv(folder: Path) -> str:
    options = ("--relocatable", "--no-project", "--python", sys.executable)
    run_logged("uv venv", uv.find_uv_bin(), "venv", *options, folder)
    return _python_in(folder)


def install(python: str, packages: Iterable[str], *options: str) -> None:
    run_logged(
        "installing packages",
        *(uv.find_uv_bin(), "pip", "install", "--python", python, *options),
        # Copy the files: damage to a hard link would reach uv's cache and outlive a rebuild.
        *("--link-mode", "copy", "--", *packages),
        # Run outside the project, whose pyproject.toml may hold settings for uv.
        folder=Path(Path(python).anchor),
    )


def _install_wheel_over(
    python: str, wheel: Path, packages: list[str], spec: Environment
) -> list[str]:
    """Install the wheel, and return the extra pins that it needed, to be locked after the run."""
    name = package_name(str(wheel))
    builds = {spec.purpose: spec.builds}
    kept = [pin for pin in packages if not replaces(name, package_name(pin), builds)]
    install(python, kept, "--no-deps")
    before = probe(python, spec.module).packages
    with tempfile.TemporaryDirectory() as scratch:
        install(python, [*spec.wheel_needs, str(wheel)], *excluding(spec.excluded, Path(scratch)))
    after = probe(python, spec.module).packages
    return [
        f"{n}=={version}" for n, version in after.items() if n != name and before.get(n) != version
    ]


def _lend_host_packages(venv: Path) -> None:
    """Add the host's packages by a .pth file. They come last on the path, so the venv's win."""
    (packages_in(venv) / "host.pth").write_text("\n".join(site.getsitepackages()), encoding="utf-8")


def packages_in(venv: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(venv.absolute())}))


def _python_in(venv: Path) -> str:
    return str(venv.absolute() / "bin" / "python")
