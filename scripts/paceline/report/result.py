"""A run's whole result, as result.json and the history hold it. The rows are the tables' too."""

from typing import Any, Literal

from paceline.records import Machine, Record

Status = Literal["ok", "inaccurate", "failed", "skipped"]


class CellLabels(Record):
    model: str
    shape: str
    branch: str
    device: str

    @property
    def title(self) -> str:
        return f"{self.model} {self.shape} on {self.device}, {self.branch}"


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
    provider: str = ""
    samples: int | None = None
    fused_attention: int | None = None
    fusions: dict[str, int] = {}
    warnings: list[str] = []
    compiled_path: str = ""
    samples_path: str = ""
    trace_path: str = ""
    log: str = ""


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


class Provenance(Record):
    # What made the cell, by name: model commit, exporter, opset, packages and so on.
    recipe: dict[str, str] = {}
    digests: dict[str, str] = {}
    device: dict[str, Any] = {}
    runtime_path: str = ""
    heat_id: str = ""
    measured: str = ""
    machine: Machine | None = None


class CellResult(Record):
    summary: SummaryRow
    provenance: Provenance
    comparison: ComparisonRow | None = None
    operators: list[OperatorRow] = []
    changes: list[ChangeRow] = []
    # How its recipe and its compiled graph differ from the baseline's.
    differences: list[str] = []
    graph_differences: dict[str, list[str]] = {}


class RunResult(Record):
    format: Literal[1] = 1
    plan: str
    paceline_version: str
    config: dict[str, Any]
    warnings: list[str]
    cells: list[CellResult]
