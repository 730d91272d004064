"""Which operators and nodes explain a change in time.

Drift scales a whole call, but leaves each operator's share of it as it was. So the profiles supply
only shares, and the heat's ratio, which is far more precise, turns them into milliseconds. An
operator that is nearly all of the call cannot grow in share, so it is named if enough of the
change is left for it. Profilers count whole microseconds, so blame is coarse for tiny nodes.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from paceline.analysis.rounds import trimmed_mean
from paceline.store.records import Node, Profile

OUTSIDE = "(outside operators)"
NO_OPERATOR = "(no operator stands out)"
STANDARD_ERRORS = DRIFT_STANDARD_ERRORS = 4
# These thresholds are fractions of the whole change.
LEAST_PART, MOST_PART, NEARLY_ALL = 0.25, 0.5, 0.9
CLIPPED = 0.2
SMALLEST_US = SMALLEST_SHARE = 1e-6


@dataclass(frozen=True)
class OperatorTime:
    operator: str
    calls: float
    self_ms: float
    share: float


@dataclass(frozen=True)
class Change:
    name: str
    delta_ms: float
    share: float  # This is its part of the whole change, negative if it goes the other way.
    baseline_calls: float
    branch_calls: float

    @property
    def appeared(self) -> bool:
        return bool(self.branch_calls and not self.baseline_calls)

    @property
    def vanished(self) -> bool:
        return bool(self.baseline_calls and not self.branch_calls)


@dataclass(frozen=True)
class Blame:
    operators: list[Change]  # most to blame first
    nodes: list[Change]
    moved: list[str]  # nodes that changed provider
    top: str = ""  # an operator, OUTSIDE or NO_OPERATOR


def operator_times(profile: Profile, call_ms: float = math.inf) -> list[OperatorTime]:
    """The profiler slows a call, so the times are scaled down to fit the one that was measured."""
    names = sorted({node.operator for node in profile.nodes})
    times = trimmed_mean(_grouped(profile, names, _by_operator))
    calls, total = _calls(profile, _by_operator), float(times.sum()) or 1.0
    outside = [us for pair in profile.outside_us for us in pair]
    scale = min(1.0, 1000 * call_ms / (total + max(0.0, float(np.median(outside or [0])))))
    rows = [
        OperatorTime(n, calls[n], scale * t / 1000, t / total)
        for n, t in zip(names, times.tolist(), strict=True)
    ]
    return sorted(rows, key=lambda row: -row.self_ms)


def provider_shares(profile: Profile, usual: str) -> dict[str, float]:
    """Return each provider's share of the time. Nodes that name none count for `usual`."""

    def provider(node: Node) -> str:
        return node.provider or usual

    names = sorted(set(map(provider, profile.nodes)))
    times = trimmed_mean(_grouped(profile, names, provider))
    return dict(zip(names, (times / (times.sum() or 1)).round(4).tolist(), strict=True))


def blame(baseline: Profile, branch: Profile, ratio: float, least: float | None = None) -> Blame:
    """Split the change among operators and nodes. `ratio` is the heat's, as it is far sharper.

    `least` is the end of its interval that is nearer to no change.
    """
    providers = {node.name: node.provider for node in baseline.nodes}
    by_operator = _Sides(baseline, branch, ratio, _by_operator)
    top = by_operator.dominant(least or ratio) or by_operator.top()
    # Where the profiles show no cause at all, the time went where they cannot see.
    is_unseen = top == OUTSIDE and not by_operator.stands_out[-1]
    nodes = _Sides(baseline, branch, ratio, _by_node).changes(is_unseen)
    return Blame(
        operators=by_operator.changes(is_unseen),
        nodes=[change for change in nodes if change.name != OUTSIDE],
        moved=[
            f"{node.name}: {providers[node.name]} to {node.provider}"
            for node in branch.nodes
            if providers.get(node.name, node.provider) != node.provider
        ],
        top=top,
    )


