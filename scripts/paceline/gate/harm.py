"""How much worse a gated metric is or could be, beside how much it may be."""

import math
from dataclasses import dataclass

from paceline.analysis.margins import margin_for
from paceline.judge.result import ComparisonRow, MetricRow, RunResult, metric_verdict

# Results that were stored without their list of rates have this one.
BUILT_IN_RATE = "throughput"
ROUNDING = 1e-9


@dataclass(frozen=True)
class Harm:
    """Each figure is a fraction by which the branch is worse, whichever way the metric runs."""

    estimate: float
    # This is the bad end of the interval. `bound` is narrower, as it answers a one-sided question.
    at_worst: float
    bound: float
    limit: float
    margin: float


def harm_of(row: MetricRow, result: RunResult) -> Harm:
    threshold = result.threshold if row.threshold is None else row.threshold
    estimate, at_worst = row.ratio - 1, row.ci_high - 1
    if row.metric in (*result.rates, BUILT_IN_RATE):
        estimate, at_worst = (1 / r - 1 if r else math.inf for r in (row.ratio, row.ci_low))
        threshold = 1 / max(1 - threshold, ROUNDING) - 1
    limit = threshold if row.limit is None else row.limit
    # The verdict `same` has itself shown that the change is within the threshold.
    usual_bound = min(at_worst, threshold) if row.verdict == "same" else at_worst
    bound = usual_bound if row.bound is None else row.bound
    margin = margin_for(limit) if row.margin is None else row.margin
    return Harm(estimate, at_worst, bound, limit, margin)


def latency_of(row: ComparisonRow) -> MetricRow:
    """The first release stored no metrics, so there the comparison stands for `latency`."""
    shared = {"model", "shape", "device", "baseline", "branch", "ratio", "ci_low", "ci_high"}
    return MetricRow(
        **row.model_dump(include=shared),
        metric="latency",
        unit="ms",
        baseline_value=row.baseline_p50_ms,
        branch_value=row.branch_p50_ms,
        verdict=metric_verdict(row.verdict),
        gates=True,
    )
