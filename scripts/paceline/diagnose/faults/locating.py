"""Find the first node at which a runtime makes an error of its own."""

import functools
import math
from dataclasses import dataclass, field

from paceline.diagnose.faults import search
from paceline.diagnose.faults.runners import Runner
from paceline.diagnose.faults.trials import Trials
from paceline.plugins.precisions import TOLERANCES
from paceline.support.errors import PacelineError

# Rounding in fp32 stays below this, over a whole model too.
ROUNDING = TOLERANCES["fp32"] / 10
# A node is the one culprit if it makes this many times the error of any other.
STANDS_OUT = 4
# Later nodes may enlarge an error this many times.
LARGEST_GAIN = 100


@dataclass(frozen=True)
class Located:
    """The nodes that show the fault together, of which the last gives the first wrong value."""

    nodes: list[int] = field(default_factory=list)
    error: float = 0.0
    # If there is no such node, the error builds up, and these are the nodes' own errors.
    shares: dict[int, float] = field(default_factory=dict)


class Locator:
    def __init__(self, trials: Trials, runtime: Runner, precision: str, whole_error: float) -> None:
        self.trials, self.runtime, self.whole_error = trials, runtime, whole_error
        self.is_coarse, self.usual = precision != "fp32", TOLERANCES[precision]
        least = self.usual if self.is_coarse else ROUNDING
        # A piece shows the fault if its error is past this.
        self.limit = min(whole_error / 2, self.usual, max(whole_error / LARGEST_GAIN, least))
        self.error_of = functools.cache(self._error_of)

    def shows(self, nodes: list[int]) -> bool:
        return self.error_of(tuple(nodes)) > self.limit

    def locate(self, nodes: list[int]) -> Located:
        """These nodes are known to show the fault."""
        if self.is_coarse and (found := self._by_own_errors(nodes)):
            return found
        narrowed = search.halved(nodes, self.shows)
        if narrowed[1:] and self._builds_up(narrowed):
            return Located(shares=self._own_errors(nodes))
        if narrowed[1:]:
            narrowed = search.across_the_middle(narrowed, self.shows)
        narrowed = search.across_earlier_cuts(nodes, narrowed[-1], self.shows) or narrowed
        return Located(narrowed, self.error_of(tuple(narrowed)))

    def _error_of(self, nodes: tuple[int, ...]) -> float:
        trials = self.trials
        try:
            trial = trials.prepare(trials.graph.piece(nodes))
            error = trials.error(trials.run(trial, self.runtime), trial.expected)
        except PacelineError as obstacle:
            print(f"nodes {nodes[0]} to {nodes[-1]} cannot run by themselves: {obstacle}")
            return 0.0
        print(f"{len(nodes)} of the nodes {nodes[0]} to {nodes[-1]}: error {error:.2g}")
        return error

    def _builds_up(self, nodes: list[int]) -> bool:
        """A cut through a wrong fusion leaves two sound halves. Here each keeps some error."""
        halves = nodes[: len(nodes) // 2], nodes[len(nodes) // 2 :]
        worst = max(self.error_of(tuple(half)) for half in halves)
        return STANDS_OUT * worst > self.limit and 2 * STANDS_OUT * worst > self.error_of(
            tuple(nodes)
        )

    def _own_errors(self, nodes: list[int]) -> dict[int, float]:
        errors = self.trials.own_errors(self.runtime)
        return {index: errors[index] for index in nodes if index in errors}

    def _by_own_errors(self, nodes: list[int]) -> Located | None:
        """At a coarse precision every node errs, so a culprit has to stand out from the rest."""
        try:
            errors = self._own_errors(nodes)
        except PacelineError as obstacle:
            print(f"the nodes cannot run one by one: {obstacle}")
            return None
        ordinary = max((error for error in errors.values() if error <= self.usual), default=0.0)
        gross = [index for index, e in errors.items() if e > max(self.usual, STANDS_OUT * ordinary)]
        if gross:
            return Located([min(gross)], errors[min(gross)])
        together = math.hypot(*errors.values())
        return Located(shares=errors) if 10 * together > min(self.whole_error, 1) else None
