"""One cell against its baseline, from the samples of their heat."""

import math
from collections.abc import Sequence

import numpy as np

from paceline.measure import statistics
from paceline.measure.heat import full_pair_seconds
from paceline.plan.config import Timing
from paceline.records import HeatFacts, Samples
from paceline.report.records import latencies_ms
from paceline.report.result import ComparisonRow

# Tails and memory move more than medians do, so they need a larger change to count.
TAIL_THRESHOLD = 0.10
MEMORY_THRESHOLD = 0.05
NOISY_STEAL = 0.05
NOISY_FOREIGN = 0.15
NOISY_SCATTER = 0.10


def comparison_row(
    labels: dict[str, str], samples: Samples, heat: HeatFacts, timing: Timing, comparisons: int
) -> ComparisonRow:
    pairs = samples.pairs
    log_ratios = [statistics.pair_log_ratio(pair) for pair in pairs]
    alpha = statistics.look_alpha(timing.confidence, comparisons, is_final=heat.ended == "budget")
    found = statistics.interval(log_ratios, alpha)
    row = ComparisonRow(
        **labels,
        ratio=found.ratio,
        ci_low=found.low,
        ci_high=found.high,
        verdict=found.verdict(timing.threshold),
        baseline_p50_ms=float(np.median(latencies_ms(samples, 0))),
        branch_p50_ms=float(np.median(latencies_ms(samples, 1))),
        pairs=len(pairs),
        heat_s=heat.seconds,
    )
    row.p99_ratio, row.p99_verdict = _side_verdict(
        statistics.tail_log_ratios(pairs), alpha, max(timing.threshold, TAIL_THRESHOLD)
    )
    row.memory_ratio, verdict = _side_verdict(
        statistics.memory_log_ratios(pairs), alpha, max(timing.threshold, MEMORY_THRESHOLD)
    )
    row.memory_verdict = {"slower": "larger", "faster": "smaller"}.get(verdict, verdict)
    if row.verdict == "inconclusive":
        row.budget_needed_s, row.note = _advice(pairs, heat, timing, comparisons)
    return row


def noise_warnings(samples: Samples, heat: HeatFacts) -> list[str]:
    machine, warnings = heat.machine, []
    if (machine.steal or 0) > NOISY_STEAL:
        warnings.append(
            f"noisy machine: the hypervisor took {machine.steal:.0%} of the CPU; "
            "try a dedicated host"
        )
    if (machine.foreign or 0) > NOISY_FOREIGN:
        warnings.append(
            f"noisy machine: other programs used {machine.foreign:.0%} of the CPU; "
            "stop them, or give the run cores of its own with taskset"
        )
    if (
        heat.seats == [0, 1]
        and (scatter := statistics.round_scatter(samples.pairs)) > NOISY_SCATTER
    ):
        fix = "try fewer `threads`, or a quieter machine"
        if machine.governor not in (None, "performance"):
            fix = f"the CPU governor is `{machine.governor}`; try `performance`"
        warnings.append(f"noisy machine: neighbouring turns differ by {scatter:.0%}; {fix}")
    return warnings


def _side_verdict(
    log_ratios: Sequence[float], alpha: float, threshold: float
) -> tuple[float | None, str]:
    if len(log_ratios) < statistics.LOOKS[0]:
        return None, ""
    found = statistics.interval(log_ratios, alpha)
    return found.ratio, found.verdict(threshold)


def _advice(
    pairs: list[statistics.Pair], heat: HeatFacts, timing: Timing, comparisons: int
) -> tuple[int | None, str]:
    if heat.ended == "decided":
        return math.ceil(timing.budget_s), "it was timed for a far smaller run: use --remeasure"
    alpha = statistics.look_alpha(timing.confidence, comparisons, is_final=True)
    log_ratios = [statistics.pair_log_ratio(pair) for pair in pairs]
    needed = statistics.pairs_to_settle(log_ratios, timing.threshold, alpha)
    if needed is None:
        return None, "no practical budget would settle it: the change is too near `threshold`"
    seconds = max(needed * full_pair_seconds(pairs, heat.seconds), 1.5 * timing.budget_s)
    return math.ceil(seconds), f"`budget_s: {math.ceil(seconds)}` should settle it"
