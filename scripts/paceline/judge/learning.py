"""Whether a module that is trained learns what it should, and if not, why."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from paceline.analysis.learning import Gap, Learned, gaps, renamed_key, renames, usual_rounding
from paceline.judge import learning_causes as causes
from paceline.judge.records import CellRecords
from paceline.judge.result import SummaryRow
from paceline.plugins import training
from paceline.plugins.records import EXPECTED, INPUTS
from paceline.plugins.training import BUFFER, CHANGE, GRADIENT, LATER_LOSSES, LOSS, START
from paceline.store.artifacts import LEARNED
from paceline.store.records import TrainingFacts
from paceline.support.arrays import load_arrays

# If eager mode's own gradients are further than this from fp64, no tolerance can come of them.
MOST_ROUNDING, MOST_ROUNDING_IN_FP32 = 0.5, 0.05
# Two losses with dropout on agree this closely only if the masks were the same.
SAME_MASKS = 1e-9
MEANT = "if the change is meant, set `may_differ: true`"
SUBJECTS = {
    START: "`{}`, before any step,",
    LOSS: "the loss",
    GRADIENT: "the gradient of `{}`",
    BUFFER: "the buffer `{}`, after a few steps,",
    LATER_LOSSES: "the loss of the later steps",
    CHANGE: "the change of `{}` in a few steps",
}


class Fault(NamedTuple):
    reason: str
    cause: str = ""
    parameter: str = ""


@dataclass
class Truth:
    """A reference, with the cell's names for its tensors."""

    folder: Path
    facts: TrainingFacts
    names: dict[str, str] = field(default_factory=dict)

    def read(self, file: str) -> Learned:
        stored = load_arrays(self.folder / file) if (self.folder / file).exists() else {}
        return {renamed_key(key, self.names): value for key, value in stored.items()}

    @cached_property
    def learned(self) -> Learned:
        return self.read(EXPECTED)

    def named_as(self, other: "Truth") -> "Truth":
        return Truth(self.folder, self.facts, renames(other.learned, self.learned))

    def gaps_of(
        self, found: Learned, tolerance: float, exactly: Learned | None = None
    ) -> list[Gap]:
        """What is compared with `exactly` was computed in fp64 too, and gets no allowance."""
        order = [self.names.get(name, name) for name in self.facts.order]
        if exactly is not None:
            return [gap for gap in gaps(found, exactly, {}, order, tolerance) if gap.kind != CHANGE]
        rounding = {renamed_key(key, self.names): n for key, n in self.facts.rounding.items()}
        return gaps(found, self.learned, rounding, order, tolerance)


def judge_learning(row: SummaryRow, records: CellRecords) -> None:
    verified, tolerance = records.verified, records.cell.given_tolerance or 0.0
    found, own = load_arrays(verified.folder / LEARNED), _truth(records, "reference")
    row.loss, row.reference_loss, theirs = _loss(found), _loss(own.learned), None
    row.rel_error, row.tolerance = _worst_gradient(own.gaps_of(found, tolerance))
    if "baseline" in verified.job.needs and not records.cell.model.may_differ:
        if failure := verified.need("baseline").outcome.failure:
            row.status, row.log = "failed", failure.log
            row.reason = f"reference: the baseline's module cannot be trained: {failure.reason}"
            return
        theirs = _truth(records, "baseline").named_as(own)
        row.baseline_error = _worst_gradient(theirs.gaps_of(found, tolerance))[0]
    if fault := next(faults_in(found, own, theirs, row.precision, tolerance), None):
        row.status, row.reason = "inaccurate", fault.reason
        row.cause, row.first_wrong_parameter = fault.cause, fault.parameter
        if fault.cause == causes.ARITHMETIC and own.facts.is_random and row.card:
            row.cause = causes.OTHER_DRAWS


def faults_in(
    found: Learned, own: Truth, theirs: Truth | None, precision: str, tolerance: float = 0.0
) -> Iterator[Fault]:
    """Yield the faults of what a cell learned. An earlier one may explain the later ones."""
    yield from _of_its_own(own, tolerance, precision)
    if theirs and any(_of_accumulation(theirs, tolerance)):
        # A branch that mends that must agree with the baseline on the whole batch alone.
        wholes = own.read(training.WHOLE), tolerance, theirs.read(training.WHOLE)
        yield from _past(theirs.gaps_of(*wholes), "the baseline's", MEANT)
    elif theirs:
        yield from _of_the_code(own, theirs, tolerance)
        yield from _past(theirs.gaps_of(found, tolerance), "the baseline's", causes.ARITHMETIC)
    yield from _past(own.gaps_of(found, tolerance), "its value in fp64", causes.ARITHMETIC)


