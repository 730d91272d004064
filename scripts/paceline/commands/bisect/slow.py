"""`paceline bisect`: each step is a run of the workflow, in a folder of its own."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from paceline.analysis.estimates import Interval
from paceline.commands.bisect.search import Step, Unusable, bisect, of_latency
from paceline.commands.elsewhere import run_in
from paceline.config.devices import Device
from paceline.config.keys import Branch, Config, Git, Model
from paceline.config.packages import Builds, local_path, package_name, replaces
from paceline.gate import wording
from paceline.judge.result import CellResult
from paceline.prepare.branches.git import Repository
from paceline.prepare.lock import Lock
from paceline.store import outputs
from paceline.support.credentials import redact
from paceline.support.errors import PacelineError, suggest
from paceline.support.masking import mask_texts_of
from paceline.support.paths import BISECT, LOCK
from paceline.workflow.loading import store_of

Named = TypeVar("Named", Model, Device, Branch)


@dataclass(frozen=True)
class Version:
    label: str
    pip: list[str]
    git: Git | None = None
    subject: str = ""
    conda: Sequence[str] = ()


def choose(entries: list[Named], name: str | None, flag: str) -> Named:
    names = [entry.name for entry in entries]
    if name is None and len(entries) == 1:
        return entries[0]
    if name is None:
        raise PacelineError(f"{flag} is needed; choose from: {', '.join(names)}")
    if name not in names:
        raise PacelineError(f"{flag}: the config has no `{name}`; {suggest(name, names)}")
    return entries[names.index(name)]


def release_versions(specs: list[str], like: Branch, builds: Builds) -> list[Version]:
    def beside(spec: str) -> list[str]:
        return [r for r in like.pip if not replaces(package_name(spec), package_name(r), builds)]

    return [Version(redact(spec), [*beside(spec), spec], conda=like.conda) for spec in specs]


def conda_versions(specs: list[str], like: Branch) -> list[Version]:
    def name_of(spec: str) -> str:
        return re.split(r"[ =<>!~]", spec)[0]

    def beside(spec: str) -> list[str]:
        return [other for other in like.conda if name_of(other) != name_of(spec)]

    return [Version(spec, like.pip, conda=[*beside(spec), spec]) for spec in specs]


def commit_versions(git: Git, good: str, like: Branch, config: Config) -> list[Version]:
    """List a version for each commit from `good` to the git section's own ref."""
    mask_texts_of(git.url)
    repository = Repository(git.url, store_of(config).cache)
    url = repository.url if repository.is_local else git.url
    ends = (repository.commit_of(ref) for ref in (good, git.ref))
    return [
        Version(commit, like.pip, git.model_copy(update={"url": url, "ref": commit}), subject)
        for commit, subject in repository.commits_between(*ends)
    ]


