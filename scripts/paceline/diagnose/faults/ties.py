"""Accept the answers that a near tie explains.

An ArgMax, a TopK, a comparison, a rounding or a cast to an integer can be decided by a near tie,
on which two correct runtimes differ. So after a mismatch, the graph that gave the expected outputs
is run again, with the scores that such nodes read moved by up to the tolerance. They are moved
first towards the cell's own, and then at random. A value that one of those runs gives is accepted,
also if the choice passes through later nodes. Any other choice fails, even in one value.

Against the baseline's model only the baseline's graph is run, so a branch gains nothing by
flattening its scores. Values that no arithmetic touched are not moved, so a wrong rule for exact
ties fails.
"""

import contextlib
import dataclasses
import itertools
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from paceline.analysis.accuracy import accuracy
from paceline.diagnose.faults.deciders import RANKINGS, Score, scores_in
from paceline.diagnose.faults.nudging import NudgedGraph, Nudges, in_chosen_order, reach_of
from paceline.diagnose.faults.suspects import Suspect, suspect_on
from paceline.diagnose.faults.trials import OutOfTime
from paceline.diagnose.pieces import Outline
from paceline.measure.input_sets import InputSet
from paceline.measure.stack import scenario_of
from paceline.plugins.scenario import Arrays
from paceline.support.errors import PacelineError

LONGEST_S = 120
SEEDS = 8
# A random run explains a float only if it leaves this share of its error. Few do so by chance.
LEFT_OVER = 0.02


def with_ties_settled(
    input_set: InputSet,
    outputs: Arrays,
    expected: Arrays,
    tolerance: float,
    against_baseline: bool,
    scratch: Path,
) -> Arrays:
    """Return `expected`, with the cell's choices wherever a near tie explains them.

    A float is put in as the reference computes it after that choice, so its error still counts.
    """
    # A decoder's steps are many calls, and their outputs are scores.
    if scenario_of(input_set.verified).decodes:
        return expected
    try:
        with suspect_on(input_set, scratch, time.monotonic() + LONGEST_S) as suspect:
            return _settled(suspect, outputs, expected, tolerance, against_baseline)
    # What cannot be explained stays a mismatch, so nothing here may fail the job.
    except (PacelineError, OutOfTime) as obstacle:
        print(f"near ties were not looked for: {obstacle!r}")
    except Exception:
        print(traceback.format_exc())
    return expected


def _settled(
    suspect: Suspect, outputs: Arrays, expected: Arrays, tolerance: float, against_baseline: bool
) -> Arrays:
    graph = suspect.baselines_graph if against_baseline else suspect.graph
    precision, scores = suspect.verified.spec.device["precision"], scores_in(graph)
    loose = {score.node for score in scores if score.is_computed or precision != "fp32"}
    after, mask = set(graph.downstream(loose)), suspect.mask

    def is_wrong(name: str, wanted: Any) -> bool:
        return not accuracy(outputs, {name: wanted}, mask).error <= tolerance

    chosen = [n for n in graph.outputs if graph.makers.get(n) in after and n in expected]
    wrong = [
        n for n in chosen if _are_alike(outputs.get(n), expected[n]) and is_wrong(n, expected[n])
    ]
    if not wrong:
        return expected
    scores = [score for score in scores if score.node in loose]
    trials_of = suspect.baselines_trials if against_baseline else suspect.trials
    for reference in suspect.references(of_baseline=against_baseline):
        try:
            nudged = NudgedGraph(trials_of(reference), scores, wrong, tolerance, precision)
            plain = nudged.run({})
            break
        except PacelineError as obstacle:
            print(f"{reference.name} cannot run the choices again: {obstacle}")
    else:
        return expected
    answers = {
        name: Answers(outputs[name], expected[name], plain[name], tolerance) for name in wrong
    }
    for nudges, is_guided in _nudges(suspect, nudged):
        # A choice that changes a later score's shape leaves that run without an answer.
        with contextlib.suppress(PacelineError):
            for name, value in nudged.run(nudges).items():
                answers[name].add(value, is_guided)
        if not any(is_wrong(name, each.settled()) for name, each in answers.items()):
            break
    return expected | {name: each.settled() for name, each in answers.items()}


def _are_alike(found: Any, wanted: Any) -> bool:
    """Say whether both are plain tensors of one type. Texts may differ in length."""
    if not (isinstance(found, np.ndarray) and isinstance(wanted, np.ndarray)) or wanted.dtype.names:
        return False
    return found.dtype == wanted.dtype or found.dtype.kind == wanted.dtype.kind == "U"


