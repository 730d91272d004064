"""Phrases that the terminal, the Markdown report and `paceline check` share."""

import math
from collections import Counter
from collections.abc import Iterable

from paceline.analysis.margins import WIDEST_BOUND, could_hide
from paceline.gate.objection import NOT_COMPARED, NOT_SHOWN
from paceline.judge.result import (
    SCORE,
    CellResult,
    ComparisonRow,
    MetricRow,
    RankRow,
    RunResult,
    SuiteRow,
)
from paceline.plugins.metric import ALWAYS_GATED
from paceline.store.records import THEY_DISAGREE
from paceline.support.errors import shortened

# The states are ordered from worst to best.
# This labels what an undecided cell could hide, whether or not that blocks.
IN_DOUBT = "in doubt"
STATES = (
    "failed",
    "inaccurate",
    "no counterpart",
    NOT_COMPARED,
    "slower",
    "worse mean",
    "worse metric",
    NOT_SHOWN,
    "inconclusive",
    "faster",
    "waived",
    "same",
    "ok",
    "skipped",
)
BAD, NEWS = STATES[: STATES.index("inconclusive")], STATES[: STATES.index("waived")]
SHOWN_OPERATORS = 3
SHOWN_DOUBTS = 20
SMALLEST_SHOWN_SHARE = 0.05
MEDIANS_SLACK = 0.002
MENDED = "the baseline is wrong and every branch is right, so this does not block"


def states(cell: CellResult) -> list[str]:
    """List a judged cell's states. It can have several, such as both inaccurate and slower."""
    found: list[str] = [] if cell.summary.status == "ok" else [cell.summary.status]
    found += ["no counterpart"] if cell.lacking else []
    found += [NOT_COMPARED] if cell.unchecked else []
    if not cell.comparison:
        return found or [NOT_SHOWN if cell.is_unshown else "ok"]
    verdict = cell.comparison.verdict
    worse = [m.metric for m in cell.metrics if (m.blocks or m.waived) and m.verdict == "worse"]
    if worse and verdict != "slower":
        verdict = "worse mean" if "mean_latency" in worse else "worse metric"
    if any(m.blocks and m.verdict != "worse" for m in cell.metrics) or cell.is_unshown:
        return [*found, *([verdict] if verdict in BAD else []), NOT_SHOWN]
    if verdict not in BAD and any(m.waived for m in cell.metrics):
        verdict = "inconclusive"
    is_waived = any(m.waived for m in cell.metrics) and not any(m.blocks for m in cell.metrics)
    return [*found, verdict, *(["waived"] if is_waived else [])]


def further_metrics(cell: CellResult) -> list[MetricRow]:
    """List the metrics, beyond the verdict's two, that the config gates on or that are not fine."""
    return [
        row
        for row in cell.metrics
        if row.metric not in ALWAYS_GATED
        and (
            (row.gates and not row.by_default) or row.verdict == "worse" or row.blocks or row.waived
        )
    ]


def waivers(cell: CellResult, waived: bool) -> str:
    """Describe the waivers that hold or, with `waived` false, those that did not suffice."""
    return by_metric((row.metric, row.waiver) for row in cell.metrics if row.waived == waived)


def by_metric(texts: Iterable[tuple[str, str]]) -> str:
    """Give each text once, after the metrics that it is about."""
    metrics: dict[str, list[str]] = {}
    for metric, text in texts:
        metrics.setdefault(text, []).append(metric)
    return "; ".join(f"{' and '.join(names)}: {text}" for text, names in metrics.items() if text)


def partial(result: RunResult) -> str:
    left_out = shortened(result.models_not_run)
    return f"the run was partial: it left out {left_out}" if left_out else ""


def amount(value: float) -> str:
    return "none" if math.isnan(value) else f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"


def percent(fraction: float) -> str:
    return f"{amount(100 * fraction)}%"


def gated_at(row: MetricRow) -> str:
    fraction = row.limit if row.by_default else row.threshold
    if not (row.gates and fraction):
        return ""
    # A floor on a small value would read as thousands of percent.
    if 1 + fraction > WIDEST_BOUND and row.baseline_value > 0:
        return f"{amount(fraction * row.baseline_value)} {row.unit} more"
    return percent(fraction)


def change(row: MetricRow) -> str:
    """Give a metric's values, its ratio and, if it gates, the change from which it blocks."""
    if math.isnan(row.ratio):
        return f"it {row.doubt}"
    values = f"{amount(row.baseline_value)} to {amount(row.branch_value)} {row.unit}"
    gate = f", gated at {limit}" if (limit := gated_at(row)) else ""
    return f"{values}, {ratio_with_interval(row)}{gate}"