class _Sides:
    """Two profiles as shares of each round's time: drift scales a round, but not its shares."""

    def __init__(
        self, baseline: Profile, branch: Profile, ratio: float, key: Callable[[Node], str]
    ) -> None:
        names = sorted({key(node) for node in baseline.nodes + branch.nodes})
        self.names, self.ratio = [*names, OUTSIDE], ratio
        self.calls = _calls(baseline, key), _calls(branch, key)
        self.pair_ends = np.cumsum([len(pair) for pair in baseline.self_us])[:-1]
        # The profiler's overhead falls between nodes, so compare that time only at equal counts.
        counts = [round(sum(calls.values())) for calls in self.calls]
        has_between = bool(baseline.between_us and branch.between_us) and counts[0] == counts[1]
        times = [_with_outside(profile, names, key, has_between) for profile in (baseline, branch)]
        totals = [np.maximum(t.sum(axis=1, keepdims=True), SMALLEST_US) for t in times]
        self.total_us = float(np.median(totals[0]))
        self.calls_log_ratio = float(trimmed_mean(np.log(totals[1] / totals[0]).ravel()))
        self.shares = [t / total for t, total in zip(times, totals, strict=True)]
        self.before, self.after = (_adding_to_one(trimmed_mean(s)) for s in self.shares)
        operators_us = [np.maximum(t[:, :-1].sum(axis=1), SMALLEST_US) for t in times]
        self.operators_log_ratios = np.log(operators_us[1] / operators_us[0])

    @cached_property
    def parts(self) -> np.ndarray:
        """Return each name's part of the change, with the branch scaled by the heat's ratio."""
        return (self.ratio * self.after - self.before) / ((self.ratio - 1) or 1.0)

    @cached_property
    def _own_parts(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the part each name explains by changing more than the rest, and its margin."""
        scale = self.ratio / ((self.ratio - 1) or 1.0) / np.maximum(1 - self.before, SMALLEST_SHARE)
        margin = STANDARD_ERRORS * self._standard_error(self.shares[1] - self.shares[0])
        return scale * (self.after - self.before), np.abs(scale) * margin

    @cached_property
    def stands_out(self) -> np.ndarray:
        own, margin = self._own_parts
        more_calls = np.array([self.calls[1][name] - self.calls[0][name] for name in self.names])
        is_called_more = (more_calls * (self.ratio - 1) > 0) & (self.parts > MOST_PART)
        is_large = np.minimum(own, self.parts) > LEAST_PART
        return (is_large & (own > margin)) | is_called_more

    def dominant(self, least: float) -> str:
        """Name an operator that is nearly all of a call, if much of the change is left for it.

        Its share cannot grow, so it never stands out by itself.
        """
        index = int(np.argmax(self.before))
        is_dominant = self.names[index] != OUTSIDE and self.before[index] > NEARLY_ALL
        is_seen = self.calls_log_ratio / (math.log(self.ratio) or 1.0) > LEAST_PART
        # Any error in the heat's ratio would fall to it, so something must be left at the least.
        is_left = (least * self.after[index] - self.before[index]) * (self.ratio - 1) > 0
        is_large = self.parts[index] > LEAST_PART and not self.stands_out[:-1].any()
        return self.names[index] if is_dominant and is_seen and is_left and is_large else ""

    def top(self) -> str:
        if self.stands_out.any():
            return self.names[int(np.argmax(np.where(self.stands_out, self.parts, -np.inf)))]
        # Find what part of the heat's change the operators' total time shows, and its margin.
        whole = math.log(self.ratio) or 1.0
        seen = float(trimmed_mean(self.operators_log_ratios)) / whole
        margin = (
            STANDARD_ERRORS * float(self._standard_error(self.operators_log_ratios)) / abs(whole)
        )
        if seen > max(margin, LEAST_PART):
            largest = int(np.argmax(self.parts))
            return self.names[largest] if self.parts[largest] > NEARLY_ALL else NO_OPERATOR
        own, own_margin = self._own_parts
        none_could = bool(np.all((own + own_margin)[:-1] < 1))
        return OUTSIDE if none_could or seen + margin < MOST_PART else NO_OPERATOR

    def changes(self, is_unseen: bool) -> list[Change]:
        parts = self.parts
        if is_unseen:
            parts = (self.after - self.before) / ((self.ratio - 1) or 1.0)
            parts[-1] += 1
        whole_ms = (self.ratio - 1) * self.total_us / 1000
        changes = [
            Change(name, part * whole_ms, part, self.calls[0][name], self.calls[1][name])
            for name, part in zip(self.names, parts.tolist(), strict=True)
        ]
        return sorted(changes, key=lambda change: -change.share)

    def _standard_error(self, by_round: np.ndarray) -> np.ndarray:
        """Return the standard error between rounds or between pairs, whichever is larger."""
        by_pair = np.array([np.median(pair, axis=0) for pair in np.split(by_round, self.pair_ends)])
        # Clip the extremes, since the estimate leaves out a disturbed round too.
        clipped = np.clip(by_round, *np.quantile(by_round, [CLIPPED, 1 - CLIPPED], axis=0))
        errors = [np.zeros(by_round.shape[1:])]
        for values, kept in ((clipped, 1 - 2 * CLIPPED), (by_pair, 1.0)):
            if len(values) > 1:
                errors.append(np.std(values, axis=0, ddof=1) / kept / len(values) ** 0.5)
        return np.max(errors, axis=0)


def _adding_to_one(shares: np.ndarray) -> np.ndarray:
    return shares / (shares.sum() or 1.0)


def _by_operator(node: Node) -> str:
    return node.operator


def _by_node(node: Node) -> str:
    return f"{node.name} ({node.operator})"


def _calls(profile: Profile, key: Callable[[Node], str]) -> dict[str, float]:
    calls: dict[str, float] = defaultdict(float)
    for node in profile.nodes:
        calls[key(node)] += node.calls
    return calls


def _grouped(profile: Profile, names: list[str], key: Callable[[Node], str]) -> np.ndarray:
    """Return microseconds as [round, name]."""
    column = {name: index for index, name in enumerate(names)}
    by_node = profile.by_round
    grouped = np.zeros((len(names), len(by_node)))
    np.add.at(grouped, np.array([column[key(node)] for node in profile.nodes], int), by_node.T)
    return grouped.T


def _with_outside(
    profile: Profile, names: list[str], key: Callable[[Node], str], has_between: bool
) -> np.ndarray:
    outside = np.concatenate(profile.outside_us)
    if has_between:
        outside = outside + np.concatenate(profile.between_us)
    return np.column_stack([_grouped(profile, names, key), outside])
