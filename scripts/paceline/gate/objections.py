"""The merge gate: the one place that decides what blocks. Every output only shows its list."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from functools import cached_property
from typing import Any

from paceline.analysis.margins import could_hide
from paceline.config.keys import Waiver
from paceline.gate import wording
from paceline.gate.gaps import chosen_gaps, unmeant_gaps
from paceline.gate.harm import Harm, harm_of, latency_of
from paceline.gate.objection import NOT_COMPARED, NOT_SHOWN, Objection
from paceline.gate.suites import slower_suites
from paceline.gate.waivers import LATENCIES, excuse, waivers_of
from paceline.judge.result import (
    FAILED_START,
    SCORE,
    TIME_IS_NO_HELP,
    CellResult,
    ComparisonRow,
    MetricRow,
    Place,
    RunResult,
)
from paceline.plugins.metric import ALWAYS_GATED

WORSE, DOUBTED = "worse", "inconclusive"
LATENCY, MEAN = ALWAYS_GATED
TO_SHOW_IT = "raise `budget_s`, use a quieter machine, or set `timing.margin`"
TO_MEND_START = "mend the cold start, which the cell's warning names"
TO_COMPARE_WEIGHTS = (
    "set `task` or `input_file` so that they are exercised, or if the change is meant, "
    "set `may_differ: true`"
)


@dataclass(frozen=True)
class Terms:
    """All that the gate's answer depends on, beside the result."""

    strict: bool = False
    # `paceline ci` is there to compare a change with its base, so it accepts no gap in that.
    in_ci: bool = False
    today: date = field(default_factory=lambda: datetime.now(UTC).date())


@dataclass(frozen=True)
class Decision:
    # This is a copy, in which each metric's row says what the gate made of it.
    result: RunResult
    # The worst cells come first, and what concerns no one cell comes last.
    objections: list[Objection]
    # These would be objections, had the config or the command not asked for them.
    accepted: list[Objection]
    terms: Terms

    def to(self, cell: CellResult) -> list[Objection]:
        return self._by_place.get(cell.summary.place, [])

    @property
    def to_the_run(self) -> list[Objection]:
        return [objection for objection in self.objections if not objection.model]

    @property
    def exit_status(self) -> int:
        return 1 if self.objections else 0

    @property
    def sentence(self) -> str:
        count, how = len(self.objections), " with --strict" * self.terms.strict
        if not count:
            return f"Nothing blocks the merge{how}."
        return f"The merge is blocked{how}, by {count} objection{'s' * (count > 1)}."

    @cached_property
    def _by_place(self) -> dict[Place, list[Objection]]:
        found: dict[Place, list[Objection]] = {}
        for objection in self.objections:
            found.setdefault(objection.place, []).append(objection)
        return found


@dataclass(frozen=True)
class _Ruling:
    """What one gated metric would block for, if anything, and whether a waiver excuses that."""

    row: MetricRow
    harm: Harm
    concern: str
    waived: bool
    waiver: str


def decide(result: RunResult, terms: Terms | None = None) -> Decision:
    """It changes nothing in the result, and reads none of an earlier decision's marks."""
    terms, waivers = terms or Terms(), waivers_of(result)
    timed = {cell.summary.place for cell in result.cells if cell.summary.p50_ms}
    judged = []
    for cell in result.cells:
        rulings = _rulings(cell, result, waivers, terms)
        found = [*_of_answers(cell), *_of_task_quality(cell)]
        if cell.comparison:
            found += _of_metrics(cell, cell.comparison, rulings)
        elif _missed_its_baseline(cell, result.baseline, timed):
            evidence = "it and the baseline's cell were both timed, but not side by side"
            found.append(_against(cell, NOT_COMPARED, evidence, "run again with --remeasure"))
        judged.append((_marked(cell, rulings, found), found))
    marked = result.model_copy(update={"cells": [cell for cell, _ in judged]})
    judged.sort(key=lambda entry: wording.rank(entry[0]))
    every = [objection for _, found in judged for objection in found]
    every += [*slower_suites(result, waivers, terms.today), *unmeant_gaps(result)]
    chosen = list(chosen_gaps(result))
    if terms.strict or terms.in_ci:
        return Decision(marked, [*every, *chosen], [], terms)
    return Decision(marked, every, chosen, terms)


