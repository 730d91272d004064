"""A cell's task quality, against that of its source model and of the baseline's cell."""

import functools
import math
import runpy
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from paceline.analysis.task_quality import Score, better_order, built_in_score, paired
from paceline.config.evaluation import OF_CLASSES, OF_SCORES, Evaluate
from paceline.judge.predictions import Answers, Labels
from paceline.judge.records import CellRecords
from paceline.judge.result import (
    SCORE,
    CellResult,
    EvaluationRow,
    MetricRow,
    PredictionRow,
    SummaryRow,
)
from paceline.plan.jobs import Run
from paceline.plugins.precisions import QUANTISED
from paceline.store.artifacts import IN_BATCHES, RECORDS, VECTORS, Artifact
from paceline.store.records import LabelledRecords, RecordFacts
from paceline.support.errors import PacelineError
from paceline.support.factories import in_their_frames

MOST_LISTED = 200
# A score has changed if it moved by this share of the scores' spread.
MOVED = 0.1
# A batch may move the answers this many times as far as the precision does.
TIMES_THE_PRECISION = 3
# A quantised graph that is its own source shows nothing of its rounding. Mixed rows move by more.
LEAST_IF_QUANTISED = 0.5


def judge_task(result: CellResult, records: CellRecords) -> None:
    """Fill in the cell's scores. It is inaccurate if they are worse than its source's."""
    row, evaluate = result.summary, records.cell.model.evaluate
    if not (evaluate and records.evaluations and row.status in ("ok", "inaccurate")):
        return
    own, source = (_answers(artifact) for artifact in records.evaluations)
    row.warnings += own.facts.warnings
    # The source has no branch's name.
    others = {"": source}
    baseline = records.baseline
    if baseline and baseline.evaluations and all(each.ok for each in baseline.evaluations):
        others[baseline.cell.branch.name] = _answers(baseline.evaluations[0])
    elif baseline and not baseline.evaluations:
        row.status, row.reason = "failed", "evaluate: the baseline's cell was not scored"
        return
    if not np.isfinite(own.vectors).all():
        _blame(row, f"its answers to {evaluate.data} hold NaN or infinity")
        return
    stored = (records.evaluations[0].need("records").folder / RECORDS).read_bytes()
    first = list(others.values())[-1]
    labels = Labels(LabelledRecords.model_validate_json(stored), evaluate, first.names)
    scoring = _Scoring(row, evaluate, labels, records.project.plan.config.timing.confidence)
    try:
        for against, other in others.items():
            result.evaluation += scoring.rows(own, other, against)
        result.predictions = list(scoring.changes(own, first))[:MOST_LISTED]
        _blame(row, scoring.other_order(own))
    except PacelineError as error:
        row.status, row.reason, result.evaluation = "failed", f"evaluate: {error}", []
        return
    result.is_unshown = any(not (e.holds or e.verdict == "worse") for e in result.evaluation)
    _blame(row, _by_the_batch(records.evaluations[0], own, source, row))
    for worse in [e for e in result.evaluation if not e.baseline and e.verdict == "worse"][:1]:
        _blame(row, worse.finding)


def metric_rows(result: CellResult) -> Iterator[MetricRow]:
    """Give its comparisons with the baseline as ratios, as every other metric has them."""
    for row in (row for row in result.evaluation if row.baseline):
        base = row.other_value if row.other_value > 0 else math.nan
        yield MetricRow(
            **row.model_dump(include={*result.summary.labels, "baseline", "metric", "verdict"}),
            scenario=result.summary.scenario,
            unit=SCORE,
            baseline_value=row.other_value,
            branch_value=row.value,
            ratio=row.value / base,
            ci_low=1 + row.ci_low / base,
            ci_high=1 + row.ci_high / base,
            gates=True,
            doubt="" if row.holds or row.verdict == "worse" else "has too few records to decide",
        )


def _answers(artifact: Artifact[object]) -> Answers:
    records = artifact.need("records") if "records" in artifact.job.needs else artifact
    return Answers(np.load(artifact.folder / VECTORS), records.facts(RecordFacts))


def _blame(row: SummaryRow, reason: str) -> None:
    if reason:
        row.status, row.reason = "inaccurate", "; ".join(filter(None, [row.reason, reason]))


