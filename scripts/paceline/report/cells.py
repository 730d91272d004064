"""One cell's row of the summary, from its jobs' records."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from paceline.plan.config import TOLERANCES
from paceline.plan.planner import Cell
from paceline.records import (
    CompileFacts,
    ExportFacts,
    Facts,
    Failure,
    HeatFacts,
    MeetingFacts,
    Profile,
    Samples,
    VerifyFacts,
)
from paceline.report.result import SummaryRow
from paceline.store import MODEL, SAMPLES, Artifact, Store, profile_file, trace_file


@dataclass
class CellRecords:
    cell: Cell
    store: Store

    @cached_property
    def verified(self) -> Artifact[Any]:
        return self.store.artifact(self.cell.verify)

    @cached_property
    def compiled(self) -> Artifact[Any]:
        return self.verified.need("compile")

    @cached_property
    def exported(self) -> Artifact[Any]:
        return self.compiled.need("export")

    @cached_property
    def heats(self) -> list[Artifact[Any]]:
        return [self.store.artifact(meeting.time) for meeting in self.cell.meetings]

    @cached_property
    def heat(self) -> Artifact[Any] | None:
        """The first of its heats that ran, unless it failed in any."""
        ran = [heat for heat in self.heats if heat.ok]
        return ran[0] if ran and not self.failure else None

    @cached_property
    def failure(self) -> Failure | None:
        if self.verified.outcome.failure:
            return self.verified.outcome.failure
        ran = [heat for heat in self.heats if heat.ok]
        for heat in ran:
            facts = heat.facts(HeatFacts)
            if self.cell.seat not in facts.seats:
                return heat.failure(facts.failures.get(self.cell.seat, "did not finish"))
        return None if ran else self.heats[0].outcome.failure

    @cached_property
    def samples(self) -> Samples:
        assert self.heat
        return Samples.model_validate_json((self.heat.folder / SAMPLES).read_bytes())

    @cached_property
    def profiled(self) -> Artifact[Any]:
        return self.store.artifact(self.cell.meetings[0].profile)

    def profile(self, seat: int) -> Profile | None:
        if not self.profiled.ok or seat not in self.profiled.facts(MeetingFacts).seats:
            return None
        return Profile.model_validate_json((self.profiled.folder / profile_file(seat)).read_bytes())


def latencies_ms(samples: Samples, seat: int) -> np.ndarray:
    return np.concatenate([np.ravel(pair[seat].kept()) for pair in samples.pairs]) / 1e6


def summary_row(records: CellRecords) -> SummaryRow:
    row = SummaryRow(**records.cell.labels, status="ok")
    if records.exported.ok:
        _add_export(row, records)
    if records.compiled.ok:
        compiled = records.compiled.facts(CompileFacts)
        row.compile_s, row.fusions = compiled.seconds, compiled.fusions
        row.fused_attention = sum(n for name, n in row.fusions.items() if "Attention" in name)
        row.compiled_path = str(records.compiled.folder / compiled.file)
    if records.verified.ok:
        _add_accuracy(row, records.verified.facts(VerifyFacts))
    for artifact in (records.exported, records.compiled, records.verified, records.heat):
        if artifact and artifact.ok:
            row.warnings += artifact.facts(Facts).warnings
    if failure := records.failure:
        row.status, row.reason, row.log = (
            "failed",
            f"{failure.stage}: {failure.reason}",
            failure.log,
        )
    else:
        _add_timing(row, records)
        _add_trace(row, records)
    return row


def _add_export(row: SummaryRow, records: CellRecords) -> None:
    exported, device = records.exported.facts(ExportFacts), records.cell.device
    row.opset, row.onnx_path = exported.opset, str(records.exported.folder / MODEL)
    row.precision = max(device.precision, exported.precision, key=TOLERANCES.__getitem__)
    row.tolerance = device.tolerance or TOLERANCES[row.precision]
    if row.precision != device.precision:
        row.warnings.append(f"the graph has {row.precision} built in, and runs as it was saved")


def _add_accuracy(row: SummaryRow, verified: VerifyFacts) -> None:
    row.runtime_version, row.provider = verified.runtime_version, verified.provider
    row.threads, row.rel_error = verified.threads, verified.rel_error
    assert row.tolerance
    # Written so that NaN fails.
    if not verified.rel_error <= row.tolerance:
        row.status = "inaccurate"
        row.reason = verified.mismatch or (
            f"output `{verified.worst_output}` has rel_error {verified.rel_error:.2g}, "
            f"past the tolerance of {row.tolerance:g}"
        )


def _add_timing(row: SummaryRow, records: CellRecords) -> None:
    assert records.heat
    seat, samples = records.cell.seat, records.samples
    times = latencies_ms(samples, seat)
    row.p50_ms, row.p90_ms, row.p99_ms = np.quantile(times, [0.5, 0.9, 0.99]).tolist()
    row.mean_ms, row.samples = float(times.mean()), len(times)
    row.throughput = records.cell.shape.get("batch", 1) * 1000 / row.mean_ms
    row.peak_memory_mb = max(pair[seat].peak_memory_bytes for pair in samples.pairs) / 2**20
    row.samples_path = str(records.heat.folder / SAMPLES)


def _add_trace(row: SummaryRow, records: CellRecords) -> None:
    profiled, seat = records.profiled, records.cell.seat
    if profiled.outcome.failure:
        reason = profiled.outcome.failure.reason
    elif seat in (facts := profiled.facts(MeetingFacts)).seats:
        row.trace_path = str(profiled.folder / trace_file(seat))
        return
    else:
        reason = facts.failures.get(seat, "did not finish")
    row.warnings.append(f"no profile: {reason} ({profiled.log})")
