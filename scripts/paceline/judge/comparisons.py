"""One cell against its baseline, from the samples of their heat."""

import dataclasses
import functools
import math
from collections.abc import Iterable

import numpy as np

from paceline.analysis import rounds, slices
from paceline.analysis.evidence import Evidence
from paceline.analysis.readings import Reading, unmeasured
from paceline.config.keys import Timing
from paceline.judge.advice import advice
from paceline.judge.records import CellRecords
from paceline.judge.result import (
    FAILED_START,
    NOISY,
    CellResult,
    ComparisonRow,
    MetricRow,
    SummaryRow,
    metric_verdict,
)
from paceline.measure.new_inputs import LEAST_GAIN
from paceline.plan.jobs import Heat
from paceline.plugins import Metric
from paceline.plugins.loading import built_in
from paceline.plugins.scenario import CACHED_PREFIX
from paceline.store.records import ColdStartFacts, HeatFacts, Samples

CALLS_FOR_P99_COLUMN = 600
NOISY_STEAL = 0.05
NOISY_FOREIGN = 0.15
NOISY_THROTTLING = 0.10
NOISY_SCATTER = 0.10


@dataclasses.dataclass(frozen=True)
class Compared:
    labels: dict[str, str]
    samples: Samples
    heat: HeatFacts
    timing: Timing
    spec: Heat
    items: float = 1.0

    @functools.cached_property
    def evidence(self) -> Evidence:
        samples, spec = self.samples, as_timed(self.spec, self.heat)
        return Evidence(samples.pairs, spec, self.items, samples.soak, samples.borrowed)

    def add_to(self, result: CellResult, metrics: Iterable[Metric]) -> ComparisonRow:
        """Give the cell its rows. A plug-in's error is a warning, so the run keeps its report."""
        for metric in filter(self._has, metrics):
            try:
                result.metrics.append(self._metric_row(metric))
            except Exception as error:
                if metric.name in built_in().metrics:
                    raise
                cause = f"{type(error).__name__}: {error}"
                cause = f"the metric plug-in `{metric.name}` failed: {cause}"
                if metric.name in self.spec.gates:
                    result.summary.status, result.summary.reason = "failed", cause
                else:
                    result.summary.warnings.append(cause)
        result.comparison = self._row(result.metrics)
        result.estimate = vars(self.evidence.typical)
        return result.comparison

    def _has(self, metric: Metric) -> bool:
        start = (self.samples.cold_starts or self.samples.pairs)[0][0]
        is_named = metric.name in self.spec.gates
        return metric.applies_to(self.samples.pairs[0][1].times) and metric.is_in(start, is_named)

    def _row(self, metrics: list[MetricRow]) -> ComparisonRow:
        evidence, latency = self.evidence, self.evidence.latency.finding
        row = ComparisonRow(
            **self.labels,
            ratio=latency.interval.ratio,
            ci_low=latency.interval.low,
            ci_high=latency.interval.high,
            verdict=latency.verdict,
            baseline_p50_ms=float(np.median(evidence.pooled(0).latencies_ms)),
            branch_p50_ms=float(np.median(evidence.pooled(1).latencies_ms)),
            pairs=len(evidence.pairs),
            heat_s=self.heat.seconds,
            bound_low=latency.bounds.low,
            bound_high=latency.bounds.high,
        )
        if evidence.is_sliced:
            row.method = "slices"
        else:
            row.method_reason = self.heat.why_whole or slices.objection(evidence.pairs)
        if row.verdict == "inconclusive" and not evidence.mean.is_worse:
            row.budget_needed_s, row.note = advice(evidence, self.heat.seconds, self.timing)
        if soak := max(self.samples.soak, key=lambda pair: pair[1].calls, default=None):
            row.soak_calls = soak[1].calls
            row.soak_s = sum(side.spent_ns for side in soak.values()) / 1e9
        known = {metric.metric: metric for metric in metrics if not math.isnan(metric.ratio)}
        if (tail := known.get("p99_latency")) and evidence.tails.calls >= CALLS_FOR_P99_COLUMN:
            row.p99_ratio, row.p99_verdict = tail.ratio, _in_words(tail, "slower", "faster")
        if peak := known.get("peak_memory"):
            row.memory_ratio, row.memory_verdict = peak.ratio, _in_words(peak, "larger", "smaller")
        return row

    def _metric_row(self, metric: Metric) -> MetricRow:
        reading = self._reading(metric)
        found = reading.finding.interval
        return MetricRow(
            **self.labels,
            metric=metric.name,
            unit=metric.unit,
            baseline_value=reading.values[0],
            branch_value=reading.values[1],
            ratio=found.ratio,
            ci_low=found.low,
            ci_high=found.high,
            verdict=metric_verdict(reading.finding.verdict, metric.higher_is_worse),
            gates=reading.gates,
            doubt=reading.doubt,
            threshold=reading.threshold,
            limit=reading.limit if reading.gates else None,
            margin=reading.margin if reading.gates else None,
            bound=reading.bound,
            by_default=metric.name in self.spec.default_gates,
        )

    def _reading(self, metric: Metric) -> Reading:
        if not metric.from_cold_starts:
            return metric.compare(self.evidence)
        starts = self.heat.cold_starts or ColdStartFacts()
        if self.samples.cold_starts:
            return metric.compare(Evidence(self.samples.cold_starts, self.evidence.spec))
        cause = FAILED_START if starts.failures else "was not measured"
        return unmeasured(metric, self.spec, cause)