def metric_verdicts(rows: list[MetricRow]) -> str:
    ratios = ("" if math.isnan(row.ratio) else f" {row.ratio:.3g}" for row in rows)
    return ", ".join(f"{r.metric} {r.verdict}{n}" for r, n in zip(rows, ratios, strict=True))


def metric_notes(cell: CellResult) -> list[tuple[str, str]]:
    """Give a line to each metric that blocks or got worse, and one to all the other gates."""
    notes, others = [], []
    notes += [("task quality", f"{row.verdict}, {row.finding}") for row in cell.evaluation]
    for row in (row for row in further_metrics(cell) if row.unit != SCORE):
        if row.blocks or row.verdict == "worse":
            aside = "; that is within its limit" if row.gates else "; it does not gate"
            aside = "" if row.blocks or row.waived else aside
            notes.append((row.metric, f"{row.verdict}, {change(row)}{aside}"))
        else:
            others.append(row)
    return [*notes, ("gates", metric_verdicts(others))]


def mean_of(cell: CellResult) -> MetricRow | None:
    return next((row for row in cell.metrics if row.metric == "mean_latency"), None)


def worse_mean(cell: CellResult) -> str:
    """Describe a mean that is worse, unless the verdict `slower` already covers it."""
    mean = mean_of(cell)
    if not (mean and cell.comparison) or mean.verdict != "worse":
        return ""
    if cell.comparison.verdict == "slower" and mean.ci_low <= cell.comparison.ci_high:
        return ""
    return mean_against(mean, cell.comparison)


def mean_against(mean: MetricRow, typical: ComparisonRow) -> str:
    return (
        f"mean_latency is {ratio_with_interval(mean)} of the baseline's, "
        f"where the typical call is {typical.ratio:.3f}"
    )


def unchecked(cell: CellResult) -> str:
    names = shortened(cell.unchecked)
    return names and f"it may differ from the baseline where no check reaches: {names}"


def soak(cells: list[CellResult]) -> str:
    """Say how long the longest-lived workers ran, or for several cells the least of that."""
    rows = (cell.comparison for cell in cells if cell.comparison)
    covered = [(r.soak_calls, r.soak_s) for r in rows if r.soak_calls and r.soak_s is not None]
    if not covered:
        return ""
    calls, seconds = min(calls for calls, _ in covered), min(seconds for _, seconds in covered)
    whose = f"in each of {len(covered)} comparisons, " if covered[1:] else ""
    figures = f"{'at least ' if covered[1:] else ''}{calls:,} calls and {amount(seconds)} s"
    return f"{whose}the longest-lived processes covered {figures}"


def lacking(cell: CellResult) -> str:
    return "; ".join(
        f"{name} was not compared with it, as {why}" for name, why in cell.lacking.items()
    )


def left_out_by(cell: CellResult) -> str:
    return "; ".join(f"the `devices` of {name} leave it out" for name in cell.left_out_by)


def doubt(cell: CellResult) -> str:
    """Say what a comparison could still hide, if it is neither worse nor shown to be harmless."""
    row, mean = cell.comparison, mean_of(cell)
    waived = {metric.metric for metric in cell.metrics if metric.waived}
    if not row or (row.verdict == "slower" and "latency" not in waived):
        return ""
    if any(metric.blocks and metric.verdict == "worse" for metric in cell.metrics):
        return ""
    open_gates = (m for m in further_metrics(cell) if m.doubt and not m.waived)
    doubts = [f"{gate.doubt} ({gate.metric})" for gate in open_gates]
    if row.verdict == "inconclusive" and "latency" not in waived:
        doubts.insert(0, could_hide(row.bound_high or row.ci_high))
        doubts += [f"{mean.doubt} (mean_latency)"] if mean and mean.blocks and mean.doubt else []
    elif mean and mean.doubt and not mean.waived:
        doubts.insert(0, f"{mean.doubt} (mean_latency)")
    return ", and ".join(doubts)


def undecided(cells: list[CellResult]) -> list[CellResult]:
    """List the cells that are in doubt, from the one that could hide the most."""
    return sorted(filter(doubt, cells), key=lambda c: -c.comparison.ci_high if c.comparison else 0)


def not_shown(result: RunResult) -> str:
    """Say how many comparisons were not shown to be the same, and what each could still hide."""
    compared = [cell for cell in worst_first(result) if cell.comparison]
    if not compared:
        return "Nothing was compared, so nothing was shown to be the same"
    others = [c for c in compared if states(c)[-1] != "same" or c.unchecked or doubt(c)]
    line = f"{len(others)} of {len(compared)} comparisons not shown to be the same"
    decided = Counter(
        NOT_COMPARED if c.unchecked else states(c)[-1] for c in others if not doubt(c)
    )
    doubted = undecided(others)
    parts = [f"{count} {state}" for state, count in decided.items()]
    parts += [f"{cell.summary.title} {doubt(cell)}" for cell in doubted[:SHOWN_DOUBTS]]
    if len(doubted) > SHOWN_DOUBTS:
        parts.append(f"and {len(doubted) - SHOWN_DOUBTS} more: see `doubt` in metrics.csv")
    return f"{line}: {'; '.join(parts)}" if parts else line


