"""Gather every cell's records into the run's result."""

import math
from collections import defaultdict
from itertools import groupby
from pathlib import Path
from typing import Literal

from paceline import __version__
from paceline.diagnose.blame import Change, blame, operator_times
from paceline.judge.cells import skipped_row, summary_row, verified_row
from paceline.judge.comparisons import Compared, identical_row, judge_new_inputs, noise_warnings
from paceline.judge.counterparts import add_baselines_faults, add_uncompared
from paceline.judge.evaluation import judge_task, metric_rows
from paceline.judge.language import judge_loss
from paceline.judge.next_steps import next_command
from paceline.judge.overruling import apply_corrections
from paceline.judge.parallel import map_over
from paceline.judge.ranking import rank
from paceline.judge.recipes import (
    differences,
    drift_warnings,
    package_changes,
    provenance,
    setting_differences,
)
from paceline.judge.records import CellRecords, records_of
from paceline.judge.result import (
    NOT_CAPTURED,
    CellResult,
    ChangeRow,
    OperatorRow,
    Provenance,
    RankRow,
    RunResult,
    SummaryRow,
)
from paceline.judge.suite import suites_of
from paceline.judge.unchecked import unchecked_weights, unseen_outputs
from paceline.metrics.cold_start import ArtifactSize
from paceline.plan.cells import Cell, Plan
from paceline.plan.unused import unused_in
from paceline.store.artifacts import Project
from paceline.store.continued import timed
from paceline.store.records import Distributions, HeatFacts, Profile, Samples
from paceline.support.credentials import redacted

NODES_KEPT = 10


def collect(project: Project) -> RunResult:
    plan, config = project.plan, project.plan.config
    stored = records_of(project)
    apply_corrections(stored.values())
    models = [list(cells) for _, cells in groupby(plan.cells, lambda cell: cell.model.name)]
    parts = map_over(lambda cells: _of_model(cells, stored, project), models, len(plan.cells))
    results = dict(zip(plan.cells, (r for found, _ in parts for r in found), strict=True))
    ranking = [row for _, rows in parts for row in rows]
    add_uncompared(results, plan)
    add_baselines_faults(results)
    for cell, result in results.items():
        baseline = results[cell.baseline] if cell.baseline else None
        result.next_command = next_command(result, baseline)
    ran, metrics = plan.only or [m.name for m in config.models], config.loaded.metrics.values()
    run = RunResult(
        plan=plan.digest,
        paceline_version=__version__,
        config=redacted(config.model_dump(mode="json", exclude_unset=True, exclude_none=True)),
        baseline=config.branches[0].name,
        threshold=config.compared_timing.threshold,
        confidence=config.timing.confidence,
        warnings=[*drift_warnings(config), *unused_in(plan)],
        cells=list(results.values()),
        ranking=ranking,
        models_not_run=[model.name for model in config.models if model.name not in ran],
        rates=[metric.name for metric in metrics if not metric.higher_is_worse],
    )
    run.rates += sorted({row.metric for cell in run.cells for row in cell.evaluation})
    run.suite = suites_of(run)
    return run


def _of_model(
    cells: list[Cell], stored: dict[Cell, CellRecords], project: Project
) -> tuple[list[CellResult], list[RankRow]]:
    """A model's cells share heats with no other's, so their samples are read once and let go."""
    plan = project.plan
    results: dict[Cell, CellResult] = {}
    samples: dict[Path, Samples] = {}
    tokens: dict[Cell, Distributions] = {}
    for cell in cells:
        if cell.skipped:
            results[cell] = CellResult(summary=skipped_row(cell), provenance=Provenance())
            continue
        records = stored.pop(cell)
        records.read_before = samples
        result = results[cell] = CellResult(
            summary=summary_row(records), provenance=provenance(records)
        )
        result.is_absent = result.summary.status == "skipped"
        result.quality = judge_loss(result.summary, records)
        if records.verified.ok and records.checked.distributions:
            tokens[cell] = records.checked.distributions
        if records.verified.ok and result.summary.tolerance and not cell.training:
            result.unchecked = unchecked_weights(records, result.summary.tolerance)
            result.unchecked += unseen_outputs(records)
        if cell.baseline:
            recipe = results[cell.baseline].provenance.recipe
            result.differences = differences(recipe, result.provenance.recipe, absent="none")
            result.package_changes = package_changes(records)
        if not records.failure:
            judge_task(result, records)
            _add_measured(result, records, plan)
            result.metrics += metric_rows(result)
    _pool_token_agreement(tokens, results)
    own = (planned for planned in plan.rankings if planned.cells[0] in results)
    ranking = [
        row for planned in own for row in rank(planned, results, timed(project, planned.job))
    ]
    return list(results.values()), ranking


