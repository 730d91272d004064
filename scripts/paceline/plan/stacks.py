"""Make the jobs that install what a branch runs: its packages, builds and programs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeVar, cast

from paceline.config.devices import Device
from paceline.config.keys import Branch, Config, Model, short_name
from paceline.config.packages import (
    EXPORTER,
    OWN_CODE,
    builds_of,
    package_name,
    runtime_of,
)
from paceline.plan.digests import code_digest, digest, slug
from paceline.plan.jobs import (
    ADVISORY_ROLES,
    AnySpec,
    Build,
    Environment,
    Job,
    Programs,
    Unresolved,
)
from paceline.plugins import Runtime, Scenario
from paceline.plugins.requests import Export, Source, UserFile
from paceline.support.credentials import redact
from paceline.support.errors import PacelineError

Made = TypeVar("Made", bound=AnySpec)


class Pins(Protocol):
    """The planner asks this for every outside fact. Any method may raise PacelineError."""

    def source(self, model: Model) -> Source: ...

    def environment(self, branch: Branch, purpose: str) -> Environment: ...

    def packages_apart(self, plugin: Scenario | Runtime) -> Environment: ...

    def gives_callable(self, export: Job[Export]) -> bool | None: ...

    def library(self, name: str) -> Environment: ...

    def build(self, branch: Branch, runtime: Runtime | None = None) -> Build: ...

    def conda(
        self, requirements: Sequence[str], needed: str, lock: str = "", is_alone: bool = False
    ) -> Programs: ...

    def installed(
        self, name: str, setup: tuple[str, ...], is_required: bool
    ) -> Programs | None: ...

    def host_packages(self) -> tuple[str, ...]: ...

    def user_file(self, path: str) -> UserFile: ...

    def shape_of_arrays(self, path: str) -> dict[str, int]: ...


class StackBuilder:
    def __init__(self, config: Config, pins: Pins) -> None:
        self.config = config
        self.pins = pins
        self.jobs: dict[tuple[str, str], Job[AnySpec]] = {}
        self._pinned: dict[tuple[str, str], Job[object]] = {}
        self._builds = builds_of(config.loaded)

    def add(
        self,
        stage: str,
        words: Iterable[str],
        spec: Made,
        needs: Mapping[str, Job[AnySpec]],
        **details: Any,
    ) -> Job[Made]:
        """Return the job, which is an existing one if another cell has asked for the same."""
        upstream = {role: job.digest for role, job in needs.items() if role not in ADVISORY_ROLES}
        key = digest([stage, code_digest(stage), spec, upstream])
        name = f"{slug(*words)}-{key}"
        if (stage, name) not in self.jobs:
            weights = max((job.weights_bytes for job in needs.values()), default=0)
            details.setdefault("weights_bytes", weights)
            self.jobs[stage, name] = Job(stage, name, key, spec, dict(needs), **details)
        return cast("Job[Made]", self.jobs[stage, name])

    def environment(self, branch: Branch, purpose: str) -> Job[Environment]:
        if self.config.builder_of_programs(branch):
            branch = branch.model_copy(update={"git": None})

        def make() -> Job[Environment]:
            spec = self.pins.environment(branch, purpose)
            named = [
                p for p in spec.packages if runtime_of(package_name(p), self._builds) == purpose
            ]
            versions = {package_name(pin): pin for pin in spec.allowed}
            named, needs = [versions.get(package_name(pin), pin) for pin in named], {}
            if branch.git and purpose != EXPORTER:
                needs["build"] = self._build(branch)
                named = [f"{purpose}-{needs['build'].stem}"]
            return self.add("environment", named[:1] or [purpose], spec, needs)

        request = repr([purpose, branch.pip, branch.python, branch.git, branch.setup])
        return self._add_pinned("environment", request + branch.name * bool(branch.checkout), make)

    def _build(self, branch: Branch, runtime: Runtime | None = None) -> Job[Build]:
        def make() -> Job[Build]:
            spec = self.pins.build(branch, runtime)
            return self.add("build", [spec.commit[:10]], spec, {})

        request = repr([branch.git, branch.commands(branch.setup), runtime and runtime.name])
        return self._add_pinned("build", request, make)

    def _stack(
        self, branch: Branch, device: Device, trains: bool = False
    ) -> dict[str, Job[AnySpec]]:
        """Return the jobs that install what the branch runs on the device."""
        purpose = OWN_CODE if trains or device.takes_callables else device.runtime
        build = device.plugin.targets[device.target].default_build
        if build and not self._brings_build(branch, purpose):
            branch = branch.model_copy(update={"pip": [*branch.pip, build]})
        needs: dict[str, Job[AnySpec]] = {"environment": self.environment(branch, purpose)}
        if name := device.plugin.program(device.settings()):
            needs["programs"] = self._programs(branch, device, name)
        return needs

    def _brings_build(self, branch: Branch, runtime: str) -> bool:
        named = [*branch.pip, *(branch.checkout.pins if branch.checkout else ())]
        has_own = any(runtime_of(package_name(entry), self._builds) == runtime for entry in named)
        return bool(has_own or branch.python or branch.git)

    def _programs(self, branch: Branch, device: Device, name: str) -> Job[Programs]:
        runtime, setup = device.plugin, branch.commands((*branch.setup, *device.setup))
        builder, lock = self.config.builder_of_programs(branch), branch.lock

        def make() -> Job[Programs]:
            # Only a runtime with programs of its own knows that a branch's packages hold them.
            needed = name if runtime.conda else ""
            if builder:
                build = self._build(branch, builder)
                return self.add("programs", [build.stem], Programs("", needed), {"build": build})
            spec = None if branch.conda else self.pins.installed(name, setup, bool(runtime.conda))
            if spec:
                return self.add("programs", [short_name(name)], spec, {})
            asked = branch.conda or runtime.conda
            return self.add("programs", asked[:1], self.pins.conda(asked, needed, lock), {})

        request = repr([runtime.name, name, branch.conda, branch.git, setup, lock])
        return self._add_pinned("programs", request, make)

    def _converter(self, requirement: str) -> Job[Programs]:
        def make() -> Job[Programs]:
            spec = self.pins.conda([requirement], "", is_alone=True)
            return self.add("programs", ["converter"], spec, {})

        return self._add_pinned("programs", requirement, make)

    def _packages_of(self, plugin: Scenario | Runtime) -> Job[Environment]:
        """These packages are kept apart, so that a branch has one environment for all cells."""

        def make() -> Job[Environment]:
            return self.add("environment", [plugin.name], self.pins.packages_apart(plugin), {})

        return self._add_pinned("environment", repr([plugin.name, plugin.packages]), make)

    def _library(self, name: str) -> Job[Environment]:
        return self.add("environment", [name], self.pins.library(name), {})

    def _add_pinned(self, stage: str, request: str, make: Callable[[], Job[Made]]) -> Job[Made]:
        """Add a pinned job. If pinning fails, add a failing job that blocks only its cells."""
        if (stage, request) not in self._pinned:
            try:
                job: Job[object] = make()
            except PacelineError as error:
                problem = redact(str(error))
                unresolved = Unresolved(digest(redact(request)))
                job = self.add(stage, ["unresolved"], unresolved, {}, problem=problem)
            self._pinned[stage, request] = job
        return cast("Job[Made]", self._pinned[stage, request])
