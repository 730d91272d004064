"""Changes for the worse that the config accepts, up to a bound and until a date."""

from collections.abc import Iterator
from datetime import date

from paceline.analysis.margins import could_hide
from paceline.config.keys import Waiver
from paceline.gate.harm import Harm
from paceline.judge.result import MetricRow, RunResult
from paceline.plugins.metric import ALWAYS_GATED
from paceline.plugins.scenario import TPOT, TTFT
from paceline.support.errors import suggest

# These all time the same calls, so a waiver for one of the first two covers those after it.
LATENCIES = (*ALWAYS_GATED, "late_latency", TTFT, TPOT)
# An undecided mean blocks once its estimate is this far past the bound.
MEAN_SLACK = 1.1


def waivers_of(result: RunResult) -> list[Waiver]:
    return [Waiver.model_validate(entry) for entry in result.config.get("waivers", [])]


def excuse(
    row: MetricRow, harm: Harm, is_worse: bool, has_slack: bool, waivers: list[Waiver], today: date
) -> tuple[bool, str]:
    """Say whether a row that would block is waived, with the terms or why they do not suffice."""

    def fault(waiver: Waiver) -> str:
        if waiver.has_expired(today):
            return f"its waiver expired on {waiver.until}"
        if is_worse:
            is_inside = 1 + harm.estimate <= waiver.up_to
            return "" if is_inside else f"it is past its waiver's bound of {waiver.up_to:g}"
        if has_slack and waiver.metric == LATENCIES[0] and row.ratio <= MEAN_SLACK * waiver.up_to:
            return ""
        # An undecided row blocks for what it could hide, so all of that has to be in the bound.
        is_inside = 1 + harm.at_worst <= waiver.up_to
        return "" if is_inside else f"it could be past its waiver's bound of {waiver.up_to:g}"

    if not (own := [waiver for waiver in waivers if _is_about(waiver, row)]):
        return False, ""
    best = min(own, key=lambda waiver: (bool(fault(waiver)), waiver.has_expired(today)))
    if why_not := fault(best):
        return False, f"{why_not}: {best.reason}"
    terms = f"waived up to {best.up_to:g} until {best.until}"
    if not is_worse and 1 + harm.at_worst > best.up_to:
        terms += f", though it {could_hide(1 + harm.at_worst)}"
    return True, f"{terms}: {best.reason}"


def idle_waivers(judged: RunResult, today: date) -> Iterator[str]:
    """Flag each waiver that matches nothing: it is misspelt, or would excuse some later change."""
    slower = [suite for suite in judged.suite if suite.gates and suite.verdict == "slower"]
    rows = [
        row
        for cell in judged.cells
        for row in cell.metrics
        if row.waiver or (row.metric == LATENCIES[0] and any(s.covers(row) for s in slower))
    ]
    for waiver in waivers_of(judged):
        if waiver.model in judged.models_not_run or any(_is_about(waiver, row) for row in rows):
            continue
        cause = "nothing that it covers would block, so remove it"
        for key in ("device", "branch", "model"):
            known = dict.fromkeys(getattr(cell.summary, key) for cell in judged.cells)
            if (name := getattr(waiver, key)) and name not in known:
                cause = f"there is no {key} `{name}`; {suggest(name, known)}"
        state = f"expired on {waiver.until}, and " if waiver.has_expired(today) else ""
        yield f"the waiver for {waiver.metric} of `{waiver.model}` {state}matches nothing: {cause}"


def _is_about(waiver: Waiver, row: MetricRow) -> bool:
    covers_more = waiver.metric in ALWAYS_GATED
    metrics = LATENCIES[LATENCIES.index(waiver.metric) :] if covers_more else [waiver.metric]
    is_here = waiver.branch in (None, row.branch) and waiver.device in (None, row.device)
    return is_here and waiver.model == row.model and row.metric in metrics
