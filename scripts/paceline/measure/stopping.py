"""When to stop adding pairs, for process pairs and for cold starts alike."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from paceline.analysis.evidence import Evidence
from paceline.analysis.readings import Reading
from paceline.analysis.rounds import Pair
from paceline.plugins import Metric
from paceline.support.errors import PacelineError

# A look reads all the samples, so a long heat takes one only when it has grown by this factor.
LOOK_GROWTH = 1.1


class Standing(Enum):
    DECIDED = auto()
    # It goes on to the end of its budget.
    OPEN = auto()
    # A gate would block as not shown, so it goes on past its budget.
    UNSHOWN = auto()


@dataclass
class Sampled:
    pairs: list[Pair] = field(default_factory=list)
    seconds: float = 0.0
    is_settled: bool = False

    def keep(self, sides: Collection[int]) -> None:
        """Drop the samples of a side that has failed since it gave them."""
        self.pairs = [{side: pair[side] for side in sides} for pair in self.pairs if sides]


def add_pairs(
    done: Sampled,
    next_pair: Callable[[float], Pair],
    standing_of: Callable[[], Standing],
    budget_s: float,
    overrun_s: float,
    clock: Callable[[], float],
    fewest: int = 1,
) -> None:
    """Add to `done` for as long as its standing asks. `next_pair` is told the seconds left.

    It gets the `fewest` pairs however long they take.
    """
    limits = {Standing.DECIDED: 0, Standing.OPEN: budget_s, Standing.UNSHOWN: budget_s + overrun_s}
    pair_s = done.seconds / len(done.pairs) if done.pairs else math.inf
    standing, looked_at, began = Standing.UNSHOWN, 0, clock() - done.seconds
    while True:
        if (count := len(done.pairs)) >= fewest:
            if count >= LOOK_GROWTH * looked_at or done.seconds + pair_s >= limits[standing]:
                standing, looked_at = standing_of(), count
            done.is_settled = standing is Standing.DECIDED
            if done.seconds + pair_s >= limits[standing]:
                return
        pair = next_pair(limits[standing] - done.seconds)
        done.pairs = [*done.pairs, pair]
        done.keep(pair)
        pair_s, done.seconds = min(pair_s, clock() - began - done.seconds), clock() - began
        if not pair:
            done.is_settled = True
            return


def standing_of(gates: Sequence[Reading], awaited: Sequence[Reading]) -> Standing:
    """Once one of the awaited blocks the merge, only those that could block too are waited for."""
    # Past the budget every look could end it, so there harm has to be clear.
    if any(r.gates and not (r.bound < r.margin or (r.is_harmful and r.is_clear)) for r in gates):
        return Standing.UNSHOWN
    waiting = [reading for reading in awaited if not reading.is_clear]
    if any(reading.is_worse and reading.is_clear for reading in awaited):
        waiting = [reading for reading in waiting if reading.looks_worse or reading.is_worse]
    return Standing.OPEN if waiting else Standing.DECIDED


def gate_reading(metric: Metric, evidence: Evidence) -> Reading:
    try:
        return metric.compare(evidence)
    except Exception as error:
        raise PacelineError(f"the metric `{metric.name}` gates, but failed: {error!r}") from error