@dataclass
class Bisection:
    config: Config
    model: Model
    device: Device
    versions: list[Version]
    setup: list[str]
    # The last line says `first slow`, or has this word in its place.
    find: str = "slow"

    def run(self) -> None:
        BISECT.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(f"{BISECT}.lock", blocking=False):
                # The project's pins apply here too. The bisect keeps its own, so it can resume.
                lock = Lock(path=BISECT / LOCK)
                lock.adopt(Lock())
                lock.save()
                self._search()
        except Timeout:
            raise PacelineError("another bisect is going on in this folder") from None

    @property
    def _threshold(self) -> float:
        return self.config.timing_of(self.model).threshold

    def _search(self) -> None:
        good, bad, whole = bisect(len(self.versions), self._measure, self._threshold)
        details = self._measure(good, bad, self._threshold, 1).details
        report = BISECT / outputs.MARKDOWN
        self._say(good, bad, *details, f"ratio from end to end: {whole:.3f}", f"report: {report}")

    def _say(self, last_good: int, first_bad: int, *details: str) -> None:
        good, bad = self.versions[last_good], self.versions[first_bad]
        print(f"\nlast good: {good.label} {good.subject}".rstrip(), *details, sep="\n")
        if bad.subject:
            print(f"subject: {bad.subject}")
        skipped = ", ".join(version.label for version in self.versions[last_good + 1 : first_bad])
        if skipped:
            print(f"range: {good.label}..{bad.label}")
        doubt = f" (or a skipped one: {skipped})" if skipped else ""
        print(f"first {self.find}: {bad.label}{doubt}")

    def _measure(self, baseline: int, index: int, threshold: float, factor: int) -> Step:
        cells = self._compared(baseline, index, threshold, factor)
        rows = ((cell.comparison, cell.summary.sizes) for cell in cells if cell.comparison)
        row, sizes = max(rows, key=lambda pair: (pair[0].verdict == "slower", pair[0].ratio))
        shown, operator = wording.ratio_with_interval(row), row.top_operator or "none found"
        print(f"{shown} at {row.shape}")
        scenarios = self.config.loaded.scenarios
        mixes = any(scenarios[choice.name].mixes_shapes for choice in self.model.scenarios)
        if row.verdict == "slower" and self.model.shapes and not mixes:
            # Later steps measure only the shape that shows the slowdown most.
            self.model = self.model.model_copy(update={"shapes": [sizes]})
        # A heat stops on these bounds, which hold wherever it stopped.
        bounds = Interval(row.ratio, row.bound_low or 0.0, row.bound_high or math.inf)
        details = [f"ratio: {shown}, {row.verdict}", f"operator: {operator}"]
        return of_latency(bounds, threshold, details)

    def _compared(self, first: int, second: int, threshold: float, factor: int) -> list[CellResult]:
        self._announce(first, second, f", with {factor} times the budget" if factor > 1 else "")
        cells = run_in(BISECT, self._step_config([first, second], threshold, factor)).cells
        if compared := [cell for cell in cells if cell.comparison]:
            return compared
        failed = next(c.summary for c in cells if c.summary.status in ("failed", "skipped"))
        print(f"skipped, {failed.reason.splitlines()[0]} ({BISECT / failed.log})")
        raise Unusable(f"{failed.branch} cannot be measured: {failed.reason}")

    def _announce(self, baseline: int, index: int, how: str = "") -> None:
        first, second = (self.versions[i].label[:40] for i in (baseline, index))
        print(f"{second} against {first}{how}: ", end="", flush=True)

    def _step_config(self, indices: list[int], threshold: float, factor: int) -> dict[str, Any]:
        """Make a step's config. It runs elsewhere, so paths are absolute; no digest has them."""
        model = self.model.model_dump(exclude_unset=True, exclude={"threshold"})
        timing = self.config.timing
        if (path := Path(self.model.id).expanduser()).exists():
            model["id"] = str(path.absolute())
        if self.model.evaluate:
            model["evaluate"] = self.model.evaluate.anywhere().model_dump(exclude_unset=True)
        quality = self.config.quality.model_dump(exclude_unset=True)
        for section, key in ((model, "input_file"), (quality, "data")):
            if section.get(key):
                section[key] = str(Path(section[key]).expanduser().absolute())
        branches = [
            {
                "name": version.label,
                "pip": [str(p.absolute()) if (p := local_path(r)) else r for r in version.pip],
                "git": version.git.model_dump() if version.git else None,
                "conda": list(version.conda),
                "setup": self.setup,
            }
            for version in map(self.versions.__getitem__, indices)
        ]
        # A step reads one metric, so it spends no time on the others.
        metrics = self.config.loaded.metrics
        brief = {} if self.find in metrics and metrics[self.find].from_soak else {"soak_s": 0.01}
        device = self.device.model_dump(exclude_unset=True)
        # Which default device a factory gets depends on what it returns.
        is_default = self.config.has_default_devices and self.device in self.config.devices
        return {
            "models": [model],
            "branches": branches,
            **({} if is_default else {"devices": [device]}),
            "timing": timing.model_dump(exclude={"total_budget_s"})
            | {"threshold": threshold, "budget_s": factor * timing.budget_s, **brief}
            # Versions that cannot differ would have no row for another metric than latency.
            | {"identical": "measure"},
            "gates": {name: False for name, metric in metrics.items() if metric.default_gate},
            "quality": quality,
            "plugins": [str(Path(file).expanduser().absolute()) for file in self.config.plugins],
            "cache": str(store_of(self.config).cache.absolute()),
        }
