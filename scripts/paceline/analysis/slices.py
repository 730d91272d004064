"""Pure functions that read sliced calls, and decide if they may stand in for whole calls.

Four rules make sure that all of a sliced call's time counts:

- The timer that stops a worker counts the CPU time of the calling thread. It therefore never fires
  during a sleep, and a sleep cannot pass unmeasured while the other side runs.
- A call that only computed is measured on that CPU clock, which leaves out the time that other
  programs took. It includes the time for which the thread spun while it waited for the runtime's
  thread pool.
- If a call slept or blocked, or other threads took over 3% of its CPU, both calls of that round
  are measured on the wall clock, less the time for which they were stopped.
- A busy-wait until a deadline would run on while its worker is stopped, so such a side is not
  sliced. It is found when a stop catches the thread reading the clock, which one untimed call
  tests every 0.1 ms. It is also found when a side's typical sliced call is 3% shorter than the
  shortest of its whole calls.

Each slice has to refill the caches, so an interval from slices is widened by a tenth of the
change, but never across 1. A busy-wait on the processor's own counter is found only if slices cut
the call by over 3%.
"""

import math
from collections.abc import Sequence
from itertools import chain
from statistics import median

import numpy as np

from paceline.analysis.estimates import typical
from paceline.analysis.rounds import Pair, round_log_ratios, trimmed_mean
from paceline.analysis.rule import FEWEST_PAIRS

# A change beyond this ratio is obvious in whole calls, so it is read from those.
LARGEST_CHANGE = 1.2
ROUNDS_TO_SIZE_CHANGE = 6
# With fewer rounds than that, only a change beyond this ratio counts as obvious.
PLAIN_CHANGE = 1.5
# A side that slicing slows by more than this depends on its caches, which the other side empties.
LARGEST_SLOWING = 1.05
SLOWING_ALPHA = 0.01
LARGEST_DISAGREEMENT = 1.01
DISAGREEMENT_ALPHA = 0.002
LEAST_CPU_SHARE = 0.5
# Each slice refills the caches, which may swell or shrink a change by this share of its size.
BEND = 0.1
# Noise only adds time, so a typical sliced call cannot be this much shorter than every whole one.
SHORTEST_SHARE = 0.97
# The clock runs on while a worker is stopped, which would cut such a wait short.
SPINS = "a side busy-waits on the clock"


def round_times(pair: Pair) -> np.ndarray:
    """Return ns as [sliced round, side]: CPU time, or wall time if either call waited."""
    rounds = zip(pair[0].sliced, pair[1].sliced, strict=True)
    times = [
        (a.wall_ns, b.wall_ns) if a.waited or b.waited else (a.cpu_ns, b.cpu_ns) for a, b in rounds
    ]
    return np.array(times, dtype=float).reshape(-1, 2)


def sliced_log_ratios(pair: Pair) -> np.ndarray:
    times = round_times(pair)
    return np.log(times[:, 1] / times[:, 0])


def objection(pairs: Sequence[Pair]) -> str:
    """Say why the ratio must come from whole calls, or return "" if slices can be trusted."""
    if not all(pair[0].sliced for pair in pairs):
        return "not every pair was sliced"
    if _waits_for_the_clock(pairs):
        return SPINS
    if any(_mostly_waits(pairs, side) for side in (0, 1)):
        return "the calling thread mostly waits"
    by_pair = [sliced_log_ratios(pair) for pair in pairs]
    rounds, centers = np.concatenate(by_pair).tolist(), map(trimmed_mean, by_pair)
    largest = LARGEST_CHANGE if len(rounds) >= ROUNDS_TO_SIZE_CHANGE else PLAIN_CHANGE
    if len(rounds) >= FEWEST_PAIRS and abs(median(rounds)) > math.log(largest):
        return "the change is large"
    if any(_is_slowed(pairs, side) for side in (0, 1)):
        return "slices slow the calls"
    # A pair's own bias is in both readings and cancels, so here each round counts as a sample.
    gaps = np.concatenate([round_log_ratios(p) - c for p, c in zip(pairs, centers, strict=True)])
    gap = typical(gaps.tolist()).interval(DISAGREEMENT_ALPHA)
    if gap.low > LARGEST_DISAGREEMENT or gap.high < 1 / LARGEST_DISAGREEMENT:
        return "slices and whole calls disagree"
    return ""


def _waits_for_the_clock(pairs: Sequence[Pair]) -> bool:
    if any(call.on_clock for pair in pairs for side in (0, 1) for call in pair[side].sliced):
        return True
    if len(pairs) < FEWEST_PAIRS:
        return False
    sliced = np.median(np.concatenate([round_times(pair) for pair in pairs]), axis=0)
    shortest = [min(min(chain(p[side].warmup, *p[side].turns)) for p in pairs) for side in (0, 1)]
    # If both sides' sliced calls are short, the machine has only become faster.
    least, most = sorted(sliced / shortest)
    return bool(least < SHORTEST_SHARE * min(1.0, most))


def _mostly_waits(pairs: Sequence[Pair], side: int) -> bool:
    calls = [call for pair in pairs for call in pair[side].sliced]
    idle = sum(call.waited and call.cpu_ns < LEAST_CPU_SHARE * call.wall_ns for call in calls)
    return idle > len(calls) / 2


def _is_slowed(pairs: Sequence[Pair], side: int) -> bool:
    slowing: list[float] = []
    for samples in (pair[side] for pair in pairs):
        sliced_ns = median(call.cpu_ns for call in samples.sliced)
        slowing += [math.log(sliced_ns / median(turn)) for turn in samples.kept()]
    least = typical(slowing).interval(SLOWING_ALPHA).low
    return len(slowing) >= FEWEST_PAIRS and least > LARGEST_SLOWING
