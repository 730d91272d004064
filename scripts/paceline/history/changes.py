"""The change points of a history, as `paceline history --changes` lists them."""

import math
import shlex
from collections.abc import Iterable, Iterator
from typing import Literal

from paceline.analysis.change_points import LEAST_RUNS, ChangePoint, Span
from paceline.gate.harm import BUILT_IN_RATE
from paceline.history.lineage import Lineage, lineages_of, parts_of
from paceline.history.reading import Series, Version
from paceline.history.suites import SUITE_MODEL
from paceline.judge.recipes import differences
from paceline.judge.result import CellLabels
from paceline.plugins.metric import ALWAYS_GATED
from paceline.support.errors import shortened

# A history with no change gets one with at most this chance, over all its series and metrics.
FALSE_ALARMS = 0.04
LATENCY = "latency"


class ChangePointRow(CellLabels):
    hardware: str
    metric: str
    kind: Literal["step", "creep"]
    verdict: Literal["worse", "better"]
    ratio: float
    ci_low: float
    ci_high: float
    # These count the series' runs from 1. Run 0 is the first run's baseline.
    run_before: int
    run_after: int
    measured_before: str
    measured_after: str
    record_before: str
    record_after: str
    commit_before: str
    commit_after: str
    differences: list[str]
    bisect: str


class Search:
    """The change points of these series, and how many of their runs could be searched."""

    def __init__(self, every: Iterable[Series], only: str = "") -> None:
        followed = [
            (series, each, each.tracks()) for series in every for each in lineages_of(series)
        ]
        searched = [f for f in followed if any(t.can_be_searched for t in f[2].values())]
        self.rows: list[ChangePointRow] = []
        runs = [
            sum(len(e.runs) - e.starts_at_baseline for _, e, _ in f) for f in (followed, searched)
        ]
        self.left_out = runs[0] - runs[1]
        counted = {id(series) for series, _, _ in searched}
        for series, lineage, tracks in followed:
            pushes = list(lineage.pushes())
            for metric, track in (e for e in tracks.items() if only in ("", e[0])):
                # Latency gets half of the chance, and the other metrics share the rest.
                share = 1 if len(tracks) == 1 else 2 * (1 if metric == LATENCY else len(tracks) - 1)
                found = track.changes(FALSE_ALARMS / share / (len(searched) or 1))
                unseen = [p for p in pushes if not any(c.before <= p[0] < c.after for c in found)]
                found += _steps_shown(lineage, metric, unseen)
                self.rows += [_row(series, lineage, metric, change) for change in found]
                counted.update([id(series)] if found else [])
        self.series = len(counted)
        self.rows.sort(key=lambda row: (row.title, row.hardware, row.run_after))

    def describe(self) -> str:
        lines, heading, command = [], "", ""
        for row in self.rows:
            if heading != (heading := f"{row.title} ({row.hardware})"):
                lines.append(heading)
            lines.append(f"  {describe(row)}")
            if command != (command := f"{row.title} {row.run_before} {row.run_after}"):
                others = shortened(row.differences, "; ")
                lines += [f"    differs in {others}"] if others else []
                lines += [f"    {row.bisect}"] if row.bisect else []
        count = f"{len(self.rows)} change{'s' * (len(self.rows) > 1)}" if self.rows else "No change"
        found = f"{count} found in {self.series} series."
        lines.append(found if self.series else "No series has enough paired runs to be searched.")
        if self.left_out:
            lines.append(
                f"{self.left_out} comparisons were not searched: that takes {LEAST_RUNS} runs "
                "whose baseline stays, or moves to a version that an earlier run measured."
            )
        return "\n".join(lines)


def _steps_shown(lineage: Lineage, metric: str, pushes: list[Span]) -> Iterator[ChangePoint]:
    """Only one run sees the step of a push, so its own verdict counts, with no other runs' help."""
    for before, after in pushes:
        for row in (row for row in lineage.runs[after].ratios if row.metric == metric):
            is_gated = metric in ALWAYS_GATED or row.blocks or row.waived
            if is_gated and row.verdict in ("worse", "better") and math.isfinite(row.ci_high):
                yield ChangePoint(before, after, row.ratio, row.ci_low, row.ci_high, is_step=True)


def describe(row: ChangePointRow) -> str:
    size = f"{row.ratio - 1:+.1%} [{row.ci_low - 1:+.1%}, {row.ci_high - 1:+.1%}]"
    ends = (
        f"run {run} ({', '.join(filter(None, [measured[:16], commit[:10]]))})"
        for run, measured, commit in (
            (row.run_before, row.measured_before, row.commit_before),
            (row.run_after, row.measured_after, row.commit_after),
        )
    )
    pace = (row.ratio ** (1 / max(1, row.run_after - row.run_before))) - 1
    what = f"a step of {size}" if row.kind == "step" else f"creep of {size}, {pace:+.2%} a run,"
    return f"{row.metric} {row.verdict}: {what} from {' to '.join(ends)}"


def _row(series: Series, lineage: Lineage, metric: str, change: ChangePoint) -> ChangePointRow:
    before, after = lineage.runs[change.before], lineage.runs[change.after]
    old, new, row = lineage.version(change.before), lineage.version(change.after), after.summary
    is_worse = (change.ratio > 1) != (metric in (*after.rates, BUILT_IN_RATE))
    numbers = {id(run): number for number, run in enumerate(series, 1)}
    flags = [f"--model={row.model}", f"--device={row.device}"]
    flags += [f"--find={metric}"] if metric != LATENCY else []
    versions = bisect_range(old, new, row.runtime) if is_worse and row.model != SUITE_MODEL else []
    return ChangePointRow(
        **{key: getattr(row, key) for key in CellLabels.model_fields},
        hardware=f"{after.machine.cpu}, {after.machine.hardware}",
        metric=metric,
        kind="step" if change.is_step else "creep",
        verdict="worse" if is_worse else "better",
        ratio=change.ratio,
        ci_low=change.low,
        ci_high=change.high,
        run_before=numbers[id(before)] - (lineage.starts_at_baseline and not change.before),
        run_after=numbers[id(after)],
        measured_before=before.measured,
        measured_after=after.measured,
        record_before=before.run,
        record_after=after.run,
        commit_before=old.commit,
        commit_after=new.commit,
        differences=[
            line
            for line in differences(parts_of(old), parts_of(new), absent="none")
            if not line.startswith("commit:")
        ],
        bisect=shlex.join(["paceline", "bisect", *flags, *versions]) if versions else "",
    )


def bisect_range(old: Version, new: Version, runtime: str) -> list[str]:
    """Give the flags that bisect what lies between two versions, if that is commits or releases."""
    if old.commit and new.commit and old.commit != new.commit:
        url = new.recipe.get("git", "").rpartition("@")[0] or "."
        return ["--git", url, "--good", old.commit, "--bad", new.commit]
    for name in (name for name in new.recipe if runtime and name.startswith(runtime)):
        if " " not in name and old.recipe.get(name, new.recipe[name]) != new.recipe[name]:
            return ["--pip", *(f"{name}=={version.recipe[name]}" for version in (old, new))]
    return []