def as_timed(spec: Heat, facts: HeatFacts) -> Heat:
    """Cells that a later run adds change no verdict that stands."""
    return dataclasses.replace(spec, comparisons=facts.comparisons)


def identical_row(own: SummaryRow, baseline: str) -> ComparisonRow:
    """Both sides are one job, which was timed alone, so its ratio is 1 with no error."""
    assert own.p50_ms
    return ComparisonRow(
        **own.model_dump(include={"model", "shape", "device", "branch", "scenario"}),
        **dict.fromkeys(("ratio", "ci_low", "ci_high", "bound_low", "bound_high"), 1.0),
        baseline=baseline,
        verdict="same",
        baseline_p50_ms=own.p50_ms,
        branch_p50_ms=own.p50_ms,
        pairs=0,
        heat_s=0.0,
        note="both sides have the same artifact, packages and settings, so it was timed only once",
        method="digests",
    )


def _in_words(row: MetricRow, worse: str, better: str) -> str:
    return {"worse": worse, "better": better}.get(row.verdict, row.verdict)


def judge_new_inputs(result: CellResult, heat: HeatFacts, records: CellRecords) -> None:
    """A ratio that holds only for repeated inputs is no measure of the branch."""
    found = {index: late.new_inputs for index, late in heat.late_answers.items()}
    own, theirs = found.get(records.side), found.get(0)
    if not own or not own.gains_by_repeats or records.cell.scenario_options.get(CACHED_PREFIX):
        return
    row, compared = result.summary, result.comparison
    evidence = (
        f"a call takes {own.first_ms:.3g} ms on new inputs and {own.again_ms:.3g} ms on "
        "repeated ones, which are what is timed"
    )
    # The CPU's own caches help a forest or a table as much, but they help both sides alike.
    hidden = own.first_ms / theirs.first_ms / compared.ratio if compared and theirs else 1.0
    if records.cell.device.plugin.serves and row.status == "ok":
        row.status = "failed"
        row.reason = f"{evidence}; turn its prefix cache off, or set the scenario's `cached_prefix`"
    elif hidden >= LEAST_GAIN and row.status == "ok":
        row.status = "failed"
        row.reason = f"{evidence}, so its ratio is too low; turn its cache of results off"
    else:
        row.warnings.append(evidence)


def noise_warnings(samples: Samples, heat: HeatFacts, threads: int = 1) -> list[str]:
    machine, warnings = heat.machine, []
    if (machine.steal or 0) > NOISY_STEAL:
        warnings.append(
            f"{NOISY}the hypervisor took {machine.steal:.0%} of the CPU; try a dedicated host"
        )
    if (machine.foreign or 0) > NOISY_FOREIGN:
        warnings.append(
            f"{NOISY}other programs used {machine.foreign:.0%} of the CPU; "
            "stop them, or give the run cores of its own with taskset"
        )
    if (machine.throttled or 0) > NOISY_THROTTLING:
        warnings.append(
            f"{NOISY}the container's CPU limit stopped it in {machine.throttled:.0%} of "
            "its periods; raise the limit"
        )
    if heat.sides == [0, 1] and (scatter := _scatter(samples.pairs)) > NOISY_SCATTER:
        fix = (
            "try fewer `threads`, or a quieter machine" if threads > 1 else "try a quieter machine"
        )
        if machine.governor not in (None, "performance"):
            fix = f"the CPU governor is `{machine.governor}`; try `performance`"
        warnings.append(f"{NOISY}neighbouring turns differ by {scatter:.0%}; {fix}")
    return warnings


def _scatter(pairs: list[rounds.Pair]) -> float:
    """Return the scatter of the rounds, sliced or whole, that the ratio is read from."""
    of_pair = rounds.round_log_ratios if slices.objection(pairs) else slices.sliced_log_ratios
    return rounds.scatter(np.concatenate([of_pair(pair) for pair in pairs]))
