"""A run's whole result, as result.json and the history hold it. The rows are the tables' too."""

from pathlib import Path
from typing import Any, Literal

from paceline.config.shapes import shape_label
from paceline.store.records import Basis, Machine, Record
from paceline.support.errors import PacelineError

Status = Literal["ok", "inaccurate", "failed", "skipped"]
Place = tuple[str, str, str, str]
NOT_CAPTURED = "not captured"
# Only the recipe of a side of `paceline ci` has this key.
PINNED_BY = "packages pinned by"
# This is the unit of the metrics of `evaluate`, which gate by their EvaluationRow.
SCORE = "score"
TIME_IS_NO_HELP = "more time would not settle it"
NOISY = "noisy machine: "
FAILED_START = "was not measured, as a cold start failed"


class CellLabels(Record):
    model: str
    shape: str
    branch: str
    device: str

    @property
    def title(self) -> str:
        return f"{self.model} {self.shape} on {self.device}, {self.branch}"

    @property
    def labels(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in CellLabels.model_fields}

    @property
    def place(self) -> Place:
        return self.model, self.shape, self.branch, self.device


class SummaryRow(CellLabels):
    status: Status
    reason: str = ""
    opset: int | None = None
    onnx_path: str = ""
    runtime_version: str = ""
    threads: int | None = None
    p50_ms: float | None = None
    p90_ms: float | None = None
    p99_ms: float | None = None
    mean_ms: float | None = None
    throughput: float | None = None
    compile_s: float | None = None
    peak_memory_mb: float | None = None
    rel_error: float | None = None
    tolerance: float | None = None
    precision: str = ""
    task: str = ""
    sizes: dict[str, int] = {}
    phase: str = ""
    ttft_ms: float | None = None
    tpot_ms: float | None = None
    tokens_per_s: float | None = None
    token_agreement: float | None = None
    loss: float | None = None
    reference_loss: float | None = None
    runtime: str = ""
    provider: str = ""
    provider_shares: dict[str, float] = {}
    card: str = ""
    card_id: str = ""
    driver: str = ""
    device_memory_mb: float | None = None
    device_busy_ms: float | None = None
    device_idle_ms: float | None = None
    copy_ms: float | None = None
    # No run fills this. Stored results may have it.
    energy_mj: float | None = None
    samples: int | None = None
    fused_attention: int | None = None
    fusions: dict[str, int] = {}
    warnings: list[str] = []
    compiled_path: str = ""
    samples_path: str = ""
    trace_path: str = ""
    log: str = ""
    # This is like `rel_error`, but measured against the baseline's model.
    baseline_error: float | None = None
    # The task does not use these parts of the checkpoint's architecture.
    left_out: list[str] = []
    scenario: str = "single"
    # If the runtime has no profiler, this explains why no operators are listed.
    profile_note: str = ""
    # This folder has the scenario's own logs, such as LoadGen's, if it wrote any.
    scenario_logs_path: str = ""
    # An inaccurate cell has a cause, and a node unless no one node is at fault.
    first_wrong_node: str = ""
    first_wrong_operator: str = ""
    cause: str = ""
    # This is a language model's mean KL divergence from its reference, in nats a token.
    kl_divergence: float | None = None
    # This is the size of the files that a user would ship.
    size_mb: float | None = None
    # Of the parameters with a wrong gradient, the backward pass reaches this one first.
    first_wrong_parameter: str = ""

    @property
    def scenario_label(self) -> str:
        """This is its scenario with the options, as its shape's label ends. `single` has none."""
        return (
            self.shape.removeprefix(shape_label(self.sizes)).lstrip("_")
            if self.scenario != "single"
            else self.phase
        )


