"""The soak test: a pair of workers that lives long enough to slow down, stall, leak or crash."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field

from paceline.analysis.soak import PAIRS_TO_CONFIRM
from paceline.analysis.statistics import Pair
from paceline.analysis.verdicts import Evidence
from paceline.measure.machine import free_memory
from paceline.measure.stopping import gate_reading
from paceline.measure.turns import PairRunner
from paceline.plan.jobs import Heat
from paceline.plugins import Metric

# With fewer rounds, neither the quarters nor the growth can be read.
FEWEST_ROUNDS = 4
MOST_PAIRS = 5
# A leak ends the pair at this size, or at this share of the free memory, before it does harm.
MOST_GROWTH_BYTES, MOST_GROWTH_SHARE = 1 << 30, 0.25


@dataclass
class Soaked:
    pairs: list[Pair] = field(default_factory=list)
    seconds: float = 0.0
    is_settled: bool = True


def soak(runner: PairRunner, spec: Heat, metrics: Sequence[Metric], heat: Evidence) -> Soaked:
    """Run one long pair, and more while it seems to show harm. A side that fails ends it."""
    runner.most_growth_bytes = min(MOST_GROWTH_BYTES, MOST_GROWTH_SHARE * free_memory())

    def go_on(_: float, rounds: int, seconds: float) -> bool:
        return rounds < FEWEST_ROUNDS or seconds < spec.soak_s

    began, done = runner.clock(), Soaked()
    while len(pair := runner.pair(go_on, is_long=True)) == 2:
        done.pairs.append(pair)
        done.seconds = runner.clock() - began
        evidence = dataclasses.replace(heat, soak=done.pairs)
        readings = [gate_reading(metric, evidence) for metric in metrics]
        done.is_settled = not any(reading.is_unshown for reading in readings)
        is_unconfirmed = any(r.looks_worse and r.finding.interval.low == 0 for r in readings)
        if len(done.pairs) < PAIRS_TO_CONFIRM and (is_unconfirmed or not done.is_settled):
            continue
        is_late = done.seconds > spec.soak_s + spec.overrun_s
        if done.is_settled or len(done.pairs) == MOST_PAIRS or is_late:
            return done
    return Soaked(seconds=runner.clock() - began)