def _by_the_batch(evaluated: Artifact[Run], own: Answers, source: Answers, row: SummaryRow) -> str:
    """Records are scored alone, so a runtime that mixes the rows of a batch up would pass."""
    if not len(together := np.load(evaluated.folder / IN_BATCHES)):
        return ""
    alone, right = own.vectors[: len(together)], source.vectors[: len(together)]
    size = float(np.linalg.norm(right)) or 1.0
    moved, rounded = (np.linalg.norm(alone - other) / size for other in (together, right))
    least = LEAST_IF_QUANTISED if row.precision in QUANTISED else 0.0
    if moved <= max(TIMES_THE_PRECISION * max(rounded, row.tolerance or 0.0), least):
        return ""
    return f"in a batch, its answers to the records move by {moved:.2g} of their size"


@dataclass
class _Scoring:
    row: SummaryRow
    evaluate: Evaluate
    labels: Labels
    confidence: float

    def rows(self, own: Answers, other: Answers, against: str) -> Iterator[EvaluationRow]:
        threshold, margin = self.evaluate.threshold, self.evaluate.held_margin
        for metric in self.evaluate.metrics:
            score, labels, *found = self._scored(metric, own, other)
            pair = paired(score, labels, found[0], found[1], self.confidence)
            if not math.isfinite(pair.difference):
                raise PacelineError(f"`{metric}` is {pair.value} against {pair.other}")
            yield EvaluationRow(
                **self.row.labels,
                metric=metric,
                baseline=against,
                value=pair.value,
                other_value=pair.other,
                difference=pair.difference,
                ci_low=pair.low,
                ci_high=pair.high,
                verdict=pair.verdict(threshold),
                holds=pair.holds(threshold, margin),
                threshold=threshold,
                margin=margin,
                records=len(labels),
                changed=sum(1 for _ in self.changes(own, other)),
            )

    def changes(self, own: Answers, other: Answers) -> Iterator[PredictionRow]:
        """They have no text, since a result is kept in the history and shown in comments."""
        if self._is_by_class(own):
            names, numbers = self.labels.as_written, self.labels.names
            now, was = (names[each.classes(numbers)] for each in (own, other))
            changed = now != was
        else:
            now, was = own.scores(), other.scores()
            changed = np.abs(now - was) > MOVED * was.std()
            now, was = now.round(4), was.round(4)
        for index in np.flatnonzero(changed):
            yield PredictionRow(
                **self.row.labels,
                line=self.labels.records.lines[index],
                label=self.labels.records.labels[index],
                before=str(was[index]),
                after=str(now[index]),
            )

    def other_order(self, own: Answers) -> str:
        if not self._is_by_class(own):
            return ""
        found, right = own.classes(self.labels.names), self.labels.classes
        order, fit = better_order(right, found, len(self.labels.names))
        names = self.labels.as_written
        swaps = [f"{names[i]} for {names[j]}" for i, j in enumerate(order) if i != j]
        if not swaps:
            return ""
        return (
            f"its labels seem to be in another order than those of {self.evaluate.data}: it gives "
            f"{', '.join(swaps[:4])}, so {np.mean(found == right):.0%} are right where {fit:.0%} "
            "could be; mend the model's `id2label`, or set `evaluate.labels`"
        )

    def _is_by_class(self, own: Answers) -> bool:
        return own.has_classes and not set(self.evaluate.metrics) <= set(OF_SCORES)

    def _scored(
        self, metric: str, own: Answers, other: Answers
    ) -> tuple[Score, np.ndarray, np.ndarray, np.ndarray]:
        names, file = self.labels.names, self.evaluate.own_metrics.get(metric)
        score = _own_score(metric, file) if file else built_in_score(metric, len(names))
        if metric in OF_CLASSES or (file and own.has_classes):
            found = [own.classes(names), other.classes(names), self.labels.classes]
            found = [self.labels.as_written[each] for each in found] if file else found
            return score, found[2], found[0], found[1]
        return score, self.labels.scores, own.scores(), other.scores()


def _own_score(metric: str, file: Path) -> Score:
    name = metric.rpartition(":")[2]

    @functools.cache
    def defined() -> dict[str, Score]:
        sys.path.append(str(Path.cwd()))
        return runpy.run_path(str(file))

    def score(labels: np.ndarray, found: np.ndarray) -> float:
        try:
            if name not in defined():
                raise PacelineError(f"{file} has no `{name}`")
            return float(defined()[name](labels, found))
        except (Exception, SystemExit) as error:
            raise PacelineError(f"`{metric}` failed: {in_their_frames(error)}") from None

    return score
