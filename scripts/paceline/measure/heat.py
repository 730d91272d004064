"""The time stage: fresh pairs of processes, until the verdict is clear or the budget is spent."""

import itertools
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from paceline.measure.contender import contenders_of, fit_together
from paceline.measure.energy import joules_by_seat
from paceline.measure.hardware import hardware_of
from paceline.measure.machine import CpuUse, describe_machine
from paceline.measure.statistics import Pair, between, may_stop, pair_log_ratio
from paceline.measure.turns import Track
from paceline.plan.jobs import Heat
from paceline.records import HeatFacts, Samples
from paceline.store import SAMPLES, Artifact

SOLO_PROCESSES = 5
# Shares of the budget: for each contender's first warm-up, and for one pair.
WARMUP_SHARE = 0.08
PAIR_SHARE = 1 / 12
# A pair takes turns for this long, or for a multiple of what it cost to start.
USUAL_SAMPLING_S = 0.55
SAMPLING_PER_SETUP = (0.3, 1.5)


@dataclass(frozen=True)
class Raced:
    pairs: list[Pair]
    seconds: float
    ended: Literal["decided", "budget"]


def time_contenders(artifact: Artifact[Heat], folder: Path) -> HeatFacts:
    contenders = contenders_of(artifact)
    track = Track(contenders, fit_together(contenders), WARMUP_SHARE * artifact.spec.budget_s)
    started, machine, use = datetime.now(UTC), describe_machine(), CpuUse()
    raced = race(track, artifact.spec)
    assert artifact.job.device
    machine = machine.model_copy(
        update=use.shares() | {"hardware": hardware_of(artifact.job.device)}
    )
    (folder / SAMPLES).write_text(Samples(pairs=raced.pairs).model_dump_json())
    print(f"{len(raced.pairs)} pairs in {raced.seconds:.1f} s, ended by: {raced.ended}")
    for seat, reason in track.failures.items():
        print(f"contender {seat} failed: {reason}")
    warnings = []
    if not track.together:
        warnings.append(
            "they do not fit in memory together, so whole processes alternated and the "
            "interval is wider: free some memory, or raise `budget_s`"
        )
    if track.unsettled:
        warnings.append("it was still speeding up when the warm-up ran out: raise `budget_s`")
    return HeatFacts(
        id=uuid.uuid4().hex,
        started=started.isoformat(timespec="seconds"),
        seconds=raced.seconds,
        ended=raced.ended,
        schedule="turns" if track.together else "processes",
        machine=machine,
        joules=joules_by_seat(track.contenders, artifact.job.device),
        card_ids=track.card_ids,
        seats=track.seats,
        failures=track.failures,
        warnings=warnings,
    )


def full_pair_seconds(pairs: list[Pair], heat_s: float) -> float:
    """What a pair would take on an ample budget. A small one cuts its turns short."""
    sampled_s = sum(sum(map(sum, stint.turns)) for pair in pairs for stint in pair.values()) / 1e9
    setup_s = (heat_s - sampled_s) / len(pairs)
    return setup_s + max(sampled_s / len(pairs), USUAL_SAMPLING_S, SAMPLING_PER_SETUP[1] * setup_s)


def race(track: Track, spec: Heat) -> Raced:
    """The first pair always runs, even where one round is over the budget."""
    began = track.clock()
    deadline = began + spec.budget_s
    pairs: list[Pair] = []
    log_ratios: dict[tuple[int, int], list[float]] = {}
    shortest_pair_s = 0.0

    def go_on(setup_s: float, rounds: int, sampled_s: float) -> bool:
        nonlocal shortest_pair_s
        least, most = (share * setup_s for share in SAMPLING_PER_SETUP)
        round_s, room_s = sampled_s / rounds, PAIR_SHARE * spec.budget_s - setup_s
        shortest_pair_s = setup_s + max(least, round_s) + round_s
        wanted_s = min(max(room_s, least), max(USUAL_SAMPLING_S, most))
        return sampled_s < wanted_s and track.clock() + 2 * round_s < deadline

    while not pairs or track.clock() + shortest_pair_s < deadline:
        if not (pair := track.pair(go_on)):
            return Raced([], track.clock() - began, "decided")
        # A rival that failed part of the way leaves no samples.
        pairs = [{seat: stints[seat] for seat in pair} for stints in [*pairs, pair]]
        print(f"pair {len(pairs)}, {track.clock() - began:.0f} s of at most {spec.budget_s:g}")
        rivals = list(itertools.combinations(sorted(pair), 2))
        for seats in rivals:
            log_ratios.setdefault(seats, []).append(pair_log_ratio(between(pair, *seats)))
        rule = (spec.threshold, spec.confidence, spec.comparisons)
        is_over = all(may_stop(log_ratios[seats], *rule) for seats in rivals)
        if not rivals:
            is_over = len(pairs) >= SOLO_PROCESSES
        if is_over:
            return Raced(pairs, track.clock() - began, "decided")
    return Raced(pairs, track.clock() - began, "budget")