def verified_rows(project: Project, with_losses: bool = True) -> dict[Cell, SummaryRow]:
    """Judge each cell's answers alone, for a run that has timed nothing."""
    stored = records_of(project)
    apply_corrections(stored.values())
    rows = {cell: skipped_row(cell) for cell in project.plan.cells}
    for cell, records in stored.items():
        row = rows[cell] = verified_row(records)
        judge_loss(row, records)
        scores = [*records.losses, *records.evaluations]
        artifacts = (records.verified, *(scores if with_losses else []))
        if failure := next((a.outcome.failure for a in artifacts if not a.ok), None):
            row.status, row.reason = "failed", f"{failure.stage}: {failure.reason}"
            row.log = failure.log
        elif with_losses:
            judge_task(CellResult(summary=row, provenance=Provenance()), records)
    return rows


def _pool_token_agreement(
    tokens: dict[Cell, Distributions], results: dict[Cell, CellResult]
) -> None:
    """Pool agreement over prefill and decode, since prefill alone gives just one token per row."""
    phases = defaultdict(list)
    for cell in (cell for cell in tokens if cell.phase):
        phases[str(cell.shape), cell.branch.name, cell.device.name].append(cell)
    for cells in phases.values():
        agreed = sum(tokens[cell].same_top for cell in cells)
        for cell in cells:
            results[cell].summary.token_agreement = agreed / sum(tokens[c].positions for c in cells)


def _add_measured(result: CellResult, records: CellRecords, plan: Plan) -> None:
    cell, heat = records.cell, records.heat.facts(HeatFacts)
    # A launch's time says nothing of its kernel's.
    profile = None if result.summary.profile_note else records.own_profile
    result.summary.warnings += noise_warnings(records.samples, heat, cell.device.threads)
    if profile:
        times = operator_times(profile, result.summary.p50_ms or math.inf)
        result.operators = [OperatorRow(**cell.labels, **vars(time)) for time in times]
    if cell.baseline and len(heat.sides) == 2 and not cell.is_identical:
        labels = cell.labels | {"baseline": cell.baseline.branch.name, "scenario": cell.scenario}
        timing, spec = plan.config.timing_of(cell.model), records.planned.job.spec
        compared = Compared(labels, records.samples, heat, timing, spec, records.items)
        metrics = list(plan.config.loaded.metrics.values())
        if cell.device.takes_callables:
            metrics = [metric for metric in metrics if not isinstance(metric, ArtifactSize)]
        row = compared.add_to(result, metrics)
        if cell.device != cell.baseline.device:
            row.settings = setting_differences(cell.baseline, cell)
            result.differences = [*row.settings, *result.differences]
        if row.verdict in ("slower", "faster"):
            baseline = profile and records.profile(0)
            if profile and baseline and _are_alike(baseline, profile):
                _add_blame(result, cell, baseline, profile)
            elif baseline or result.summary.profile_note:
                row.top_operator = f"({NOT_CAPTURED})"
    judge_new_inputs(result, heat, records)
    if cell.baseline and cell.is_identical:
        result.comparison = identical_row(result.summary, cell.baseline.branch.name)


def _are_alike(baseline: Profile, branch: Profile) -> bool:
    """One build may profile a card's kernels, and the other only their launches."""
    return (baseline.device_busy_us is None) == (branch.device_busy_us is None)


def _add_blame(result: CellResult, cell: Cell, baseline: Profile, branch: Profile) -> None:
    assert result.comparison
    row = result.comparison
    found = blame(baseline, branch, row.ratio, row.ci_low if row.ratio > 1 else row.ci_high)
    result.comparison.top_operator = found.top
    kinds: list[tuple[Literal["operator", "node"], list[Change]]]
    kinds = [("operator", found.operators), ("node", found.nodes[:NODES_KEPT])]
    # The profiler slows a call, so the shares are laid on the heat's own time, not the profile's.
    whole_ms = (result.comparison.ratio - 1) * result.comparison.baseline_p50_ms
    result.changes = [
        ChangeRow(**cell.labels, kind=kind, **vars(change) | {"delta_ms": change.share * whole_ms})
        for kind, changes in kinds
        for change in changes
    ]
    by_size = sorted(found.operators, key=lambda change: -abs(change.delta_ms))
    differences_by_kind = {
        "appeared": [f"{c.name} × {c.branch_calls:g}" for c in by_size if c.appeared],
        "vanished": [f"{c.name} × {c.baseline_calls:g}" for c in by_size if c.vanished],
        "moved": found.moved,
    }
    result.graph_differences = {kind: names for kind, names in differences_by_kind.items() if names}
