"""Changes for the worse that the config accepts, up to a bound and until a date."""

from collections.abc import Iterator
from datetime import date

from paceline.analysis.margins import could_hide
from paceline.plan.config import Waiver
from paceline.plugins.metric import ALWAYS_GATED
from paceline.report.result import MetricRow, RunResult
from paceline.support.errors import suggest

# An undecided mean blocks once its estimate is this far past the bound.
MEAN_SLACK = 1.1
# Wrong answers may come of skipped work, so a branch that mends them may take this much longer.
MENDING = 1.5
MENDING_METRICS = ("latency", "p99_latency", "throughput")


def waivers_of(result: RunResult) -> list[Waiver]:
    return [Waiver.model_validate(entry) for entry in result.config.get("waivers", [])]


def apply_waivers(result: RunResult, today: date | None = None, strict: bool = False) -> None:
    """Mark what is waived. The check does this again, as a waiver may have expired since."""
    given, mended = waivers_of(result), _for_mending(result)
    if not (given or mended):
        return

    def about(row: MetricRow) -> list[Waiver]:
        waivers = [*given, *mended.get((row.model, row.shape, row.device), [])]
        return [waiver for waiver in waivers if _is_about(waiver, row)]

    for latency, mean in (cell.metrics[:2] for cell in result.cells if cell.metrics):
        # A heat stops once it is `slower`, which may leave a far worse mean undecided.
        bounds = [w.up_to for w in about(latency) if not w.has_expired(today)]
        if latency.verdict == "worse" and bounds and mean.ratio > MEAN_SLACK * max(bounds):
            mean.blocks = True
        elif latency.verdict == "worse" and mean.verdict == "inconclusive" and bounds:
            mean.doubt = could_hide(mean.ci_high) if mean.ci_high > max(bounds) else ""
    for row in (row for cell in result.cells for row in cell.metrics if strict and row.gates):
        # Any doubt then blocks, so a waiver has to be asked about that too.
        row.blocks |= bool(row.doubt and about(row))
    for row in _objecting(result):
        is_rate = row.metric in result.rates
        faults = {w: _fault(w, row, is_rate, today) for w in about(row)}
        if faults:
            best = min(faults, key=lambda waiver: (bool(faults[waiver]), waiver.has_expired(today)))
            row.waived, row.blocks = not faults[best], bool(faults[best])
            terms = f"waived up to {best.up_to:g}" + (f" until {best.until}" * (best in given))
            row.waiver = f"{faults[best] or terms}: {best.reason}"


def idle_waivers(result: RunResult) -> Iterator[str]:
    """Flag each waiver that matches nothing: it is misspelt, or would excuse some later change."""
    rows = list(_objecting(result))
    for waiver in waivers_of(result):
        if waiver.model in result.models_not_run or any(_is_about(waiver, row) for row in rows):
            continue
        cause = "nothing that it covers would block, so remove it"
        for key in ("device", "branch", "model"):
            known = dict.fromkeys(getattr(cell.summary, key) for cell in result.cells)
            if (name := getattr(waiver, key)) and name not in known:
                cause = f"there is no {key} `{name}`; {suggest(name, known)}"
        state = f"expired on {waiver.until}, and " if waiver.has_expired() else ""
        yield f"the waiver for {waiver.metric} of `{waiver.model}` {state}matches nothing: {cause}"


def _for_mending(result: RunResult) -> dict[tuple[str, str, str], list[Waiver]]:
    reason = "the baseline's answers are wrong, so its time is no fair measure"
    return {
        (row.model, row.shape, row.device): [
            Waiver(model=row.model, metric=metric, up_to=MENDING, until=date.max, reason=reason)
            for metric in MENDING_METRICS
        ]
        for row in (cell.summary for cell in result.cells if cell.is_mended)
        if row.first_wrong_node
    }


def _objecting(result: RunResult) -> Iterator[MetricRow]:
    return (row for cell in result.cells for row in cell.metrics if row.blocks or row.waived)


def _is_about(waiver: Waiver, row: MetricRow) -> bool:
    metrics = ALWAYS_GATED if waiver.metric == ALWAYS_GATED[0] else [waiver.metric]
    is_here = waiver.branch in (None, row.branch) and waiver.device in (None, row.device)
    return is_here and waiver.model == row.model and row.metric in metrics


def _fault(waiver: Waiver, row: MetricRow, is_rate: bool, today: date | None) -> str:
    """Say why the waiver does not excuse the row, or nothing if it does."""
    if waiver.has_expired(today):
        return f"its waiver expired on {waiver.until}"
    # An undecided row blocks for what it could hide, so all of that has to lie within the bound.
    if row.verdict != "worse":
        is_inside = row.ci_low * waiver.up_to >= 1 if is_rate else row.ci_high <= waiver.up_to
        return "" if is_inside else f"it could be past its waiver's bound of {waiver.up_to:g}"
    is_inside = (1 / row.ratio if is_rate else row.ratio) <= waiver.up_to
    return "" if is_inside else f"it is past its waiver's bound of {waiver.up_to:g}"
