"""Answer the planner's questions about branches, from the lock, the disk and the network."""

import dataclasses
import functools
import os
import platform
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path

from paceline.config.keys import Branch, package_of
from paceline.config.packages import (
    EXPORTER,
    OWN_CODE,
    builds_of,
    local_path,
    package_name,
    requirements_for,
)
from paceline.plan.digests import digest
from paceline.plan.jobs import Build, Environment, Job
from paceline.plugins import ModelKind, Runtime, Scenario
from paceline.plugins.loading import Plugins, load_plugins
from paceline.plugins.records import PROGRAM
from paceline.plugins.requests import Export
from paceline.prepare.branches import resolve
from paceline.prepare.branches.git import Repository
from paceline.prepare.branches.installed import Installed, probe
from paceline.prepare.hardware import hardware_id
from paceline.prepare.lock import Lock, lock_of
from paceline.prepare.model_pinning import ModelPinning
from paceline.prepare.program_pinning import ProgramPinning
from paceline.prepare.snapshots import Snapshots
from paceline.prepare.surroundings import Surroundings
from paceline.store.artifacts import Project
from paceline.store.records import EnvironmentFacts
from paceline.support.commands import variables_set_by, worker_variables
from paceline.support.credentials import redact
from paceline.support.errors import PacelineError
from paceline.support.paths import RESULTS
from paceline.support.scripts import files_named_in

PLATFORM = f"{sys.implementation.cache_tag}-{sysconfig.get_platform()}"
# A wheel fits any patch release, but an environment runs on one.
INTERPRETER = f"{PLATFORM}-{platform.python_version()}"


