"""The time stage: fresh pairs of processes, until the verdict is clear or the budget is spent."""

import uuid
from datetime import UTC, datetime
from pathlib import Path

from paceline.measure.contender import contenders_of, fit_together
from paceline.measure.energy import joules_by_seat
from paceline.measure.hardware import hardware_of
from paceline.measure.machine import CpuUse, describe_machine
from paceline.measure.stopping import (
    PAIR_SHARE,
    SAMPLING_PER_SETUP,
    SOLO_PROCESSES,
    USUAL_SAMPLING_S,
    Raced,
    full_pair_seconds,
    race,
)
from paceline.measure.turns import Track
from paceline.plan.jobs import Heat
from paceline.records import HeatFacts, Samples
from paceline.store import SAMPLES, Artifact

__all__ = [
    "PAIR_SHARE",
    "SAMPLING_PER_SETUP",
    "SOLO_PROCESSES",
    "USUAL_SAMPLING_S",
    "Raced",
    "full_pair_seconds",
    "race",
    "time_contenders",
]

# Each contender's first warm-up may take this share of the budget, or this long if that is more.
WARMUP_SHARE = 0.08
LEAST_WARMUP_LIMIT_S = 0.2


def time_contenders(
    artifact: Artifact[Heat], folder: Path, earlier: tuple[HeatFacts, Path] | None = None
) -> HeatFacts:
    """`earlier` is a stored heat to add pairs to: its facts and its folder."""
    spec, device, contenders = artifact.spec, artifact.job.device, contenders_of(artifact)
    assert device
    warmup_limit_s = max(WARMUP_SHARE * spec.budget_s, LEAST_WARMUP_LIMIT_S)
    track = Track(contenders, fit_together(contenders), warmup_limit_s)
    if device.hardware != "cpu":
        track.why_whole = "a card works on while its process is stopped"
    elif spec.is_ranking:
        track.why_whole = "it ranks devices"
    else:
        track.why_whole = "" if spec.slices else "`timing.slices` is off"
    before, stored = None, None
    if earlier and earlier[0].pairs:
        before = earlier[0]
        pairs = Samples.model_validate_json((earlier[1] / SAMPLES).read_bytes()).pairs
        stored = Raced(pairs, before.seconds, before.ended, before.continued)
        print(f"adding to {len(pairs)} stored pairs")
        if before.why_whole:
            track.why_whole = before.why_whole
    started, machine, use = datetime.now(UTC), describe_machine(), CpuUse()
    raced = race(track, spec, stored)
    if before and stored and raced.pairs == stored.pairs:
        (folder / SAMPLES).write_text(Samples(pairs=raced.pairs).model_dump_json())
        return before.model_copy(update={"budget_s": spec.budget_s})
    machine = machine.model_copy(update=use.shares() | {"hardware": hardware_of(device)})
    (folder / SAMPLES).write_text(Samples(pairs=raced.pairs).model_dump_json())
    print(f"{len(raced.pairs)} pairs in {raced.seconds:.1f} s, ended by: {raced.ended}")
    for seat, reason in track.failures.items():
        print(f"contender {seat} failed: {reason}")
    joules = before.joules if before else {}
    if raced.pairs and not before:
        joules = joules_by_seat(track.contenders, device)
    return HeatFacts(
        id=uuid.uuid4().hex,
        started=started.isoformat(timespec="seconds"),
        seconds=raced.seconds,
        ended=raced.ended,
        schedule="turns" if track.together else "processes",
        machine=machine,
        joules=joules,
        card_ids=track.card_ids,
        seats=track.seats,
        failures=track.failures,
        warnings=list(dict.fromkeys([*(before.warnings if before else []), *_warnings(track)])),
        why_whole=track.why_whole,
        budget_s=spec.budget_s,
        is_settled=raced.is_settled,
        pairs=len(raced.pairs),
        continued=raced.continued,
        earlier_ids=[*before.earlier_ids, before.id] if before else [],
    )


def _warnings(track: Track) -> list[str]:
    warnings = []
    if not track.together:
        warnings.append(
            "they do not fit in memory together, or the card takes one process at a time, so "
            "whole processes alternated and the interval is wider: free some memory, or raise "
            "`budget_s`"
        )
    if track.unsettled:
        warnings.append(
            "it was still speeding up when the warm-up ran out: raise `budget_s`, and --remeasure"
        )
    return warnings
