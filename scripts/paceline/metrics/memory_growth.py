"""The memory that each call adds after the warm-up."""

from __future__ import annotations

import dataclasses
import math
import statistics
from typing import TYPE_CHECKING

from paceline.plugins import Metric

if TYPE_CHECKING:
    from paceline.analysis.readings import Reading
    from paceline.analysis.verdicts import Evidence
    from paceline.store.records import WorkerSamples


class MemoryGrowth(Metric):
    name, unit = "memory_growth", "kB/call"
    threshold, floor = 0.25, 1.0
    least_turns, least_calls = 3, 24

    def value(self, samples: WorkerSamples) -> float:
        from paceline.analysis.statistics import growth_per_call

        return growth_per_call(samples.memory) / 1000

    def compare(self, evidence: Evidence) -> Reading:
        """No growth has no ratio, so in the ratio a growth below the floor counts as the floor."""
        from paceline.analysis.readings import read_pairs, unmeasured

        every = ([self.value(pair[side]) for side in (0, 1)] for pair in evidence.pairs)
        if not (values := [both for both in every if not math.isnan(sum(both))]):
            cause = "needs a worker that takes three turns, and had none"
            return unmeasured(self, evidence.analysis, cause)
        floored = [[max(value, self.floor) for value in both] for both in values]
        medians = [statistics.median(side) for side in zip(*values, strict=True)]
        return dataclasses.replace(read_pairs(self, evidence.analysis, floored), values=medians)
