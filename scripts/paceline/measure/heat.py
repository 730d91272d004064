"""The heat stage: fresh pairs of processes, until the verdict is clear or the budget is spent."""

import functools
import shutil
import uuid
from datetime import UTC, datetime
from pathlib import Path

from paceline.measure.cold_starts import Starts, compare_starts, start_each, start_once
from paceline.measure.late_answers import LateCheck
from paceline.measure.lending import lend, noise_of
from paceline.measure.machine import CpuUse, describe_machine
from paceline.measure.pairs import ProcessPairs
from paceline.measure.sides import Side, fit_together, sides_of
from paceline.measure.soak import Soaked, time_and_soak
from paceline.measure.stopping import Sampled
from paceline.measure.turns import PairRunner
from paceline.plan.jobs import Heat
from paceline.plugins import Metric
from paceline.plugins.loading import built_in
from paceline.plugins.metric import ALWAYS_GATED
from paceline.prepare.hardware import hardware_of
from paceline.store.artifacts import SAMPLES, SCENARIO_LOGS, Artifact
from paceline.store.records import HeatFacts, Samples

# A side's first warm-up may take this share of the budget, or this long if that is more.
WARMUP_SHARE = 0.08
LEAST_WARMUP_LIMIT_S = 0.2
# A scenario's turn may take this share of the budget, or this long if that is more.
TURN_SHARE, LEAST_TURN_LIMIT_S = 1 / 12, 0.25


def heat(
    artifact: Artifact[Heat], folder: Path, earlier: tuple[HeatFacts, Path] | None = None
) -> HeatFacts:
    """Run a heat. `earlier` holds the facts and folder of a stored heat to add pairs to."""
    spec, device, sides = artifact.spec, artifact.job.device, sides_of(artifact)
    assert device
    gates = [artifact.job.plugins.metrics[name] for name in spec.gates if name not in ALWAYS_GATED]
    runner = runner_for(artifact, sides, gates, folder)
    late = runner.check_answers = LateCheck(artifact, folder)
    noise = noise_of(hardware := hardware_of(device), sides)
    every = [*gates, *map(artifact.job.plugins.metrics.__getitem__, spec.default_gates)]
    of_pairs = [metric for metric in every if not (metric.from_cold_starts or metric.from_soak)]
    pairs = ProcessPairs(runner, spec, of_pairs, lender=noise.lend)
    before, old_soak, samples = None, None, Samples(pairs=[])
    if earlier and earlier[0].pairs:
        before = earlier[0]
        samples = Samples.model_validate_json((earlier[1] / SAMPLES).read_bytes())
        print(f"adding to {len(samples.pairs)} stored pairs")
        pairs.done, pairs.borrowed = Sampled(samples.pairs, before.seconds), samples.borrowed
        runner.why_whole = before.why_whole or runner.why_whole
        late.found = dict(before.late_answers)
        if before.is_soak_settled and before.soak_limit_s >= spec.soak_s:
            old_soak = Soaked(samples.soak, before.soak_seconds, True, before.stall_search_s)
        if (earlier[1] / SCENARIO_LOGS).exists():
            shutil.copytree(earlier[1] / SCENARIO_LOGS, folder / SCENARIO_LOGS)
    started, machine, use = datetime.now(UTC), describe_machine(), CpuUse()
    runner.checks_first_pair = not (spec.soak_s and len(sides) == 2)
    of_soak = [metric for metric in _with_built_in(gates) if metric.from_soak]
    soaked, timed = time_and_soak(pairs, of_soak, old_soak), pairs.done
    print(f"{len(timed.pairs)} pairs in {timed.seconds:.1f} s, decided: {timed.is_settled}")
    print(f"{len(soaked.pairs)} long pairs in {soaked.seconds:.1f} s")
    if not before:
        lend(pairs, noise)
    old_starts = (
        (samples.cold_starts, before.cold_starts) if before and before.cold_starts else None
    )
    starts, start_facts = _cold_starts(runner, spec, gates, old_starts)
    print(f"{len(starts)} cold starts a side in {start_facts.seconds:.1f} s")
    made = Samples(
        pairs=timed.pairs, cold_starts=starts, soak=soaked.pairs, borrowed=pairs.borrowed
    )
    (folder / SAMPLES).write_text(made.model_dump_json())
    soak_limit_s = max(spec.soak_s, before.soak_limit_s if before else 0.0)
    if before and made == samples:
        return before.model_copy(update={"budget_s": spec.budget_s, "soak_limit_s": soak_limit_s})
    machine = machine.model_copy(update=use.shares() | {"hardware": hardware})
    for index, reason in (start_facts.failures | runner.failures).items():
        print(f"side {index} failed: {reason}")
    return HeatFacts(
        id=uuid.uuid4().hex,
        started=started.isoformat(timespec="seconds"),
        seconds=timed.seconds,
        schedule="turns" if runner.together else "processes",
        machine=machine,
        card_ids=(before.card_ids if before else {}) | runner.card_ids,
        sides=runner.indices,
        failures=runner.failures,
        warnings=list(dict.fromkeys([*(before.warnings if before else []), *_warnings(runner)])),
        why_whole=runner.why_whole,
        budget_s=spec.budget_s,
        is_settled=timed.is_settled,
        pairs=len(timed.pairs),
        comparisons=spec.comparisons,
        earlier_ids=[*before.earlier_ids, before.id] if before else [],
        cold_starts=start_facts,
        soak_limit_s=soak_limit_s,
        soak_seconds=soaked.seconds,
        is_soak_settled=soaked.is_settled,
        stall_search_s=soaked.stall_search_s,
        late_answers=late.found,
    )


