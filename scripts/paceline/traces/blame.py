"""Which operators and nodes explain a change in time. docs/method.md gives the reasoning."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from paceline.averages import trimmed_mean
from paceline.records import Node, Profile

OUTSIDE = "(outside operators)"
DRIFT_STANDARD_ERRORS = 4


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
    share: float  # of the whole change; negative where it goes against it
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


def operator_times(profile: Profile) -> list[OperatorTime]:
    names = sorted({node.operator for node in profile.nodes})
    times = trimmed_mean(_grouped(profile, names, _by_operator))
    calls, total = _calls(profile, _by_operator), float(times.sum()) or 1.0
    rows = [
        OperatorTime(n, calls[n], t / 1000, t / total)
        for n, t in zip(names, times.tolist(), strict=True)
    ]
    return sorted(rows, key=lambda row: -row.self_ms)


def provider_shares(profile: Profile, usual: str) -> dict[str, float]:
    """Nodes that name no provider ran on the usual one."""

    def provider(node: Node) -> str:
        return node.provider or usual

    names = sorted(set(map(provider, profile.nodes)))
    times = trimmed_mean(_grouped(profile, names, provider))
    return dict(zip(names, (times / (times.sum() or 1)).round(4).tolist(), strict=True))


def blame(baseline: Profile, branch: Profile, ratio: float) -> Blame:
    """`ratio` is the heat's, which is far sharper than any profile's."""
    providers = {node.name: node.provider for node in baseline.nodes}
    return Blame(
        operators=_changes(baseline, branch, ratio, _by_operator),
        nodes=[c for c in _changes(baseline, branch, ratio, _by_node) if c.name != OUTSIDE],
        moved=[
            f"{node.name}: {providers[node.name]} to {node.provider}"
            for node in branch.nodes
            if providers.get(node.name, node.provider) != node.provider
        ],
    )


def _changes(
    baseline: Profile, branch: Profile, ratio: float, key: Callable[[Node], str]
) -> list[Change]:
    names = sorted({key(node) for node in baseline.nodes + branch.nodes})
    before, after = _with_outside(baseline, names, key), _with_outside(branch, names, key)
    typical, differences = trimmed_mean(before), after - before
    deltas = trimmed_mean(differences)
    whole = (ratio - 1) * typical.sum()
    # What the profiles miss of the heat's change is drift, which hits each operator by its size.
    # But only as much as their own scatter allows: the rest happened where they cannot see.
    gap = whole - deltas.sum()
    allowed = DRIFT_STANDARD_ERRORS * _standard_error(differences.sum(axis=1), baseline)
    drift = float(np.clip(gap, -allowed, allowed))
    deltas += drift * typical / (typical.sum() or 1.0)
    deltas[-1] += gap - drift
    calls = _calls(baseline, key), _calls(branch, key)
    changes = [
        Change(name, delta / 1000, delta / (whole or 1.0), calls[0][name], calls[1][name])
        for name, delta in zip([*names, OUTSIDE], deltas.tolist(), strict=True)
    ]
    return sorted(changes, key=lambda change: -change.share)


def _standard_error(totals: np.ndarray, profile: Profile) -> float:
    """Between rounds or between pairs of processes, whichever is larger."""
    pairs = np.split(totals, np.cumsum([len(pair) for pair in profile.self_us])[:-1])
    groups = (totals, np.array([np.median(pair) for pair in pairs]))
    return max(
        (float(np.std(g, ddof=1) / len(g) ** 0.5) for g in groups if len(g) > 1), default=0.0
    )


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
    """Microseconds by round and name."""
    column = {name: index for index, name in enumerate(names)}
    by_node = profile.by_round
    grouped = np.zeros((len(names), len(by_node)))
    np.add.at(grouped, np.array([column[key(node)] for node in profile.nodes], int), by_node.T)
    return grouped.T


def _with_outside(profile: Profile, names: list[str], key: Callable[[Node], str]) -> np.ndarray:
    return np.column_stack([_grouped(profile, names, key), np.concatenate(profile.outside_us)])
