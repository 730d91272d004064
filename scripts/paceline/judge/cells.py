"""One cell's row of the summary, from its jobs' records."""

import numpy as np

from paceline.diagnose.blame import provider_shares
from paceline.judge.correctness import judge, judge_late_answers, tolerance_of
from paceline.judge.learning import judge_learning
from paceline.judge.records import CellRecords, latencies_ms, percentile
from paceline.judge.result import NOT_CAPTURED, SummaryRow
from paceline.measure.stack import scenario_of
from paceline.plan.cells import Cell
from paceline.plugins.precisions import TOLERANCES
from paceline.plugins.records import MODEL, SOFTWARE_DRIVER
from paceline.plugins.scenario import TPOT, TTFT
from paceline.store.artifacts import SAMPLES, SCENARIO_LOGS, trace_file
from paceline.store.records import CompileFacts, Facts, HeatFacts, Profile, SidesFacts

# Shape arithmetic stays on the CPU in healthy graphs too, and takes less than this.
FLAGGED_FALLBACK_SHARE = 0.1
SCENARIO_COLUMNS = ("ttft_ms", "tpot_ms", "tokens_per_s")
TRUTHS = ("reference", "baseline")
COARSENESS = tuple(TOLERANCES)


def skipped_row(cell: Cell) -> SummaryRow:
    return SummaryRow(
        **cell.labels,
        status="skipped",
        reason=cell.skipped,
        sizes=cell.shape,
        scenario=cell.scenario,
    )


def verified_row(records: CellRecords) -> SummaryRow:
    """Build a cell's row from all that is known before any timing."""
    cell = records.cell
    row = SummaryRow(
        **cell.labels,
        status="ok",
        sizes=cell.shape,
        phase=cell.phase,
        scenario=cell.scenario,
        runtime=cell.device.runtime,
    )
    if records.exported.ok:
        _add_export(row, records)
    if records.compiled.ok:
        compiled = records.compiled.facts(CompileFacts)
        row.compile_s, row.fusions = compiled.seconds, compiled.fusions
        row.fused_attention = compiled.fused_attention
        row.compiled_path = str(records.compiled.folder / compiled.file)
    if records.verified.ok:
        _add_verified(row, records)
    row.warnings += cell.unused
    roles = (role for role in records.verified.job.needs if role.startswith(TRUTHS))
    truths = list(map(records.verified.need, roles))
    for artifact in (records.exported, *truths, records.compiled, records.verified):
        if artifact.ok:
            row.warnings += artifact.facts(Facts).warnings
    row.warnings = list(dict.fromkeys(row.warnings))
    return row


def summary_row(records: CellRecords) -> SummaryRow:
    cell, row = records.cell, verified_row(records)
    if records.heat.ok:
        row.warnings += records.heat.facts(Facts).warnings
    if not (failure := records.failure):
        judge_late_answers(row, records)
        _add_timing(row, records)
        _add_profile(row, records)
    elif failure.absent and cell.device.optional:
        row.status, row.reason, row.warnings = "skipped", failure.reason, []
    else:
        row.status, row.reason = "failed", f"{failure.stage}: {failure.reason}"
        row.log = failure.log
    return row


def _add_export(row: SummaryRow, records: CellRecords) -> None:
    exported, device = records.export, records.cell.device
    row.opset, row.task = exported.opset, exported.recipe.get("task", "")
    if exported.file == MODEL:
        row.onnx_path = str(records.exported.folder / MODEL)
    row.precision = max(device.precision, exported.precision, key=COARSENESS.index)
    row.tolerance, row.left_out = tolerance_of(records, exported.precision), exported.left_out
    if device.takes_callables or device.plugin.serves:
        # Nothing tells what a callable computes in, and a server says it once it has loaded.
        row.precision = ""
        return
    if row.left_out and not records.cell.model.task:
        row.warnings.append(
            f"{row.task} leaves out part of the checkpoint, which is neither timed nor checked: "
            f"{', '.join(row.left_out)}; set `task` to choose"
        )
    if row.precision != device.precision:
        row.warnings.append(f"the graph has {row.precision} built in, and runs as it was saved")


def _add_verified(row: SummaryRow, records: CellRecords) -> None:
    verified = records.checked
    row.runtime_version, row.provider = verified.runtime_version, verified.provider
    row.threads = verified.threads or None
    if records.cell.device.plugin.serves:
        row.precision = verified.precision
    if tokens := verified.distributions:
        row.token_agreement = tokens.same_top / tokens.positions
    if card := verified.card:
        row.card, row.card_id, row.driver = card["name"], card["id"], card["driver"]
        if card["driver"].endswith(SOFTWARE_DRIVER):
            row.warnings.append(f"{row.card} is {SOFTWARE_DRIVER}, so these are no card's times")
    if verified.device_memory_bytes:
        row.device_memory_mb = verified.device_memory_bytes / 2**20
    (judge_learning if records.cell.training else judge)(row, records)