def runner_for(
    artifact: Artifact[Heat], sides: list[Side], gates: list[Metric], folder: Path
) -> PairRunner:
    spec, device = artifact.spec, artifact.job.device
    assert device
    why_whole = ""
    if device.hardware != "cpu":
        why_whole = "a card works on while its process is stopped"
    elif not device.plugin.applies_settings:
        why_whole = "the server's threads are not known"
    elif any(side.times and not (side.stack.serves or side.trains) for side in sides):
        why_whole = "the scenario's own times would hold the stops"
    elif spec.is_ranking:
        why_whole = "it ranks devices"
    elif not spec.slices:
        why_whole = "`timing.slices` is off"
    elif whole := [metric.name for metric in gates if metric.needs_whole_calls]:
        why_whole = f"the gate on `{whole[0]}` needs whole calls"
    return PairRunner(
        sides,
        fit_together(sides),
        max(WARMUP_SHARE * spec.budget_s, LEAST_WARMUP_LIMIT_S),
        why_whole=why_whole,
        logs=folder.absolute() / SCENARIO_LOGS,
        longest_turn_s=max(TURN_SHARE * spec.budget_s, LEAST_TURN_LIMIT_S),
    )


def _with_built_in(gates: list[Metric]) -> list[Metric]:
    return list({m.name: m for m in [*built_in(("metrics",)).metrics.values(), *gates]}.values())


def _cold_starts(
    runner: PairRunner, spec: Heat, gates: list[Metric], stored: Starts | None
) -> Starts:
    if spec.is_ranking or len(runner.sides) < 2:
        return stored or start_once(
            [s for s in runner.sides if s.index not in spec.timed_elsewhere]
        )
    times = runner.sides[0].times
    metrics = [m for m in _with_built_in(gates) if m.from_cold_starts and m.applies_to(times)]
    next_pair = functools.partial(start_each, runner.sides, runner.rng)
    starts, facts = compare_starts(next_pair, spec, metrics, stored)
    if facts.failures:
        others = [side for side in runner.sides if side.index not in facts.failures]
        facts.failures |= start_once(others)[1].failures
        facts.is_fatal = 0 not in facts.failures or any(
            metric.name in (*spec.gates, *spec.default_gates) for metric in metrics
        )
    return starts, facts


def _warnings(runner: PairRunner) -> list[str]:
    warnings = list(runner.warnings)
    if not runner.together:
        warnings.append(
            "they do not fit in memory together, or the card takes one process at a time, so "
            "whole processes alternated and the interval is wider: free some memory, or raise "
            "`budget_s`"
        )
    if runner.unsettled:
        warnings.append(
            "it was still speeding up when the warm-up ran out: raise `budget_s`, and --remeasure"
        )
    return warnings