class Pinning(ModelPinning, ProgramPinning):
    def __init__(self, lock: Lock, cache: Path, plugins: Plugins) -> None:
        super().__init__(lock)
        self._plugins = plugins.with_packages
        self._builds = builds_of(plugins)
        self.cache = cache
        self._factories: list[str] = []
        self._probe: Callable[[Job[Export]], bool | None] = lambda _: None
        self._local_commits: dict[tuple[str, str], str] = {}
        self._stock = functools.cache(self._locked_stock)
        self.snapshots = Snapshots(self.fingerprints, [str(RESULTS), str(cache)])
        self.surroundings = Surroundings(self.fingerprints)
        self._host_packages = functools.cache(resolve.host_pins)

    def install_own_code(
        self, factories: list[str], probe: Callable[[Job[Export]], bool | None]
    ) -> None:
        """Take the branches' packages for model code, which needs torch but never installs it."""
        self._factories, self._probe = factories, probe

    def gives_callable(self, export: Job[Export]) -> bool | None:
        return self._probe(export)

    @property
    def refs(self) -> list[tuple[str, str, str]]:
        """List the refs of local repositories that can still move, each with its commit."""
        return [
            (*asked, found) for asked, found in self._local_commits.items() if asked[1] != found
        ]

    def host_packages(self) -> tuple[str, ...]:
        self._stock(EXPORTER)
        return self._host_packages()

    def build(self, branch: Branch, runtime: Runtime | None = None) -> Build:
        """With a runtime, it builds that runtime's programs."""
        git = branch.git
        assert git
        repository = Repository(git.url, self.cache)
        key = f"{redact(git.url)}@{git.ref}"
        own = self._lock_at(branch.checkout.lock).pins.commits if branch.checkout else {}
        if repository.is_local:
            # The user moves a local ref, and means what it names now.
            place = os.path.expanduser(git.url), git.ref
            if place not in self._local_commits:
                self._local_commits[place] = repository.commit_of(git.ref)
            commit = self._local_commits[place]
        else:
            commit = own.get(key) or self.lock.pinned(
                self.lock.pins.commits, key, lambda: repository.commit_of(git.ref)
            )
        tools = self._packages("build", [], ())
        setup = branch.commands(branch.setup)
        effect = self.surroundings.of_build(setup, git.build or "")
        if not runtime:
            return Build(commit, git.build, git.wheel, tools, PLATFORM, setup, git.url, effect)
        # CMake builds for the processor that it runs on.
        command, machine = git.build or runtime.build_command, f"{PLATFORM} {hardware_id()}"
        return Build(commit, command, "", tools, machine, setup, git.url, effect, git.programs)

    def environment(self, branch: Branch, purpose: str) -> Environment:
        runtime, checkout = self._plugin_of(branch, purpose), branch.checkout
        setup = branch.commands(branch.setup)
        declared = Environment(
            purpose,
            INTERPRETER,
            setup=setup,
            effect=self.surroundings.of_setup(setup),
            allowed=tuple(checkout.allows if checkout else ()),
            pinned_in=checkout.files[-1] if checkout and checkout.pinned_by else "",
            module=runtime.module if runtime else "transformers",
            blocked_modules=tuple(runtime.blocked_modules if runtime else ()),
            builds=tuple(self._builds.get(purpose, ())),
        )
        if purpose == OWN_CODE:
            declared = dataclasses.replace(declared, module="numpy")
        if branch.python:
            return self._own_environment(branch.python, declared)
        requirements = requirements_for(purpose, branch.pip, self._builds)
        if checkout and purpose == OWN_CODE:
            requirements += resolve.optional_needs(checkout.allows, [*checkout.pins, *requirements])
        borrowed: tuple[str, ...] = ()
        if not runtime or (isinstance(runtime, Runtime) and runtime.model_format == PROGRAM):
            hosts = self.host_packages()
            requirements = [r for r in requirements if r not in hosts or package_name(r) != "torch"]
            if purpose in (EXPORTER, OWN_CODE):
                borrowed = hosts
            elif "torch" not in map(package_name, requirements):
                borrowed = (resolve.host_torch(),)
        has_no_torch = self._factories and "torch" not in map(package_name, requirements)
        needs_torch = purpose == EXPORTER or isinstance(runtime, ModelKind)
        excluded = ("torch",) if has_no_torch and not needs_torch else ()
        requirements = list(map(self._from_a_copy, requirements))
        local = [path for path in map(local_path, requirements) if path]
        local_digests = tuple(sorted(map(self._local_package, local)))
        wheel_needs = []
        packages = self._packages(purpose, requirements, local_digests, excluded, branch)
        if checkout:
            taken = {package_name(entry) for entry in (*packages, *requirements)}
            pins = requirements_for(purpose, checkout.pins, self._builds)
            packages = tuple(
                sorted([*packages, *(p for p in pins if package_name(p) not in taken)])
            )
            has_code = purpose == OWN_CODE and checkout.has_code
            if has_code or (checkout.installs and purpose != EXPORTER):
                tree = self.snapshots.of(Path(checkout.root))
                local += [tree / folder for folder in checkout.installs]
                local_digests += (digest([tree.name, checkout.installs]),)
            if has_code:
                project = os.path.relpath(checkout.folder, checkout.root)
                declared = dataclasses.replace(declared, tree=str(tree), project=project)
        if branch.git and purpose != EXPORTER:
            key = _wheel_needs_key(self.build(branch), packages)
            wheel_needs = self.lock.pins.wheel_needs.get(key, [])
        return dataclasses.replace(
            declared,
            packages=packages,
            local_digests=local_digests,
            borrowed=borrowed,
            local_packages=tuple(map(str, local)),
            as_written=" ".join(requirements),
            wheel_needs=tuple(wheel_needs),
            excluded=excluded,
        )

    def packages_apart(self, plugin: Scenario | Runtime) -> Environment:
        asked = resolve.declared_by(plugin.packages)
        kind = "scenario" if isinstance(plugin, Scenario) else "runtime"
        key = f"the {kind} {plugin.name}: {', '.join(map(redact, asked))}"
        pins = self.lock.pinned(self.lock.pins.packages, key, lambda: resolve.resolve_alone(asked))
        packages = resolve.for_this_platform(pins)
        return Environment(
            plugin.name, PLATFORM, packages, as_written=" ".join(asked), module=plugin.module
        )

    def library(self, name: str) -> Environment:
        """It borrows most of what it needs from the host, so only the host can import it."""
        return Environment(name, PLATFORM, tuple(self._stock(name)), module="sys")

    def _plugin_of(self, branch: Branch, purpose: str) -> Runtime | ModelKind | None:
        own = branch.checkout and load_plugins(branch.checkout.plugins).with_packages
        return (own or self._plugins).get(purpose)

    def _from_a_copy(self, requirement: str) -> str:
        path = local_path(requirement)
        if not path or not path.is_dir():
            return requirement
        # Runs write in a folder that holds the project, so only a copy has a steady digest.
        needs_copy = self._factories or Path.cwd().is_relative_to(path.resolve())
        return str(self.snapshots.of(path)) if needs_copy else requirement

    def _local_package(self, path: Path) -> str:
        is_copy = path.name in self.snapshots.digests.values()
        return path.name if is_copy else self.fingerprints.watch(path)

    def _packages(
        self,
        purpose: str,
        requirements: list[str],
        local_digests: tuple[str, ...],
        excluded: tuple[str, ...] = (),
        branch: Branch | None = None,
    ) -> tuple[str, ...]:
        checkout = branch and branch.checkout
        runtime = self._plugin_of(branch, purpose) if branch else None
        # A local package is keyed by its content, since a new build may need other packages.
        asked = [*(redact(r) for r in requirements if not local_path(r)), *local_digests]
        key = f"{purpose}: {', '.join(asked) or 'stock'}"
        key += "".join(f" without {name}" for name in excluded if asked)
        within = [*checkout.pins, *checkout.allows] if checkout else []
        if checkout:
            own = self._lock_at(checkout.lock).pins
            if key in own.packages and not within:
                return resolve.for_this_platform(own.packages[key])
            stock = own.stock.get(purpose) or resolve.stock_pins(purpose, runtime)
            key += f" within {digest([stock, within, PLATFORM])}"
        else:
            stock = self._stock(purpose)
        # The exporter borrows the host's torch, unless the branch asks for another.
        if purpose == EXPORTER:
            stock = [pin for pin in stock if package_name(pin) != "torch"]
        pins = self.lock.pinned(
            self.lock.pins.packages,
            key,
            lambda: resolve.resolve(stock, requirements, runtime, excluded, within),
        )
        return resolve.for_this_platform(pins)

    def _locked_stock(self, purpose: str) -> list[str]:
        present = resolve.stock_pins(purpose, self._plugins.get(purpose))
        locked = self.lock.pinned(self.lock.pins.stock, purpose, lambda: present)
        if changed := ", ".join(pin for pin in present if pin not in locked):
            effect = "exports use it" if purpose == EXPORTER else "the lock's versions hold"
            self.lock.notes.append(
                f"warning: this Paceline has {changed}, unlike the lock; {effect}, "
                "and --update takes it into the lock"
            )
        return locked

    def _own_environment(self, python: str, declared: Environment) -> Environment:
        # Links are not resolved, because following a venv's link would leave the venv.
        python = os.path.abspath(shutil.which(os.path.expanduser(python)) or python)
        found = probe(python, declared.module, declared.setup)
        if not found.module_folders:
            raise PacelineError(f"{python} has no {declared.module}: install it there")
        folders, elsewhere = found.module_folders, []
        if declared.purpose == OWN_CODE:
            # A factory may import other editable code, so two interpreters never share a model.
            elsewhere = [digest(python)]
            packages = dict.fromkeys(map(package_of, self._factories))
            folders = [f for p in packages for f in probe(python, p, declared.setup).own_code]
        return dataclasses.replace(
            declared,
            platform=f"python-{found.python_version}",
            packages=tuple(f"{name}=={version}" for name, version in found.packages.items()),
            # A developer's rebuild keeps its version number, so the files themselves count.
            local_digests=(
                *map(self.fingerprints.watch, folders),
                self._installation(python, found, declared.setup),
                *elsewhere,
            ),
            is_own=True,
            python=python,
        )

    def _installation(self, python: str, found: Installed, setup: tuple[str, ...]) -> str:
        """Digest all else that the interpreter runs: itself, a wrapper, and every package."""
        variables = worker_variables() | variables_set_by(setup)
        programs = [Path(python), found.executable, *files_named_in(shlex.quote(python), variables)]
        digests = list(map(self.fingerprints.watch, dict.fromkeys(programs)))
        digests += [self.fingerprints.survey("packages", folder) for folder in found.sites]
        digests += [self.fingerprints.survey("modules", folder) for folder in found.code_elsewhere]
        return digest(digests)


def lock_wheel_needs(project: Project) -> None:
    """Lock the dependencies of git branches' wheels, which are known only after installing."""
    lock = lock_of(project.plan.config)
    for job in project.plan.jobs.values():
        artifact = project.store.artifact(job)
        if isinstance(job.spec, Environment) and "build" in job.needs and artifact.ok:
            key = _wheel_needs_key(artifact.need("build", Build).spec, job.spec.packages)
            if needs := artifact.facts(EnvironmentFacts).wheel_needs:
                lock.pins.wheel_needs.setdefault(key, needs)
    lock.save()


def _wheel_needs_key(build: Build, packages: tuple[str, ...]) -> str:
    return f"{build.commit} {digest([build.command, build.wheel, packages])}"
