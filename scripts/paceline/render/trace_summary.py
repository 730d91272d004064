"""What `paceline trace` says of one trace, or of two."""

import statistics
from collections import defaultdict

from tabulate import tabulate

from paceline.judge.result import NOT_CAPTURED
from paceline.measure.traces.attribution import busy_us, inferences
from paceline.measure.traces.events import Event, Trace
from paceline.store.records import Record

# A first run this many times slower than the later ones is warm-up.
WARMUP_FACTOR = 1.5
SHOWN_OPERATORS = 25


class OperatorTotal(Record):
    operator: str
    calls: int = 0
    self_us: float = 0.0
    device_us: float | None = None


class TraceSummary(Record):
    """One trace's totals. The device figures are None if the trace has no device events."""

    source: str
    inferences: int | None
    warmup_dropped: int
    span_us: float
    runtime_us: float
    wait_us: float
    kernels: int | None = None
    kernel_us: float | None = None
    kernels_with_launch: int | None = None
    copies: int | None = None
    copy_us: float | None = None
    device_busy_us: float | None = None
    device_idle_us: float | None = None
    providers: dict[str, float] = {}
    operators: list[OperatorTotal] = []
    warnings: list[str] = []


class OperatorDifference(Record):
    operator: str
    calls_a: float
    calls_b: float
    self_us_change: float
    device_us_change: float | None


class TraceDifference(Record):
    """The change from A to B: per inference if both traces mark inferences, and else in total."""

    per_inference: bool
    operators: list[OperatorDifference]
    a: TraceSummary
    b: TraceSummary


def summarize(trace: Trace) -> TraceSummary:
    events, dropped, warnings = _steady_events(trace)
    if not any(event.kind == "operator" for event in events):
        warnings.append(f"operator events: {NOT_CAPTURED}")
    by_kind: dict[str, list[Event]] = defaultdict(list)
    for event in events:
        by_kind[event.kind].append(event)
    kernels, copies = by_kind["kernel"], by_kind["copy"]
    summary = TraceSummary(
        source=trace.source,
        inferences=len(by_kind["call"]) or None,
        warmup_dropped=dropped,
        span_us=_rounded(max(e.start + e.duration for e in events) - events[0].start),
        runtime_us=_rounded(sum(event.self_us for event in by_kind["runtime"])),
        wait_us=_rounded(sum(event.self_us for event in by_kind["wait"])),
        warnings=warnings,
    )
    if kernels or copies:
        summary.copies, summary.copy_us = len(copies), _rounded(sum(e.duration for e in copies))
    if kernels:
        summary.kernels = len(kernels)
        summary.kernel_us = _rounded(sum(event.duration for event in kernels))
        summary.kernels_with_launch = sum(1 for event in kernels if event.launch)
        summary.device_busy_us = _rounded(busy_us(kernels + copies))
        summary.device_idle_us = _rounded(summary.span_us - summary.device_busy_us)
    else:
        summary.warnings.append(f"device events: {NOT_CAPTURED}")
    _add_operators(summary, by_kind["operator"])
    return summary


def difference(a: TraceSummary, b: TraceSummary) -> TraceDifference:
    per_inference = bool(a.inferences and b.inferences)
    runs_a, runs_b = ((s.inferences or 1) if per_inference else 1 for s in (a, b))
    before, after = ({row.operator: row for row in s.operators} for s in (a, b))
    rows = []
    for name in before | after:
        old, new = (side.get(name, OperatorTotal(operator=name)) for side in (before, after))
        on_device = (new.device_us or 0) / runs_b - (old.device_us or 0) / runs_a
        row = OperatorDifference(
            operator=name,
            calls_a=old.calls / runs_a,
            calls_b=new.calls / runs_b,
            self_us_change=_rounded(new.self_us / runs_b - old.self_us / runs_a),
            device_us_change=_rounded(on_device) if a.kernels and b.kernels else None,
        )
        rows.append(row)
    rows.sort(key=lambda row: -abs(row.self_us_change) - abs(row.device_us_change or 0))
    return TraceDifference(per_inference=per_inference, operators=rows, a=a, b=b)


def describe(found: TraceSummary | TraceDifference) -> str:
    if isinstance(found, TraceDifference):
        scope = "one inference" if found.per_inference else "the whole traces"
        lines = [f"B less A, for {scope}. Traces taken apart differ by the machine's drift too."]
        warnings = [f"A: {w}" for w in found.a.warnings] + [f"B: {w}" for w in found.b.warnings]
    else:
        figures = found.model_dump(exclude={"operators", "warnings", "providers"})
        shown = {k: f"{v:,.1f}" if isinstance(v, float) else v for k, v in figures.items()}
        lines = [f"{key}: {NOT_CAPTURED if v is None else v}" for key, v in shown.items()]
        lines += [f"on {name}: {share:.1%}" for name, share in found.providers.items()]
        warnings = found.warnings
    rows = [row.model_dump() for row in found.operators[:SHOWN_OPERATORS]]
    layout = {"floatfmt": ",.1f", "missingval": NOT_CAPTURED, "disable_numparse": [0]}
    table = tabulate(rows, "keys", **layout) if rows else ""
    more = len(found.operators) - len(rows)
    ending = [f"and {more} more operators: see --json"] if more > 0 else []
    return "\n".join([*lines, "", table, *ending, *(f"warning: {w}" for w in warnings)])


def _steady_events(trace: Trace) -> tuple[list[Event], int, list[str]]:
    """Drop warm-up and any unfinished last inference. Return (events, runs dropped, warnings)."""
    runs, warnings = inferences(trace), list(trace.warnings)
    if not runs:
        return trace.events, 0, warnings
    end = runs[-1][0].end
    finished = [e for e in runs[-1] if e.kind != "operator" or e.start <= end]
    if len(finished) < len(runs[-1]):
        warnings.append("cut off: the last inference did not finish, and is left out")
        runs[-1] = finished
    lengths, dropped = [run[0].duration for run in runs], 0
    usual = statistics.median(lengths[len(runs) // 2 :])
    while dropped < len(runs) // 2 and lengths[dropped] > WARMUP_FACTOR * usual:
        dropped += 1
    return [event for run in runs[dropped:] for event in run], dropped, warnings


def _add_operators(summary: TraceSummary, operators: list[Event]) -> None:
    by_type: dict[str, list[Event]] = defaultdict(list)
    providers: dict[str, float] = defaultdict(float)
    for event in operators:
        by_type[event.operator].append(event)
        if event.provider:
            providers[event.provider] += max(event.self_us, event.device_us)
    totals = [
        OperatorTotal(
            operator=name,
            calls=len(events),
            self_us=_rounded(sum(event.self_us for event in events)),
            device_us=_rounded(sum(e.device_us for e in events)) if summary.kernels else None,
        )
        for name, events in by_type.items()
    ]
    summary.operators = sorted(totals, key=lambda row: -max(row.self_us, row.device_us or 0))
    summary.providers = {n: us / (sum(providers.values()) or 1) for n, us in providers.items()}


def _rounded(us: float) -> float:
    return round(us, 3)