def _against(cell: CellResult, kind: str, evidence: str, advice: str, **more: Any) -> Objection:
    return Objection(**cell.summary.labels, kind=kind, evidence=evidence, advice=advice, **more)


def _of_answers(cell: CellResult) -> Iterator[Objection]:
    row = cell.summary
    if row.status == "failed" or (row.status == "inaccurate" and not cell.is_mended):
        evidence = "; ".join(filter(None, [row.reason, row.cause]))
        advice = f"see {row.log}" if row.log else cell.next_command and f"try {cell.next_command}"
        yield _against(cell, row.status, evidence, advice)
    if cell.lacking:
        advice = "give both sides this cell, or leave its device out of the branch's `devices`"
        yield _against(cell, "no counterpart", wording.lacking(cell), advice)
    if cell.unchecked:
        yield _against(cell, NOT_COMPARED, wording.unchecked(cell), TO_COMPARE_WEIGHTS)


def _of_task_quality(cell: CellResult) -> Iterator[Objection]:
    """A cell that is worse than its own source is inaccurate, which blocks by itself."""
    lacking = [row for row in reversed(cell.evaluation) if not row.holds]
    for row in (row for row in lacking if row.verdict == "worse" and row.baseline):
        advice = "predictions.csv lists them; if that is meant, raise `evaluate.threshold`"
        yield _against(cell, f"worse {row.metric}", row.finding, advice, metrics=[row.metric])
    if lacking and not any(row.verdict == "worse" for row in lacking):
        row = max(lacking, key=lambda row: -row.ci_low)
        evidence = f"{row.records} records are too few to rule out a drop of {row.margin:g}"
        metrics = [each.metric for each in lacking if each.baseline]
        advice = "give `evaluate.data` more records, or set `evaluate.margin`"
        yield _against(cell, NOT_SHOWN, f"{evidence}: {row.finding}", advice, metrics=metrics)


def _missed_its_baseline(cell: CellResult, baseline: str, timed: set[Place]) -> bool:
    row = cell.summary
    is_own = row.branch != baseline and bool(row.p50_ms)
    return is_own and (row.model, row.shape, baseline, row.device) in timed


def _rulings(
    cell: CellResult, result: RunResult, waivers: list[Waiver], terms: Terms
) -> dict[str, _Ruling]:
    if not cell.comparison:
        return {}
    gated = {row.metric: row for row in cell.metrics if row.gates and row.unit != SCORE}
    latency = gated.pop(LATENCY, None) or latency_of(cell.comparison)
    found: dict[str, _Ruling] = {}
    for row in (latency, *gated.values()):
        harm = harm_of(row, result)
        concern = _concern(row, harm, terms.strict)
        # A heat stops once it is `slower`, which may leave the mean undecided.
        is_left_open = row.metric == MEAN and found[LATENCY].concern == WORSE
        has_slack = is_left_open and not terms.strict
        own = waivers if concern else []
        waived, text = excuse(row, harm, concern == WORSE, has_slack, own, terms.today)
        found[row.metric] = _Ruling(row, harm, concern, waived, text)
    return found


def _concern(row: MetricRow, harm: Harm, strict: bool) -> str:
    # Only a default gate has room between the threshold that `worse` has passed and its limit.
    if row.verdict == "worse" and not (row.by_default and harm.estimate <= harm.limit):
        return WORSE
    if math.isnan(row.ratio) or not harm.bound < harm.margin:
        return NOT_SHOWN
    is_in_doubt = row.verdict == "inconclusive" if row.metric == LATENCY else bool(row.doubt)
    return DOUBTED if strict and is_in_doubt and not row.by_default else ""