def rank(cell: CellResult) -> tuple[int, float]:
    """What a branch made worse comes before the faults that the baseline has."""
    size = abs(math.log(cell.comparison.ratio)) if cell.comparison else 0
    place = STATES.index(next(iter(own_states(cell)), "same"))
    return place, -size


def own_states(cell: CellResult) -> list[str]:
    """List a cell's states, less a fault that it has from the baseline."""
    is_inherited = cell.is_shared or cell.is_mended
    return [state for state in states(cell) if not (is_inherited and state == cell.summary.status)]


def worst_first(result: RunResult) -> list[CellResult]:
    return sorted(result.cells, key=rank)


def headline(result: RunResult) -> str:
    counts = Counter(state for cell in result.cells for state in states(cell))
    compared = sum(1 for cell in result.cells if cell.comparison)
    # "0 of 1 slower" would read as all clear, so it is said only where that is so.
    slower = sum(row.verdict == "slower" and row.cells > 1 for row in result.suite)
    is_clear = not (slower or any(counts[state] for state in (*BAD, "inconclusive")))
    parts = [f"{counts['slower']} of {compared} slower"] if counts["slower"] or is_clear else []
    if not compared:
        timed = sum(1 for cell in result.cells if cell.summary.p50_ms)
        parts = [f"{timed} of {len(result.cells)} timed, none compared"]
    others: tuple[str, ...] = (
        "worse mean",
        "worse metric",
        "inaccurate",
        "failed",
        "no counterpart",
        NOT_COMPARED,
        NOT_SHOWN,
    )
    others += ("waived", "inconclusive", "faster", "same", "skipped")
    parts += [f"{counts[state]} {state}" for state in others if counts[state]]
    # Where a cell is slower, its suite would only say so again.
    if slower and not counts["slower"]:
        parts.insert(0, f"{slower} suite{'s' * (slower > 1)} slower")
    return ", ".join(parts) + (", in a partial run" if result.models_not_run else "")


def milliseconds(value: float | None) -> str:
    return "" if value is None else f"{value:.0f}" if value >= 1000 else f"{value:#.4g}"


def error(value: float | None) -> str:
    return "" if value is None else f"{value:.1e}" if value else "0"


def ratio_with_interval(row: ComparisonRow | MetricRow | RankRow | SuiteRow | None) -> str:
    if row is None:
        return ""
    known = f"{row.ci_low:.3f}, {row.ci_high:.3f}"
    if row.ci_high > max(1, WIDEST_BOUND**2 * row.ratio):
        known = f"over {row.ci_low:.3f}" if row.ci_low > 1 else "too few measurements"
    return f"{row.ratio:.3f} [{known}]"


def suite(row: SuiteRow) -> str:
    cells = f"{row.cells} cell{'s' * (row.cells > 1)} of {row.branch} on {row.device}"
    return f"the geometric mean of {cells} is {ratio_with_interval(row)}"


def suites(result: RunResult) -> list[str]:
    """A suite of one cell would only repeat that cell's row."""
    return [f"Suite: {row.verdict}; {suite(row)}." for row in result.suite if row.cells > 1]


def is_news(cell: CellResult) -> bool:
    return states(cell)[0] in NEWS or any(row.verdict == "worse" for row in cell.metrics)


def machines(result: RunResult) -> list[str]:
    found = {
        ", ".join(filter(None, [cell.summary.card, m.cpu, f"{len(m.affinity)} CPUs", m.system]))
        for cell in result.cells
        if (m := cell.provenance.machine)
    }
    return sorted(found)


def rankings(result: RunResult) -> list[list[RankRow]]:
    heats: dict[tuple[str, ...], list[RankRow]] = {}
    for row in result.ranking:
        heats.setdefault((row.model, row.shape, row.branch, row.heat_id), []).append(row)
    return list(heats.values())


def rivals(rows: list[RankRow], verdict: str) -> list[str]:
    return [row.device for row in rows if row.status == "ok" and row.verdict == verdict]


