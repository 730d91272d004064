"""Follow a series across a baseline that moves."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from paceline.analysis.change_points import OUTSIDE, Track
from paceline.history.reading import Measurement, Series, Version
from paceline.judge.result import PINNED_BY
from paceline.metrics.soak import LateLatency

# These parts of a recipe say where something was found, and not what it is.
PLACES = ("git", "model", "interpreter", "input file")


@dataclass
class Lineage:
    """Runs whose versions can all be set against each other, through their baselines."""

    runs: list[Measurement] = field(default_factory=list)
    baselines: list[int] = field(default_factory=list)
    # The first entry is no run, but the first run's baseline, where a chain of merges starts.
    starts_at_baseline: bool = False

    def version(self, index: int) -> Version:
        run = self.runs[index]
        is_baseline = self.starts_at_baseline and not index
        return run.baseline if is_baseline and run.baseline else run.version

    def tracks(self) -> dict[str, Track]:
        """Give a track for each metric. A run that lacks the metric has no figure in it.

        `late_latency` has none: its interval is of one pair, and leaves out how processes differ.
        """
        places: dict[str, list[int]] = {}
        figures: dict[str, list[tuple[float, float, float]]] = {}
        for index in range(self.starts_at_baseline, len(self.runs)):
            for row in (row for row in self.runs[index].ratios if row.metric != LateLatency.name):
                places.setdefault(row.metric, []).append(index)
                figures.setdefault(row.metric, []).append((row.ratio, row.ci_low, row.ci_high))
        tracks, baselines = {}, np.array(self.baselines)
        for metric, indices in places.items():
            logs = np.full((len(self.runs), 3), np.nan)
            with np.errstate(all="ignore"):
                logs[indices] = np.log(figures[metric])
                widths = np.abs(logs[:, 2] - logs[:, 1]) / 2
            # A cell that a change left untouched was not timed against it, and shows no scatter.
            is_known = np.isfinite(logs).all(axis=1) & (widths > 0)
            ratios = np.where(np.isfinite(logs[:, 0]), logs[:, 0], 0.0)
            tracks[metric] = Track(ratios, np.where(is_known, widths, np.inf), baselines)
        return tracks

    def pushes(self) -> Iterator[tuple[int, int]]:
        """Yield the neighbours of which the later run was timed against the earlier's version."""
        for index in range(self.starts_at_baseline, len(self.runs)):
            run, baseline = self.runs[index], self.baselines[index]
            if not _other_parts(run.baseline, run.version):
                continue
            before = self.version(index - 1) if index else None
            if index and (baseline == index - 1 or not _other_parts(before, run.baseline)):
                yield index - 1, index


def lineages_of(series: Series) -> list[Lineage]:
    """A baseline that no earlier run has measured starts a new lineage."""
    found: list[Lineage] = []
    known: dict[object, tuple[Lineage, int]] = {}
    last, place, commits = None, None, set[str]()
    for run in (run for run in series if run.comparison):
        # A run of an old commit would read as a change back to it, and then forth again.
        if last and last.version.commit != run.version.commit in commits:
            continue
        if not (last and place) or _has_moved(last, run):
            is_next = bool(last and not _differ(last, run, last.version, run.baseline))
            place = known.get(_identity(last.version if last and is_next else run.baseline))
        if not place:
            found.append(Lineage())
            place = found[-1], OUTSIDE
        lineage, baseline = place
        # A version that has been a baseline keeps that place, even if it is measured again.
        if not last or last.baseline is not run.baseline:
            known[_identity(run.baseline)] = place
        if known.get(own := _identity(run.version)) is not place:
            known[own] = lineage, len(lineage.runs)
        lineage.runs.append(run)
        lineage.baselines.append(baseline)
        last = run
        commits.update(filter(None, [run.version.commit]))
    for lineage in filter(_is_chain, found):
        lineage.starts_at_baseline = True
        lineage.runs.insert(0, lineage.runs[0])
        lineage.baselines = [OUTSIDE, *(index + 1 for index in lineage.baselines)]
    return found


def _is_chain(lineage: Lineage) -> bool:
    """Say whether the first run's version is the next one's baseline."""
    first = lineage.runs[0].version
    later = (i for i, run in enumerate(lineage.runs) if run.version is not first)
    index = next(later, 0)
    return index > 0 and lineage.baselines[index] == index - 1


def parts_of(version: Version | None) -> dict[str, str]:
    if not version:
        return {}
    # A push that changes nothing that is measured leaves no record, so there the files tell.
    places = (*PLACES, "commit") if PINNED_BY in version.recipe else PLACES
    parts = {key: value for key, value in version.recipe.items() if key not in places}
    return parts | {"version": version.runtime_version, "settings": str(version.settings)}


def _identity(version: Version | None) -> int:
    return hash(frozenset(parts_of(version).items()))


def _has_moved(last: Measurement, run: Measurement) -> bool:
    return last.baseline is not run.baseline and _differ(last, run, last.baseline, run.baseline)


def _differ(last: Measurement, run: Measurement, old: Version | None, new: Version | None) -> bool:
    """What changes on both sides alike, such as a new NumPy, makes no other version."""
    if old and new and PINNED_BY in new.recipe and new.commit and old.commit == new.commit:
        return False
    telling = _other_parts(last.baseline, last.version) | _other_parts(run.baseline, run.version)
    return not telling.isdisjoint(_other_parts(old, new))


def _other_parts(one: Version | None, other: Version | None) -> set[str]:
    return (
        set() if one is other else {k for k, _ in parts_of(one).items() ^ parts_of(other).items()}
    )
