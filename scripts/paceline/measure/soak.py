"""The soak test: a pair of workers that lives long enough to slow down, stall, leak or crash."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field

from paceline.analysis.rounds import Pair
from paceline.analysis.soak import PAIRS_TO_CONFIRM
from paceline.measure.machine import free_memory
from paceline.measure.pairs import LONG_PAIR_SHARE, ProcessPairs
from paceline.measure.stopping import gate_reading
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
    # The first pair went on for this long past `soak_s`, on the heat's budget.
    stall_search_s: float = 0.0


def time_and_soak(heat: ProcessPairs, metrics: Sequence[Metric], stored: Soaked | None) -> Soaked:
    """Decide the calls, soak, and add pairs once more if the soak test leaves stalls in doubt."""
    soaked = stored or Soaked()
    if not stored and heat.spec.soak_s and len(heat.runner.sides) == 2:
        heat.soak = None
        heat.run()
        if len(heat.runner.sides) == 2:
            soaked = _soak(heat, metrics)
        heat.done.keep(heat.runner.indices)
    heat.soak = soaked.pairs
    heat.run(soaked.stall_search_s)
    return soaked if len(heat.runner.sides) == 2 else Soaked(seconds=soaked.seconds)


def _soak(heat: ProcessPairs, metrics: Sequence[Metric]) -> Soaked:
    """Run one long pair, and more while it seems to show harm. A side that fails ends it."""
    runner, spec, found = heat.runner, heat.spec, heat.evidence()
    runner.most_growth_bytes = min(MOST_GROWTH_BYTES, MOST_GROWTH_SHARE * free_memory())
    calls = 0 if found.latency.is_worse else found.calls_to_show_stalls
    spare_s = max(spec.budget_s - heat.done.seconds, LONG_PAIR_SHARE * spec.budget_s)
    began, done = runner.clock(), Soaked()

    def go_on(_: float, rounds: int, seconds: float) -> bool:
        if not done.pairs:
            done.stall_search_s = max(0.0, seconds - spec.soak_s)
        # Each later pair has to reach the call at which the first one showed harm.
        lacks_calls = runner.calls < calls and seconds < spec.soak_s + spare_s
        return rounds < FEWEST_ROUNDS or seconds < spec.soak_s or lacks_calls

    while len(pair := runner.pair(go_on, is_long=True)) == 2:
        done.pairs.append(pair)
        done.seconds = runner.clock() - began
        evidence = dataclasses.replace(found, soak=done.pairs)
        readings = [gate_reading(metric, evidence) for metric in metrics]
        done.is_settled = not any(reading.is_unshown for reading in readings)
        is_unconfirmed = any(r.looks_worse and r.finding.interval.low == 0 for r in readings)
        if len(done.pairs) < PAIRS_TO_CONFIRM and (is_unconfirmed or not done.is_settled):
            continue
        is_late = done.seconds > spec.soak_s + done.stall_search_s + spec.overrun_s
        if done.is_settled or len(done.pairs) == MOST_PAIRS or is_late:
            return done
    return Soaked(seconds=runner.clock() - began)
