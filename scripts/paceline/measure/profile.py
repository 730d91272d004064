"""The profile stage: the heat's contenders again, taking turns with the profiler on."""

import json
import tempfile
from collections import Counter
from pathlib import Path

from paceline.errors import PacelineError
from paceline.measure.contender import contenders_of, fit_together
from paceline.measure.turns import Track
from paceline.plan.jobs import Run
from paceline.records import MeetingFacts, Node, Profile, Stint
from paceline.store import Artifact, profile_file, trace_file
from paceline.traces.onnxruntime import Inference, inferences

PAIRS = 3
MOST_ROUNDS = 20
SAMPLING_S = 1.0
WARMUP_LIMIT_S = 0.01
INFERENCES_IN_TRACE = 5

# The kept inferences of one turn, each with the nanoseconds that the whole call took.
Turn = list[tuple[Inference, int]]


def profile_contenders(artifact: Artifact[Run], folder: Path) -> MeetingFacts:
    contenders = contenders_of(artifact)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        track = Track(contenders, fit_together(contenders), WARMUP_LIMIT_S, trace_folder=scratch)
        captured = capture(track)
    for seat, pairs in captured.items():
        (folder / profile_file(seat)).write_text(summarize(pairs).model_dump_json())
        shown = [inference for turn in pairs[0] for inference, _ in turn][-INFERENCES_IN_TRACE:]
        events = [event for inference in shown for event in inference.events]
        (folder / trace_file(seat)).write_text(json.dumps({"traceEvents": events}))
    return MeetingFacts(seats=track.seats, failures=track.failures)


def capture(track: Track) -> dict[int, list[list[Turn]]]:
    """By seat, pair and round."""
    captured: dict[int, list[list[Turn]]] = {seat: [] for seat in track.seats}
    for _ in range(PAIRS):
        pair = track.pair(lambda _, rounds, seconds: rounds < MOST_ROUNDS and seconds < SAMPLING_S)
        for seat, stint in pair.items():
            events = json.loads(Path(track.traces[seat]).read_bytes())
            captured[seat].append(kept_turns(inferences(events), stint))
    return {seat: captured[seat] for seat in track.seats}


def kept_turns(traced: list[Inference], stint: Stint) -> list[Turn]:
    """The trace holds every run in order, so warm-up and lead-in are dropped by position."""
    ran = len(stint.warmup) + sum(map(len, stint.turns))
    # A branch's wrapper may run the graph several times in one call.
    each, stray = divmod(len(traced), ran)
    if stray:
        raise PacelineError(f"the trace holds {len(traced)} inferences for {ran} calls")
    calls = [
        sum(traced[start : start + each], Inference(0)) for start in range(0, len(traced), each)
    ]
    rest = iter(calls[len(stint.warmup) :])
    return [[(next(rest), ns) for ns in turn][stint.lead_in :] for turn in stint.turns]


def summarize(pairs: list[list[Turn]]) -> Profile:
    calls: Counter[tuple[str, str, str]] = Counter()

    def node_times(turn: Turn) -> dict[tuple[str, str, str], float]:
        times: dict[tuple[str, str, str], float] = {}
        for inference, _ in turn:
            for node, self_us in inference.self_times():
                times[node] = times.get(node, 0.0) + self_us / len(turn)
                calls[node] += 1
        return times

    def outside_us(turn: Turn) -> float:
        return sum(ns / 1000 - inference.duration_us for inference, ns in turn) / len(turn)

    times = [[node_times(turn) for turn in pair] for pair in pairs]
    runs = sum(len(turn) for pair in pairs for turn in pair)
    return Profile(
        nodes=[
            Node(name=name, operator=operator, provider=provider, calls=count / runs)
            for (name, operator, provider), count in calls.items()
        ],
        self_us=[[[round(t.get(node, 0.0), 2) for node in calls] for t in pair] for pair in times],
        outside_us=[[outside_us(turn) for turn in pair] for pair in pairs],
    )