def _add_timing(row: SummaryRow, records: CellRecords) -> None:
    side, samples, heat = records.side, records.samples, records.heat.facts(HeatFacts)
    times = latencies_ms(samples, side)
    row.p50_ms = float(np.median(times))
    row.p90_ms, row.p99_ms = percentile(times, 90), percentile(times, 99)
    row.mean_ms, row.samples = float(times.mean()), len(times)
    busy_ms = sum(sum(pair[side].spans) for pair in samples.pairs) / 1e6 or times.sum()
    row.throughput = float(records.items * 1000 * len(times) / busy_ms)
    scenario = scenario_of(records.verified)
    try:
        for column, value in scenario.figures(row.p50_ms, row.throughput, row.sizes).items():
            if column not in SCENARIO_COLUMNS:
                raise KeyError(f"`figures` can fill only {', '.join(SCENARIO_COLUMNS)}")
            setattr(row, column, float(value))
    except Exception as error:
        row.warnings.append(f"the scenario plug-in `{scenario.name}` failed: {error!r}")
    for name in {TTFT, TPOT}.intersection(scenario.times):
        noted = [ms for pair in samples.pairs for ms in pair[side].times_ms(name)]
        setattr(row, f"{name}_ms", float(np.median(noted)))
    if records.checked.tokens:
        row.tokens_per_s = row.throughput * records.checked.tokens / records.items
    _add_cold_start(row, records)
    if (records.heat.folder / SCENARIO_LOGS).exists():
        row.scenario_logs_path = str(records.heat.folder / SCENARIO_LOGS)
    # On a cluster, the heat may have run on another card of the same kind than verification did.
    row.card_id = heat.card_ids.get(side, row.card_id)
    row.samples_path = str(records.heat.folder / SAMPLES)


def _add_cold_start(row: SummaryRow, records: CellRecords) -> None:
    side, samples, facts = records.side, records.samples, records.heat.facts(HeatFacts).cold_starts
    starts = [pair[side] for pair in samples.cold_starts if side in pair]
    workers = starts or [pair[side] for pair in samples.pairs]
    row.peak_memory_mb = float(np.median([each.peak_memory_bytes for each in workers])) / 2**20
    if starts and not (records.cell.device.takes_callables or records.cell.training):
        row.size_mb = starts[0].artifact_bytes / 2**20
    if facts and facts.is_fatal and side in facts.failures:
        row.status, row.log = "failed", str(records.heat.log)
        row.reason = f"cold start: the file that a user would ship fails: {facts.failures[side]}"
    elif facts and facts.failures:
        row.warnings.append(
            "a cold start failed, so `peak_memory_mb` is that of the timed workers: "
            + facts.failures.get(side, "see the other side")
        )


def _add_profile(row: SummaryRow, records: CellRecords) -> None:
    profiled, side, runtime = records.profiled, records.profile_side, records.cell.device.plugin
    if not records.cell.device.has_profiler:
        row.profile_note = f"{NOT_CAPTURED}: {runtime.name} gives no profile of its operators"
        return
    if profile := records.own_profile:
        row.trace_path = str(profiled.folder / trace_file(side))
        add_placement(row, profile, runtime.counts_device_time)
        return
    failure = profiled.outcome.failure
    reason = failure.reason if failure else profiled.facts(SidesFacts).failures.get(side)
    row.warnings.append(f"no profile: {reason or 'did not finish'} ({profiled.log})")


def add_placement(row: SummaryRow, profile: Profile, counts_device_time: bool = False) -> None:
    """Record where the time went: on which provider, and on the host or the card."""
    row.provider_shares = provider_shares(profile, row.provider)
    elsewhere = {name: s for name, s in row.provider_shares.items() if name != row.provider}
    if sum(elsewhere.values()) > FLAGGED_FALLBACK_SHARE:
        shares = ", ".join(f"{share:.0%} on {name}" for name, share in elsewhere.items())
        row.warnings.append(f"{row.provider} ran only part of the graph: its time was {shares}")
    row.device_busy_ms, row.device_idle_ms, row.copy_ms = (
        None if us is None else us / 1000
        for us in (profile.device_busy_us, profile.device_idle_us, profile.copy_us)
    )
    if row.card and row.device_busy_ms is None and not counts_device_time:
        row.profile_note = f"{NOT_CAPTURED}: this build's profiler gives no times of the card"
        row.warnings.append("device time was not captured, so no operator is timed or blamed")
