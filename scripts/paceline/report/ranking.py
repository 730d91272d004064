"""The devices that share hardware, in order of their times in one heat."""

import functools
from collections.abc import Mapping

import numpy as np

from paceline.measure.statistics import Interval, between
from paceline.measure.stopping import look_at
from paceline.measure.verdicts import Evidence, Finding
from paceline.plan.cells import Cell, Meeting
from paceline.records import HeatFacts
from paceline.report.records import latencies_ms, read_samples
from paceline.report.result import CellResult, RankRow
from paceline.store import SAMPLES, Store


def rank(meeting: Meeting, results: Mapping[Cell, CellResult], store: Store) -> list[RankRow]:
    heat, spec = store.artifact(meeting.time), meeting.time.spec
    summaries = [results[cell].summary for cell in meeting.cells]
    if not heat.ok:
        for summary in (summary for summary in summaries if summary.p50_ms):
            summary.warnings.append(f"not ranked: its heat failed ({heat.log})")
        return []
    facts = heat.facts(HeatFacts)
    seats = [seat for seat in facts.seats if summaries[seat].p50_ms]
    if not (seats and facts.pairs):
        return []
    samples = read_samples(heat)
    look = look_at(spec, facts.ended == "budget", facts.continued)

    @functools.cache
    def against(baseline: int, seat: int) -> Finding:
        if seat == baseline:
            return Finding(Interval(1.0, 1.0, 1.0), Interval(1.0, 1.0, 1.0), "same")
        return Evidence([between(pair, baseline, seat) for pair in samples.pairs], look).latency

    order = sorted(seats, key=lambda seat: against(seats[0], seat).interval.ratio)
    best = next((seat for seat in order if summaries[seat].status == "ok"), None)
    rows = []
    for place, seat in enumerate(order, 1):
        summary, found = summaries[seat], against(order[0] if best is None else best, seat)
        row = RankRow(
            **meeting.cells[seat].labels,
            hardware=summary.card or facts.machine.cpu,
            rank=place,
            recommended=seat == best,
            status=summary.status,
            p50_ms=float(np.median(latencies_ms(samples, seat))),
            ratio=found.interval.ratio,
            ci_low=found.interval.low,
            ci_high=found.interval.high,
            verdict="" if seat == best else found.verdict,
            rel_error=summary.rel_error,
            compiled_path=summary.compiled_path,
            samples_path=str(heat.folder / SAMPLES),
            heat_id=facts.id,
            measured=facts.started,
        )
        rows.append(row)
    return rows
