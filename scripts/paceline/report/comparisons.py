"""One cell against its baseline, from the samples of their heat."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from paceline.measure import slices, statistics
from paceline.measure.margins import gross_ratio
from paceline.measure.stopping import full_pair_seconds
from paceline.measure.verdicts import LATENCY_SHARE, Evidence, Finding, Look
from paceline.plan.config import Timing
from paceline.records import HeatFacts, Samples
from paceline.report import wording
from paceline.report.records import latencies_ms
from paceline.report.result import ComparisonRow, MetricRow

# Tails and memory move more than medians do, so they need a larger change to count.
TAIL_THRESHOLD = 0.10
MEMORY_THRESHOLD = 0.05
NOISY_STEAL = 0.05
NOISY_FOREIGN = 0.15
NOISY_SCATTER = 0.10
METRIC_VERDICTS = {"slower": "worse", "faster": "better"}


def comparison_row(
    labels: dict[str, str], samples: Samples, heat: HeatFacts, timing: Timing, comparisons: int
) -> ComparisonRow:
    return compare(labels, samples, heat, timing, comparisons)[0]


def compare(
    labels: dict[str, str], samples: Samples, heat: HeatFacts, timing: Timing, comparisons: int
) -> tuple[ComparisonRow, list[MetricRow]]:
    pairs, is_final = samples.pairs, heat.ended == "budget"
    look = Look(timing.threshold, timing.confidence, comparisons, is_final, heat.continued)
    evidence = Evidence(pairs, look)
    found, alpha = evidence.latency.interval, look.interval_alpha(1)
    row = ComparisonRow(
        **labels,
        ratio=found.ratio,
        ci_low=found.low,
        ci_high=found.high,
        verdict=evidence.latency.verdict,
        baseline_p50_ms=float(np.median(latencies_ms(samples, 0))),
        branch_p50_ms=float(np.median(latencies_ms(samples, 1))),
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
    return row, _metric_rows(labels, row, evidence)


def _metric_rows(labels: dict[str, str], row: ComparisonRow, evidence: Evidence) -> list[MetricRow]:
    def metric(name: str, values_ms: Sequence[float], found: Finding) -> MetricRow:
        return MetricRow(
            **labels,
            metric=name,
            unit="ms",
            baseline_value=values_ms[0],
            branch_value=values_ms[1],
            ratio=found.interval.ratio,
            ci_low=found.interval.low,
            ci_high=found.interval.high,
            verdict=METRIC_VERDICTS.get(found.verdict, found.verdict),
            gates=True,
        )

    latency = metric("latency", [row.baseline_p50_ms, row.branch_p50_ms], evidence.latency)
    mean = metric("mean_latency", [ns / 1e6 for ns in evidence.mean_ns], evidence.mean)
    if latency.verdict == "inconclusive":
        latency.doubt = wording.could_hide(latency.ci_high)
    if mean.verdict != "worse" and latency.verdict != "worse" and not evidence.mean_is_bounded:
        mean.doubt = wording.could_hide(mean.ci_high)
        if not evidence.would_show_stalls:
            mean.doubt = "could hide a stall in one call of twenty, as it made too few calls"
    latency.blocks = latency.verdict == "worse" or evidence.could_be_gross
    mean.blocks = mean.verdict == "worse" or evidence.seems_to_stall()
    if evidence.seems_to_stall():
        mean.doubt = f"seems to stall, and {wording.could_hide(mean.ci_high)}"
    return [latency, mean]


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
    """Of the rounds that the ratio is read from."""
    if slices.objection(pairs):
        return statistics.round_scatter(pairs)
    return statistics.scatter(np.concatenate([slices.sliced_log_ratios(pair) for pair in pairs]))


def _side_verdict(
    log_ratios: Sequence[float], alpha: float, threshold: float
) -> tuple[float | None, str]:
    if len(log_ratios) < statistics.LOOKS[0]:
        return None, ""
    found = statistics.interval(log_ratios, alpha)
    return found.ratio, found.verdict(threshold)


def _advice(evidence: Evidence, heat: HeatFacts, timing: Timing) -> tuple[int | None, str]:
    if heat.is_settled or heat.ended == "decided":
        return math.ceil(timing.budget_s), "it was timed for a far smaller run: use --remeasure"
    look = dataclasses.replace(evidence.look, continued=heat.continued + 1)
    # An estimate inside the threshold is on its way to `same`, which has an error of its own.
    is_inside = abs(evidence.latency.interval.ratio - 1) < timing.threshold
    alpha = look.same_alpha if is_inside else look.interval_alpha(LATENCY_SHARE)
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