def _of_metrics(
    cell: CellResult, compared: ComparisonRow, rulings: dict[str, _Ruling]
) -> list[Objection]:
    def unwaived(concern: str) -> list[_Ruling]:
        return [each for each in rulings.values() if each.concern == concern and not each.waived]

    # A heat stops once something blocks, so what it then left open would only distract.
    if worse := unwaived(WORSE):
        return list(_of_worse(cell, compared, worse))
    found = []
    if open_ones := unwaived(NOT_SHOWN):
        evidence = "it " + ", and ".join(map(_past_margin, open_ones))
        is_broken = all(FAILED_START in each.row.doubt for each in open_ones)
        advice = TO_MEND_START if is_broken else _to_show(compared)
        found.append(_on(cell, open_ones, NOT_SHOWN, evidence, advice))
    if doubted := unwaived(DOUBTED):
        evidence = "it " + ", and ".join(map(_in_doubt, doubted))
        found.append(_on(cell, doubted, DOUBTED, evidence, compared.note or "raise `budget_s`"))
    return found


def _to_show(compared: ComparisonRow) -> str:
    """The comparison's own advice knows whether more time would help."""
    if TIME_IS_NO_HELP in compared.note:
        return f"{TIME_IS_NO_HELP}, so use a quieter machine, or set `timing.margin`"
    step = compared.note.partition("; ")[2]
    return step if compared.budget_needed_s and step else TO_SHOW_IT


def _of_worse(
    cell: CellResult, compared: ComparisonRow, worse: list[_Ruling]
) -> Iterator[Objection]:
    # `slower` stands for the other latencies too, unless they are worse still.
    slower = [r for r in worse if r.row.metric in LATENCIES and r.row.ci_low <= compared.ci_high]
    if worse[0].row.metric != LATENCY:
        slower = []
    for ruling in (each for each in worse if each not in slower):
        row = ruling.row
        advice = f"if that is meant, add a waiver for `{row.metric}`"
        if row.metric == MEAN:
            yield _on(cell, [ruling], "worse mean", wording.mean_against(row, compared), advice)
        else:
            yield _on(cell, [ruling], f"worse {row.metric}", wording.change(row), advice)
    if slower:
        ratio = f"its time over the baseline's is {wording.ratio_with_interval(compared)}"
        operator = compared.top_operator
        details = [ratio, operator if operator[:1] in "(" else f"due to {operator}", compared.note]
        advice = "mend it, or add a waiver if the cost is meant"
        yield _on(cell, slower, "slower", ", ".join(filter(None, details)), advice)


def _on(
    cell: CellResult, rulings: list[_Ruling], kind: str, evidence: str, advice: str
) -> Objection:
    if failed := wording.by_metric((each.row.metric, each.waiver) for each in rulings):
        evidence += f"; {failed}"
        advice = advice.replace("add a waiver", "change the waiver")
    return _against(cell, kind, evidence, advice, metrics=[each.row.metric for each in rulings])


def _past_margin(ruling: _Ruling) -> str:
    row, harm = ruling.row, ruling.harm
    if math.isnan(row.ratio):
        return f"{row.doubt or 'was not measured'} ({row.metric})"
    high = math.inf if math.isnan(harm.bound) else 1 + harm.bound
    hidden = could_hide(high, "slowdown" if row.metric in LATENCIES else "worsening")
    return f"{hidden} ({row.metric}), against a margin of {wording.percent(harm.margin)}"


def _in_doubt(ruling: _Ruling) -> str:
    row = ruling.row
    doubt = could_hide(1 + ruling.harm.bound) if row.metric == LATENCY else row.doubt
    return f"{doubt} ({row.metric})"


def _marked(cell: CellResult, rulings: dict[str, _Ruling], found: list[Objection]) -> CellResult:
    blocking, rows = {name for objection in found for name in objection.metrics}, []
    for row in cell.metrics:
        ruling = rulings.get(row.metric)
        waived, waiver = (ruling.waived, ruling.waiver) if ruling else (False, "")
        marks = {"blocks": row.metric in blocking, "waived": waived, "waiver": waiver}
        rows.append(row if marks.items() <= vars(row).items() else row.model_copy(update=marks))
    compared = cell.comparison
    # An undecided cell that blocks is given one piece of advice, which is its objection's.
    for objection in (each for each in found if each.kind == NOT_SHOWN):
        if compared and compared.note and rulings.keys() & objection.metrics:
            note = f"{compared.note.partition('; ')[0]}; {objection.advice}"
            compared = compared.model_copy(update={"note": note})
    return cell.model_copy(update={"metrics": rows, "comparison": compared})
