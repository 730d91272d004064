"""When a fresh process has warmed up, and how long its turns should be."""

import math
from collections.abc import Sequence
from statistics import median

SETTLED_WITHIN = 1.05
# A turn starts with the other side's data in the caches. Refilling them costs up to about 1 ms,
# which only a run at least this long can absorb.
NO_LEAD_IN_FROM_NS = 50e6
LEAD_IN_NS = 1e6
TURN_NS = 2e6


def settled_time(samples: Sequence[int]) -> float:
    return median(samples[len(samples) * 3 // 4 :])


def warmup_length(samples: Sequence[int]) -> int:
    """Count the runs before the first one that is as fast as the latest ones.

    Noise only ever adds time, so one fast run is proof, where one slow run is not.
    """
    limit = SETTLED_WITHIN * settled_time(samples)
    return next(index for index, sample in enumerate(samples) if sample <= limit)


def has_settled(samples: Sequence[int]) -> bool:
    return warmup_length(samples) <= len(samples) // 2


def turn_size(run_ns: float) -> tuple[int, int]:
    """Return how many runs a turn drops and keeps. Shorter turns cancel more drift."""
    lead_in = 0 if run_ns >= NO_LEAD_IN_FROM_NS else math.ceil(LEAD_IN_NS / run_ns)
    return lead_in, math.ceil(TURN_NS / run_ns)
