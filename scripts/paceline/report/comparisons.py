"""One cell against its baseline, from the samples of their heat."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from paceline.analysis import slices, statistics
from paceline.analysis.margins import gross_ratio
from paceline.analysis.verdicts import LATENCY_SHARE, Analysis, Evidence
from paceline.measure.stopping import full_pair_seconds
from paceline.plan.config import Timing
from paceline.plugins import Metric
from paceline.plugins.loading import built_in
from paceline.report.result import ComparisonRow, MetricRow
from paceline.store.records import HeatFacts, Samples

# Tails and memory move more than medians do, so they need a larger change to count.
TAIL_THRESHOLD = 0.10
MEMORY_THRESHOLD = 0.05
NOISY_STEAL = 0.05
NOISY_FOREIGN = 0.15
NOISY_SCATTER = 0.10


def compare(
    labels: dict[str, str], samples: Samples, heat: HeatFacts, timing: Timing, comparisons: int
) -> tuple[ComparisonRow, list[MetricRow]]:
    """Return the comparison's row, and the rows of the built-in metrics."""
    evidence = evidence_of(samples, heat, timing, comparisons)
    rows = [metric_row(labels, metric, evidence) for metric in built_in().metrics.values()]
    return latency_row(labels, evidence, heat, timing), rows


def evidence_of(samples: Samples, heat: HeatFacts, timing: Timing, comparisons: int) -> Evidence:
    is_final = heat.ended == "budget"
    analysis = Analysis(timing.threshold, timing.confidence, comparisons, is_final, heat.continued)
    return Evidence(samples.pairs, analysis)


def latency_row(
    labels: dict[str, str], evidence: Evidence, heat: HeatFacts, timing: Timing
) -> ComparisonRow:
    pairs, analysis = evidence.pairs, evidence.analysis
    found, alpha = evidence.latency.interval, analysis.interval_alpha(1)
    row = ComparisonRow(
        **labels,
        ratio=found.ratio,
        ci_low=found.low,
        ci_high=found.high,
        verdict=evidence.latency.verdict,
        baseline_p50_ms=float(np.median(evidence.pooled(0).latencies_ms)),
        branch_p50_ms=float(np.median(evidence.pooled(1).latencies_ms)),
        pairs=len(pairs),
        heat_s=heat.seconds,
        bound_low=evidence.latency.bounds.low,
        bound_high=evidence.latency.bounds.high,
    )
    if evidence.is_sliced:
        row.method = "slices"
    else:
        row.method_reason = heat.why_whole or slices.objection(pairs)
    row.p99_ratio, row.p99_verdict = _side_verdict(
        statistics.tail_log_ratios(pairs), alpha, max(timing.threshold, TAIL_THRESHOLD)
    )
    row.memory_ratio, verdict = _side_verdict(
        statistics.memory_log_ratios(pairs), alpha, max(timing.threshold, MEMORY_THRESHOLD)
    )
    row.memory_verdict = {"slower": "larger", "faster": "smaller"}.get(verdict, verdict)
    if row.verdict == "inconclusive" and evidence.mean.verdict != "slower":
        row.budget_needed_s, row.note = _advice(evidence, heat, timing)
    if evidence.could_be_gross:
        gross = gross_ratio(timing.threshold)
        blocks = f"it blocks, since it could be {gross:.2g} times as slow"
        row.note = "; ".join(filter(None, [blocks, row.note]))
    return row


def metric_row(labels: dict[str, str], metric: Metric, evidence: Evidence) -> MetricRow:
    reading = metric.compare(evidence)
    found, verdict = reading.finding.interval, reading.finding.verdict
    higher, lower = ("worse", "better") if metric.higher_is_worse else ("better", "worse")
    return MetricRow(
        **labels,
        metric=metric.name,
        unit=metric.unit,
        baseline_value=reading.values[0],
        branch_value=reading.values[1],
        ratio=found.ratio,
        ci_low=found.low,
        ci_high=found.high,
        verdict={"slower": higher, "faster": lower}.get(verdict, verdict),
        gates=reading.gates,
        doubt=reading.doubt,
        blocks=reading.blocks,
    )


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
    if heat.seats == [0, 1] and (scatter := _scatter(samples.pairs)) > NOISY_SCATTER:
        fix = "try fewer `threads`, or a quieter machine"
        if machine.governor not in (None, "performance"):
            fix = f"the CPU governor is `{machine.governor}`; try `performance`"
        warnings.append(f"noisy machine: neighbouring turns differ by {scatter:.0%}; {fix}")
    return warnings


def _scatter(pairs: list[statistics.Pair]) -> float:
    """Return the scatter of the rounds, sliced or whole, that the ratio is read from."""
    if slices.objection(pairs):
        return statistics.round_scatter(pairs)
    return statistics.scatter(np.concatenate([slices.sliced_log_ratios(pair) for pair in pairs]))


def _side_verdict(
    log_ratios: Sequence[float], alpha: float, threshold: float
) -> tuple[float | None, str]:
    if len(log_ratios) < statistics.INTERIM_PAIRS[0]:
        return None, ""
    found = statistics.interval(log_ratios, alpha)
    return found.ratio, found.verdict(threshold)


def _advice(evidence: Evidence, heat: HeatFacts, timing: Timing) -> tuple[int | None, str]:
    if heat.is_settled or heat.ended == "decided":
        return math.ceil(timing.budget_s), "it was timed for a far smaller run: use --remeasure"
    analysis = dataclasses.replace(evidence.analysis, continued=heat.continued + 1)
    # An estimate inside the threshold is heading for `same`, which has its own alpha.
    is_inside = abs(evidence.latency.interval.ratio - 1) < timing.threshold
    alpha = analysis.same_alpha if is_inside else analysis.interval_alpha(LATENCY_SHARE)
    needed = statistics.pairs_to_settle(evidence.log_ratios, timing.threshold, alpha)
    if needed is None:
        return None, "no practical budget would settle it: the change is too near `threshold`"
    pair_s = full_pair_seconds(list(evidence.pairs), heat.seconds)
    spent_s = max(heat.seconds, heat.budget_s or timing.budget_s)
    seconds = math.ceil(max(needed * pair_s, 1.5 * spent_s))
    if timing.total_budget_s is None:
        return seconds, f"`budget_s: {seconds}` should settle it, by adding to its pairs"
    more = f"{math.ceil(seconds - heat.seconds)} s more of `total_budget_s` should settle it"
    is_capped = "budget_s" in timing.model_fields_set and timing.budget_s < seconds
    return seconds, f"{more}, with `budget_s: {seconds}`" if is_capped else more