def _nudges(suspect: Suspect, nudged: NudgedGraph) -> Iterator[tuple[Nudges, bool]]:
    """The cell's own scores come first, since no noise would hit on many of its choices at once."""
    try:
        yield nudged.towards(_cells_scores(suspect, nudged)), True
    except PacelineError as obstacle:
        print(f"the cell's own scores cannot be read: {obstacle}")
    for seed, sign in itertools.product(range(SEEDS), (1, -1)):
        yield nudged.at_random(seed, sign), False


def _cells_scores(suspect: Suspect, nudged: NudgedGraph) -> dict[Score, np.ndarray]:
    """These only say which way to move the trusted scores, so they need not be trusted."""
    graph, trusted = suspect.graph, nudged.trials
    ours, theirs = _by_role(graph), _by_role(trusted.graph)
    pairs = {score: ours[role] for role, score in theirs.items() if role in ours}
    pairs = {s: own for s, own in pairs.items() if s in nudged.values and own.name in graph.makers}
    if not pairs:
        return {}
    nodes = {own: graph.nodes[own.node] for own in pairs.values()}
    # Arithmetic can make two scores equal by chance, and runtimes put those in different orders.
    places = {own: node.output[-1] for own, node in nodes.items() if node.op_type in RANKINGS}
    shown = list(dict.fromkeys([*(own.name for own in nodes), *places.values()]))
    (scratch := suspect.scratch / "own").mkdir()
    trials = dataclasses.replace(suspect.trials(trusted.reference), scratch=scratch)
    with contextlib.closing(suspect.runtime()) as runtime:
        seen = trials.run(trials.prepare(graph.piece(graph.steps, shown)), runtime)
    if lacking := [name for name in shown if name not in seen]:
        raise PacelineError(f"{runtime.name} gave no `{lacking[0]}`")
    found = {own: seen[own.name] for own in nodes}
    found |= {o: in_chosen_order(nodes[o], found[o], seen[name]) for o, name in places.items()}
    return {score: found[own] for score, own in pairs.items()}


def _by_role(graph: Outline) -> dict[tuple[str, int, int], Score]:
    """Two graphs' scores are matched by their operator and order, since names may differ."""
    found: dict[tuple[str, int, int], Score] = {}
    for score in scores_in(graph):
        kind = graph.nodes[score.node].op_type, score.slot
        found[*kind, sum(role[:2] == kind for role in found)] = score
    return found


class Answers:
    """What the runs gave for one output, and which of that comes nearest to the cell's values."""

    def __init__(
        self, found: np.ndarray, wanted: np.ndarray, plain: np.ndarray, tolerance: float
    ) -> None:
        self.found, self.wanted, self.plain, self.tolerance = found, wanted, plain, tolerance
        self.nearest = wanted
        # A choice changes these positions, and at those some run gives the expected value.
        self.is_open, self.is_reached = np.zeros(wanted.shape, bool), np.zeros(wanted.shape, bool)
        # A choice such as a threshold's can change an output's shape. Such a run is kept whole.
        self.reshaped: np.ndarray | None = None
        self.add(plain, is_guided=False)

    def add(self, run: np.ndarray, is_guided: bool) -> None:
        if run.shape != self.wanted.shape:
            if accuracy({"": self.found}, {"": run}, None).error <= self.tolerance:
                self.reshaped = run
            return
        changed = run != self.plain if run.shape == self.plain.shape else np.ones(run.shape, bool)
        self.is_open |= changed
        is_float = run.dtype.kind == "f"
        allowed = reach_of(self.wanted, self.tolerance) if is_float else 0
        self.is_reached |= _distance(run, self.wanted) <= allowed
        if run.shape == self.found.shape:
            left = _distance(run, self.found)
            is_near = (left < np.inf) & (left <= LEFT_OVER * _distance(self.wanted, self.found))
            is_better = left < _distance(self.nearest, self.found)
            self.nearest = np.where(is_better & (is_near | changed & is_guided), run, self.nearest)

    def settled(self) -> np.ndarray:
        if self.reshaped is not None and self.is_reached.all():
            return self.reshaped
        return np.where(self.is_open & self.is_reached, self.nearest, self.wanted)


def _distance(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Whole numbers and texts are either the same, or infinitely far apart."""
    if one.dtype.kind != "f":
        return np.where(one == other, 0.0, np.inf)
    with np.errstate(invalid="ignore"):
        gap = np.abs(one.astype("f8") - other)
    is_same = (one == other) | (np.isnan(one) & np.isnan(other))
    return np.where(is_same, 0.0, np.where(np.isnan(gap), np.inf, gap))