def recommendations(result: RunResult) -> list[str]:
    """Name the fastest device within tolerance, for each ranking that has shown one."""
    lines = []
    for rows in rankings(result):
        choice, first = "no device is within its tolerance", rows[0]
        best = next((row for row in rows if row.recommended), None)
        if best and (open_ones := rivals(rows, "inconclusive")):
            names = ", ".join([best.device, *open_ones])
            choice = f"undecided between {names}; raise `budget_s` to tell"
        elif best:
            tie = f" (as fast as {', '.join(same)})" if (same := rivals(rows, "same")) else ""
            distance = f"rel_error {error(best.rel_error)}"
            if best.kl_divergence is not None:
                distance = f"a KL divergence of {best.kl_divergence:.2g}"
            figures = f"{milliseconds(best.p50_ms)} ms at {distance}"
            choice = f"{best.device}{tie}, {figures}: {best.compiled_path}"
        lines.append(f"{first.model} {first.shape}, {first.branch}, on {first.hardware}: {choice}")
    return lines


def generation(cell: CellResult) -> str:
    row = cell.summary
    if not (row.phase and row.p50_ms):
        return ""
    what = {"prefill": "to the first token", "decode": "a token"}.get(row.phase, "a request")
    rate = "" if row.tokens_per_s is None else f", {row.tokens_per_s:,.0f} tokens/s"
    loss = "" if row.loss is None else f"; loss {row.loss:.5g} against {row.reference_loss:.5g}"
    agreed, kl = row.token_agreement, row.kl_divergence
    greedy = "" if agreed is None else f"; {agreed:.0%} of greedy tokens are the reference's"
    divergence = "" if kl is None else f"; KL divergence {kl:.2g} nats a token"
    return f"{milliseconds(row.p50_ms)} ms {what}{rate}{greedy}{divergence}{loss}"


def top_operators(cell: CellResult) -> str:
    return ", ".join(f"{row.operator} {row.share:.0%}" for row in cell.operators[:SHOWN_OPERATORS])


def blamed(cell: CellResult, kind: str, direction: int = 1) -> str:
    """Name the operators or nodes that caused the change or, with direction -1, offset it."""
    rows = [c for c in cell.changes if c.kind == kind][::direction][:SHOWN_OPERATORS]
    # A fusion moves far more time than it changes, and shares of 500% would only puzzle.
    has_shares = direction > 0 and all(c.share < 1.2 for c in cell.changes)
    return ", ".join(
        f"{c.name} {c.delta_ms:+.3g} ms" + (f" ({c.share:.0%})" if has_shares else "")
        for c in rows
        if c.share * direction >= SMALLEST_SHOWN_SHARE
    )


def medians_aside(row: ComparisonRow) -> str:
    """Explain two medians that seem to contradict the ratio beside them."""
    own = row.branch_p50_ms / row.baseline_p50_ms
    is_other_way = row.verdict in ("slower", "faster") and (own - 1) * (row.ratio - 1) <= 0
    if row.ci_low - MEDIANS_SLACK <= own <= row.ci_high + MEDIANS_SLACK and not is_other_way:
        return ""
    times = " and ".join(map(milliseconds, (row.baseline_p50_ms, row.branch_p50_ms)))
    return (
        f"{times} ms would give {own:.3f}, but each pools calls from moments when the machine's "
        "speed differed; trust the ratio, which compares neighbouring calls"
    )


def notes(cell: CellResult, with_warnings: bool = True) -> list[tuple[str, str]]:
    """List what is worth saying about a cell beyond its row, as (label, text)."""
    summary, row = cell.summary, cell.comparison
    because = "not settled" if summary.cause.startswith(THEY_DISAGREE) else "wrong because"
    found = [(summary.status, summary.reason), (because, summary.cause)]
    found += [("mended", MENDED if cell.is_mended else ""), ("log", summary.log)]
    found += [
        ("no counterpart", lacking(cell)),
        (NOT_COMPARED, unchecked(cell)),
        (NOT_COMPARED, left_out_by(cell)),
        (
            "left out",
            "" if any("leaves out" in w for w in summary.warnings) else ", ".join(summary.left_out),
        ),
        (summary.phase, generation(cell)),
        ("operators", summary.profile_note),
        (f"{row.verdict if row else ''} due to", blamed(cell, "operator")),
        ("offset by", blamed(cell, "operator", -1)),
        ("nodes", blamed(cell, "node")),
        *((kind, shortened(names)) for kind, names in cell.graph_differences.items()),
    ]
    if row:
        found += [("worse mean", worse_mean(cell)), (IN_DOUBT, doubt(cell))]
        found += [(row.verdict, row.note), ("p50s", medians_aside(row))]
        found += [*metric_notes(cell), ("soak test", soak([cell]))]
        found += [("waiver", waivers(cell, True)), ("not waived", waivers(cell, False))]
        found.insert(0, ("settings", "; ".join(row.settings)))
    found += [("warning", warning) for warning in summary.warnings if with_warnings]
    return [(label, text) for label, text in found if text]