class ComparisonRow(Record):
    model: str
    shape: str
    device: str
    baseline: str
    branch: str
    ratio: float
    ci_low: float
    ci_high: float
    verdict: str
    top_operator: str = ""
    baseline_p50_ms: float
    branch_p50_ms: float
    pairs: int
    heat_s: float
    budget_needed_s: int | None = None
    p99_ratio: float | None = None
    p99_verdict: str = ""
    memory_ratio: float | None = None
    memory_verdict: str = ""
    note: str = ""
    # The verdict is `same` if both of these bounds lie inside the threshold.
    bound_low: float | None = None
    bound_high: float | None = None
    # The ratio was read from `slices` or `whole calls`. The reason explains a use of whole calls.
    method: str = "whole calls"
    method_reason: str = ""
    scenario: str = "single"
    # These say how the branch's `device_settings` differ from the baseline's.
    settings: list[str] = []
    # The branch's longest-lived worker made this many calls, in this many seconds of turns.
    soak_calls: int | None = None
    soak_s: float | None = None


class MetricRow(Record):
    model: str
    shape: str
    scenario: str = "single"
    device: str
    baseline: str
    branch: str
    metric: str
    unit: str
    baseline_value: float
    branch_value: float
    ratio: float
    ci_low: float
    ci_high: float
    verdict: Literal["worse", "better", "same", "inconclusive"]
    gates: bool
    # This says why it was not shown to be harmless. It is empty if it was, or if it is `worse`.
    doubt: str = ""
    # An objection rests on it. The gate fills this in, with `waived`, `waiver` and `by_default`.
    blocks: bool = False
    # It was held to this threshold, which its floor may have raised.
    threshold: float | None = None
    # It would block, but for a waiver. `waiver` describes that, or one that did not suffice.
    waived: bool = False
    waiver: str = ""
    # If it gates, a `worse` verdict blocks past this fraction. A default gate's is wider than the
    # threshold. A rate counts by the baseline's value over the branch's, here and below.
    limit: float | None = None
    # It must also be shown to be less than this fraction worse.
    margin: float | None = None
    # It was shown to be less than this fraction worse. It is infinite if nothing was shown.
    bound: float | None = None
    # It gates though the config does not name it, and so only against gross harm.
    by_default: bool = False


class OperatorRow(CellLabels):
    operator: str
    calls: float
    self_ms: float
    share: float


class ChangeRow(CellLabels):
    kind: Literal["operator", "node"]
    name: str
    delta_ms: float
    share: float
    baseline_calls: float
    branch_calls: float


class QualityRow(Record):
    model: str
    branch: str
    device: str
    mode: str
    loss: float
    reference_loss: float
    drift: float
    # Perplexity always comes from the token mean, whatever the row's mode.
    perplexity: float
    reference_perplexity: float
    tokens: int
    sequences: int


class EvaluationRow(CellLabels):
    metric: str
    # It is compared with this branch's cell or, if there is no name, with its own source model.
    baseline: str
    value: float
    other_value: float
    difference: float
    ci_low: float
    ci_high: float
    verdict: Literal["worse", "better", "same", "inconclusive"]
    # It is not worse, and was shown to be less than the margin lower.
    holds: bool
    threshold: float
    margin: float
    records: int
    changed: int

    @property
    def finding(self) -> str:
        return (
            f"{self.metric} is {self.value:.4g} against {self.baseline or 'the source model'}'s "
            f"{self.other_value:.4g}: {self.difference:+.3f} [{self.ci_low:+.3f}, "
            f"{self.ci_high:+.3f}], and {self.changed} of {self.records} predictions changed"
        )


class PredictionRow(CellLabels):
    line: int
    label: str
    before: str
    after: str


class RankRow(CellLabels):
    hardware: str
    rank: int
    recommended: bool
    status: Status
    p50_ms: float
    # This is its time over the recommended device's, or the fastest's if none is within tolerance.
    ratio: float
    ci_low: float
    ci_high: float
    verdict: str
    rel_error: float | None
    compiled_path: str
    samples_path: str
    heat_id: str
    measured: str
    # Only a language model has these two.
    loss: float | None = None
    kl_divergence: float | None = None
    runtime: str = ""
    precision: str = ""
    size_mb: float | None = None


