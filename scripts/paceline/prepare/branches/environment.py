"""The environment stage: one isolated interpreter for a branch and a runtime."""

import os
import shutil
import site
import sys
import sysconfig
import tempfile
from collections.abc import Container, Iterable, Mapping
from pathlib import Path

import uv
from packaging.requirements import Requirement

from paceline.config.packages import package_name, replaces
from paceline.plan.jobs import Environment
from paceline.prepare.branches.installed import probe, try_import
from paceline.prepare.branches.project import index_variables
from paceline.prepare.branches.resolve import excluding
from paceline.store.artifacts import Artifact
from paceline.store.records import BuildFacts, EnvironmentFacts
from paceline.support.commands import run_logged, tool_variables
from paceline.support.credentials import redact, restore
from paceline.support.errors import PacelineError
from paceline.support.factories import PROJECT

VENV = "venv"


def interpreter(artifact: Artifact[Environment]) -> str:
    return artifact.spec.python if artifact.spec.is_own else _python_in(artifact.folder / VENV)


def environment(artifact: Artifact[Environment], folder: Path) -> EnvironmentFacts:
    spec = artifact.spec
    if spec.is_own:
        found = probe(spec.python, spec.module, spec.setup)
        try_import(spec.python, spec.module, spec.setup, spec.blocked_modules)
        _require_allowed(found.packages, spec)
        return EnvironmentFacts(python_version=found.python_version, packages=found.packages)
    python = make_venv(folder / VENV)
    packages = [restore(pin, spec.as_written) for pin in spec.packages]
    local, wheel_needs = [str(Path(path).absolute()) for path in spec.local_packages], []
    if "build" in artifact.job.needs:
        build = artifact.need("build")
        wheel = build.folder.absolute() / build.facts(BuildFacts).wheel
        wheel_needs = _install_wheel_over(python, wheel, [*packages, *local], spec)
    else:
        # A folder may turn out to be another build of one of the packages, which it then replaces.
        for group in filter(None, [packages, local]):
            install(python, group, "--no-deps", pinned_in=spec.pinned_in)
    if spec.tree:
        _copy_project(Path(spec.tree), spec.project, folder / VENV)
    # An installer notes the URL of each package that was given by one.
    for note in packages_in(folder / VENV).glob("*.dist-info/direct_url.json"):
        note.write_text(redact(note.read_text(encoding="utf-8")), encoding="utf-8")
    found = probe(python, spec.module)
    _require_allowed(found.packages, spec)
    if spec.borrowed:
        _lend_host_packages(folder / VENV, found.packages)
        found.packages = dict(pin.split("==") for pin in spec.borrowed) | found.packages
    try_import(python, spec.module, spec.setup, spec.blocked_modules)
    return EnvironmentFacts(
        python_version=found.python_version, packages=found.packages, wheel_needs=wheel_needs
    )


def make_venv(folder: Path) -> str:
    options = ("--relocatable", "--no-project", "--python", sys.executable)
    run_logged("uv venv", uv.find_uv_bin(), "venv", *options, folder)
    return _python_in(folder)


def install(python: str, packages: Iterable[str], *options: str, pinned_in: str = "") -> None:
    run_logged(
        "installing packages",
        *(uv.find_uv_bin(), "pip", "install", "--python", python, *options),
        # Copy the files: damage to a hard link would reach uv's cache and outlive a rebuild.
        *("--link-mode", "copy", "--", *packages),
        variables=tool_variables() | (index_variables(Path(pinned_in)) if pinned_in else {}),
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
    install(python, kept, "--no-deps", pinned_in=spec.pinned_in)
    before = probe(python, spec.module).packages
    with tempfile.TemporaryDirectory() as scratch:
        install(python, [*spec.wheel_needs, str(wheel)], *excluding(spec.excluded, Path(scratch)))
    after = probe(python, spec.module).packages
    return [
        f"{n}=={version}" for n, version in after.items() if n != name and before.get(n) != version
    ]


def _require_allowed(installed: Mapping[str, str], spec: Environment) -> None:
    for allowed in map(Requirement, spec.allowed):
        version = installed.get(package_name(allowed.name))
        if version and not allowed.specifier.contains(version, prereleases=True):
            raise PacelineError(
                f"it would run {allowed.name} {version}, but its commit allows only {allowed}"
            )


def _copy_project(tree: Path, project: str, venv: Path) -> None:
    """Put the project on the path, after the packages, for code that no package ships."""
    shutil.copytree(tree, venv / "tree", ignore=shutil.ignore_patterns(".git"))
    (venv / "tree" / project).mkdir(parents=True, exist_ok=True)
    (venv / PROJECT).symlink_to(Path("tree", project))
    path = os.path.relpath(venv / PROJECT, packages_in(venv))
    # Python reads these files in the order of their names, so this one comes before the host's.
    (packages_in(venv) / "checkout.pth").write_text(f"{path}\n{path}/src\n", encoding="utf-8")


def _lend_host_packages(venv: Path, own: Container[str]) -> None:
    """Add the host's packages by a .pth file. They come last on the path, so the venv's win."""
    lines = site.getsitepackages()
    if "transformers" in own and "kernels" not in own:
        # An older release uses this package wherever it finds it, and fails on the host's.
        lines.append("import sys; sys.modules['kernels'] = None")
    (packages_in(venv) / "host.pth").write_text("\n".join(lines), encoding="utf-8")


def packages_in(venv: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(venv.absolute())}))


def _python_in(venv: Path) -> str:
    return str(venv.absolute() / "bin" / "python")
