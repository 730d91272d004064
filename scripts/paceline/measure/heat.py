"""The time stage: fresh pairs of processes, until the verdict is clear or the budget is spent."""

import uuid
from datetime import UTC, datetime
from pathlib import Path

from paceline.measure.energy import joules_by_side
from paceline.measure.hardware import hardware_of
from paceline.measure.machine import CpuUse, describe_machine
from paceline.measure.sides import fit_together, sides_of
from paceline.measure.stopping import TimedPairs, run_heat
from paceline.measure.turns import PairRunner
from paceline.plan.jobs import Heat
from paceline.store.artifacts import SAMPLES, Artifact
from paceline.store.records import HeatFacts, Samples

# A side's first warm-up may take this share of the budget, or this long if that is more.
WARMUP_SHARE = 0.08
LEAST_WARMUP_LIMIT_S = 0.2


def time_sides(
    artifact: Artifact[Heat], folder: Path, earlier: tuple[HeatFacts, Path] | None = None
) -> HeatFacts:
    """Run a heat. `earlier` holds the facts and folder of a stored heat to add pairs to."""
    spec, device, sides = artifact.spec, artifact.job.device, sides_of(artifact)
    assert device
    warmup_limit_s = max(WARMUP_SHARE * spec.budget_s, LEAST_WARMUP_LIMIT_S)
    runner = PairRunner(sides, fit_together(sides), warmup_limit_s)
    if device.hardware != "cpu":
        runner.why_whole = "a card works on while its process is stopped"
    elif spec.is_ranking:
        runner.why_whole = "it ranks devices"
    else:
        runner.why_whole = "" if spec.slices else "`timing.slices` is off"
    before, stored = None, None
    if earlier and earlier[0].pairs:
        before = earlier[0]
        pairs = Samples.model_validate_json((earlier[1] / SAMPLES).read_bytes()).pairs
        stored = TimedPairs(pairs, before.seconds, before.ended, before.continued)
        print(f"adding to {len(pairs)} stored pairs")
        if before.why_whole:
            runner.why_whole = before.why_whole
    started, machine, use = datetime.now(UTC), describe_machine(), CpuUse()
    timed = run_heat(runner, spec, stored)
    if before and stored and timed.pairs == stored.pairs:
        (folder / SAMPLES).write_text(Samples(pairs=timed.pairs).model_dump_json())
        return before.model_copy(update={"budget_s": spec.budget_s})
    machine = machine.model_copy(update=use.shares() | {"hardware": hardware_of(device)})
    (folder / SAMPLES).write_text(Samples(pairs=timed.pairs).model_dump_json())
    print(f"{len(timed.pairs)} pairs in {timed.seconds:.1f} s, ended by: {timed.ended}")
    for index, reason in runner.failures.items():
        print(f"side {index} failed: {reason}")
    joules = before.joules if before else {}
    if timed.pairs and not before:
        joules = joules_by_side(runner.sides, device)
    return HeatFacts(
        id=uuid.uuid4().hex,
        started=started.isoformat(timespec="seconds"),
        seconds=timed.seconds,
        ended=timed.ended,
        schedule="turns" if runner.together else "processes",
        machine=machine,
        joules=joules,
        card_ids=runner.card_ids,
        seats=runner.indices,
        failures=runner.failures,
        warnings=list(dict.fromkeys([*(before.warnings if before else []), *_warnings(runner)])),
        why_whole=runner.why_whole,
        budget_s=spec.budget_s,
        is_settled=timed.is_settled,
        pairs=len(timed.pairs),
        continued=timed.continued,
        earlier_ids=[*before.earlier_ids, before.id] if before else [],
    )


def _warnings(runner: PairRunner) -> list[str]:
    warnings = []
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
