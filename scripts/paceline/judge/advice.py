"""One sentence for an undecided comparison: what is known, and what to do."""

import dataclasses
import math

from paceline.analysis.estimates import Interval
from paceline.analysis.evidence import Evidence
from paceline.analysis.margins import WIDEST_BOUND
from paceline.analysis.rule import FEWEST_PAIRS, judge
from paceline.config.keys import Timing
from paceline.judge.result import TIME_IS_NO_HELP

BUDGETS_S = (5, 10, 15, 20, 30, 45, 60, 90, 120, 180, 240, 300, 600, 900, 1800, 3600, 7200)
# A budget is worth advising up to the largest of: these seconds, so many times the present one,
# and the time for so many pairs.
LONGEST_S, MOST_FACTOR, FEW_PAIRS = 300, 5, 10
# Without this allowance, the longer heat would settle only half of the time.
BAD_LUCK = 1.3


def advice(evidence: Evidence, spent_s: float, timing: Timing) -> tuple[int | None, str]:
    """Give the budget that should settle it, if a sensible one would, and the sentence."""
    found, pair_s = evidence.latency.finding.bounds, spent_s / len(evidence.pairs)
    now_s = max(spent_s, evidence.spec.budget_s)
    longest_s = max(LONGEST_S, MOST_FACTOR * now_s, 2 * FEW_PAIRS * pair_s)
    larger = (seconds for seconds in BUDGETS_S if 1.4 * now_s < seconds <= longest_s)
    budget_s = next((s for s in larger if _would_settle(evidence, int(s / pair_s))), None)
    if not budget_s and found.high / found.low < (1 + evidence.latency.threshold) ** 4:
        step = "that is too near `threshold` for more time to tell, so judge it by that range"
    elif not budget_s:
        step = f"{TIME_IS_NO_HELP}, so use a quieter machine or a wider `threshold`"
    elif timing.total_budget_s is None:
        step = f"`budget_s: {budget_s}` should settle it, and what was measured is kept"
    else:
        more_s = 5 * math.ceil((budget_s - spent_s) / 5)
        step = f"{more_s} s more of `total_budget_s` should settle it"
        if "budget_s" in timing.model_fields_set and timing.budget_s < budget_s:
            step += f", with `budget_s: {budget_s}`"
    return budget_s, f"{_known(found, len(evidence.pairs))}; {step}"


def _known(found: Interval, pairs: int) -> str:
    if found.high > WIDEST_BOUND**2 * found.low:
        return f"{pairs} measurement{'s' * (pairs > 1)} could not bound the change"
    return f"it is between {_change(found.low)} and {_change(found.high)}"


def _change(ratio: float) -> str:
    if ratio >= WIDEST_BOUND:
        return f"{ratio:.1f} times as slow"
    return f"{abs(ratio - 1):.1%} {'faster' if ratio < 1 else 'slower'}"


def _would_settle(evidence: Evidence, pairs: int) -> bool:
    """Suppose that the ratio and the scatter stay as they are."""
    now, count = evidence.typical, len(evidence.pairs)
    if count < FEWEST_PAIRS:
        return pairs >= FEW_PAIRS
    error = BAD_LUCK * now.error * math.sqrt(count / pairs)
    then = dataclasses.replace(now, error=error, freedom=max(now.freedom, pairs // 2))
    found = judge(evidence.spec, "latency", then.interval, pairs, evidence.latency.threshold)
    return found.verdict != "inconclusive"