def _truth(records: CellRecords, role: str) -> Truth:
    reference = records.verified.need(role)
    return Truth(reference.folder, reference.facts(TrainingFacts))


def _loss(learned: Learned) -> float:
    return float(np.sum(np.asarray(learned[LOSS])))


def _worst_gradient(every: list[Gap]) -> tuple[float, float]:
    """Give the error that is nearest to its limit, or furthest past it, and that limit."""
    compared = [gap for gap in every if gap.kind == GRADIENT and not gap.is_lacking]
    if not compared:
        return math.inf, 0.0
    worst = max(compared, key=lambda gap: (gap.is_wrong, gap.error / gap.limit))
    return worst.error, worst.limit


def _of_its_own(own: Truth, tolerance: float, precision: str) -> Iterator[Fault]:
    gradients = [v for k, v in own.learned.items() if k.startswith(GRADIENT) and v is not None]
    if not (math.isfinite(_loss(own.learned)) and all(np.isfinite(g).all() for g in gradients)):
        wrong = own.gaps_of(own.learned, tolerance)
        yield Fault("its loss or a gradient is not finite, even in fp64", "", _parameter(wrong))
    elif not any(values.any() for values in gradients):
        yield Fault("every gradient is 0, so it learns nothing from these inputs")
    yield from _of_accumulation(own, tolerance)
    usual = usual_rounding(own.learned, own.facts.rounding)
    if usual > max(tolerance, MOST_ROUNDING_IN_FP32 if precision == "fp32" else MOST_ROUNDING):
        yield Fault(
            f"even in eager mode, its usual gradient in {precision} is {usual:.2g} of its size "
            "from fp64's, so a wrong one would not show; if that is meant, set `tolerance`"
        )


def _of_accumulation(own: Truth, tolerance: float) -> Iterator[Fault]:
    split = own.gaps_of(own.read(training.ACCUMULATED), tolerance, own.read(training.WHOLE))
    for fault in _past(split, "that of the whole batch", causes.MEAN_OF_MEANS):
        yield fault._replace(reason=f"accumulated over micro-batches, {fault.reason}")


def _of_the_code(own: Truth, theirs: Truth, tolerance: float) -> Iterator[Fault]:
    """Both sides are in fp64 here, so a coarse precision hides nothing."""
    exact = theirs.gaps_of(own.learned, tolerance, theirs.learned)
    if first := next((gap for gap in exact if gap.is_wrong), None):
        cause = causes.of_gradient(first, own.facts, theirs.facts)
        if first.kind == START:
            cause = causes.OTHER_WEIGHTS
        elif first.kind == LOSS:
            batches = (load_arrays(each.folder / INPUTS) for each in (own, theirs))
            cause = causes.of_loss(own.learned, theirs.learned, *batches)
        yield from _past(exact, "the baseline's", "; ".join(filter(None, [cause, MEANT])))
    if own.facts.dropout != theirs.facts.dropout:
        now, was = (causes.dropout_in(each.facts) for each in (own, theirs))
        yield Fault(f"dropout meets {now}, and in the baseline {was}", MEANT)
    dropped, wanted = own.read(training.DROPPED), theirs.read(training.DROPPED)
    if dropped and wanted and math.isclose(_loss(dropped), _loss(wanted), rel_tol=SAME_MASKS):
        every = theirs.gaps_of(dropped, tolerance, wanted)
        for fault in _past(every, "the baseline's", causes.OTHER_MASKS):
            yield fault._replace(reason=f"with dropout on, {fault.reason}")


def _past(every: list[Gap], truth: str, cause: str) -> Iterator[Fault]:
    for gap in [gap for gap in every if gap.is_wrong][:1]:
        how = f"differs from {truth} by {gap.error:.2g} of its size, past {gap.limit:.2g}"
        if gap.is_lacking:
            how = f"is missing or has another size, here or in {truth}"
        yield Fault(f"{SUBJECTS[gap.kind].format(gap.name)} {how}", cause, _parameter(every))


def _parameter(every: list[Gap]) -> str:
    return next((gap.name for gap in every if gap.is_wrong and gap.kind == GRADIENT), "")