class SuiteRow(Record):
    baseline: str
    branch: str
    device: str
    cells: int
    # This is the geometric mean of the cells' ratios.
    ratio: float
    ci_low: float
    ci_high: float
    verdict: str
    threshold: float
    gates: bool = True

    def covers(self, row: SummaryRow | MetricRow) -> bool:
        return (row.branch, row.device) == (self.branch, self.device)


class Provenance(Record):
    # The recipe names what made the cell: model commit, exporter, opset, packages and so on.
    recipe: dict[str, str] = {}
    digests: dict[str, str] = {}
    device: dict[str, Any] = {}
    scenario_options: dict[str, Any] = {}
    runtime_path: str = ""
    heat_id: str = ""
    # The heat had these ids before pairs were added to it.
    earlier_heat_ids: list[str] = []
    # This is the side's index in the heat's samples. The stored format fixes the field's name.
    seat: int = 0
    measured: str = ""
    machine: Machine | None = None


class CellResult(Record):
    summary: SummaryRow
    provenance: Provenance
    comparison: ComparisonRow | None = None
    # These are the fields of the ratio's Estimate, if the sides were timed against each other.
    estimate: dict[str, float] = {}
    metrics: list[MetricRow] = []
    operators: list[OperatorRow] = []
    changes: list[ChangeRow] = []
    quality: list[QualityRow] = []
    evaluation: list[EvaluationRow] = []
    # The records did not show that its task quality holds, so no ranking recommends it.
    is_unshown: bool = False
    # These changed from the baseline's cell's or, if there is none, from its source model's.
    predictions: list[PredictionRow] = []
    # These say how its recipe and its compiled graph differ from the baseline's.
    differences: list[str] = []
    # These are the packages that ran in another version than the baseline's, or on one side only.
    package_changes: list[str] = []
    graph_differences: dict[str, list[str]] = {}
    # On a baseline's cell, `lacking` maps each branch that has no counterpart to the reason, and
    # `left_out_by` lists the branches whose `devices` leave the cell out.
    lacking: dict[str, str] = {}
    left_out_by: list[str] = []
    # The baseline's cell is inaccurate, but every branch's is right, so it does not block.
    is_mended: bool = False
    # The cell fails or is inaccurate in the baseline, so no branch is to blame for that.
    is_shared: bool = False
    # It is skipped because its device is optional, and is not on this machine.
    is_absent: bool = False
    next_command: str = ""
    # These weights or outputs may differ from the baseline's, and no cell's check reaches them.
    unchecked: list[str] = []

    @property
    def threshold(self) -> float | None:
        """Return the threshold of its latency, which may be its model's own."""
        return next((row.threshold for row in self.metrics if row.metric == "latency"), None)


class RunResult(Record):
    format: Literal[1] = 1
    plan: str
    paceline_version: str
    # This is the config as given, with the catalog's models filled in and credentials left out.
    config: dict[str, Any]
    baseline: str = ""
    threshold: float = 0.0
    confidence: float = 0.0
    warnings: list[str]
    cells: list[CellResult]
    ranking: list[RankRow] = []
    suite: list[SuiteRow] = []
    # This is None in the history, and in results from releases that did not record it.
    basis: Basis | None = None
    # If the run was partial, it left out these models of its config.
    models_not_run: list[str] = []
    # These metrics are worse when they are lower.
    rates: list[str] = []


def metric_verdict(verdict: str, higher_is_worse: bool = True) -> Any:
    """Turn a verdict on times into a metric's. `slower` stands for any higher value."""
    higher, lower = ("worse", "better") if higher_is_worse else ("better", "worse")
    return {"slower": higher, "faster": lower}.get(verdict, verdict)


def read_result(path: Path) -> RunResult:
    try:
        return RunResult.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        raise PacelineError(f"there is no {path}: finish `paceline run` first") from None
    except (OSError, ValueError):
        raise PacelineError(f"{path} is damaged, or from a newer Paceline") from None
