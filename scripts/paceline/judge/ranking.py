"""The devices that share hardware, in order of their times in one heat."""

import functools
from collections.abc import Mapping

import numpy as np

from paceline.analysis.estimates import Interval
from paceline.analysis.evidence import Evidence
from paceline.analysis.rounds import between
from paceline.analysis.rule import Finding
from paceline.judge.comparisons import as_timed
from paceline.judge.records import latencies_ms, read_samples
from paceline.judge.result import CellResult, RankRow
from paceline.plan.cells import Cell, PlannedHeat
from paceline.plan.jobs import Heat
from paceline.store.artifacts import SAMPLES, Artifact
from paceline.store.records import HeatFacts


def rank(
    planned: PlannedHeat, results: Mapping[Cell, CellResult], heat: Artifact[Heat]
) -> list[RankRow]:
    summaries = [results[cell].summary for cell in planned.cells]
    if not heat.ok:
        for summary in (summary for summary in summaries if summary.p50_ms):
            summary.warnings.append(
                f"not ranked: timing the devices side by side failed ({heat.log})"
            )
        return []
    facts = heat.facts(HeatFacts)
    sides = [side for side in facts.sides if summaries[side].p50_ms]
    if not (sides and facts.pairs):
        return []
    samples = read_samples(heat.folder / SAMPLES)

    @functools.cache
    def against(baseline: int, side: int) -> Finding:
        if side == baseline:
            return Finding(Interval(1.0, 1.0, 1.0), Interval(1.0, 1.0, 1.0), "same")
        pairs = [between(pair, baseline, side) for pair in samples.pairs]
        return Evidence(pairs, as_timed(heat.spec, facts)).latency.finding

    order = sorted(sides, key=lambda side: against(sides[0], side).interval.ratio)
    shown = (side for side in order if not results[planned.cells[side]].is_unshown)
    best = next((side for side in shown if summaries[side].status == "ok"), None)
    rows = []
    for place, side in enumerate(order, 1):
        summary, found = summaries[side], against(order[0] if best is None else best, side)
        row = RankRow(
            **planned.cells[side].labels,
            hardware=summary.card or facts.machine.cpu,
            rank=place,
            recommended=side == best,
            status=summary.status,
            p50_ms=float(np.median(latencies_ms(samples, side))),
            ratio=found.interval.ratio,
            ci_low=found.interval.low,
            ci_high=found.interval.high,
            verdict="" if side == best else found.verdict,
            rel_error=summary.rel_error,
            compiled_path=summary.compiled_path,
            samples_path=str(heat.folder / SAMPLES),
            heat_id=facts.id,
            measured=facts.started,
            **summary.model_dump(
                include={"loss", "kl_divergence", "runtime", "precision", "size_mb"}
            ),
        )
        rows.append(row)
    return rows
