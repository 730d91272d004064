"""The profile stage: the heat's sides take turns again, with the profiler on."""

import gzip
import statistics
import tempfile
from collections import Counter
from pathlib import Path

from paceline.measure.sides import fit_together, sides_of
from paceline.measure.traces.attribution import DEVICE_KINDS, busy_us, inferences
from paceline.measure.traces.events import Event
from paceline.measure.traces.loading import load_trace
from paceline.measure.traces.timeline import timeline
from paceline.measure.turns import PairRunner
from paceline.plan.jobs import AnySpec, Job, Run
from paceline.store.artifacts import Artifact, profile_file, trace_file
from paceline.store.records import Node, Profile, SidesFacts, WorkerSamples
from paceline.support.errors import PacelineError

PAIRS = 3
MOST_ROUNDS = 20
SAMPLING_S = 1.0
WARMUP_LIMIT_S = 0.01
INFERENCES_IN_TRACE = 5

# A turn lists its kept calls, each as its events and its total nanoseconds.
Turn = list[tuple[list[Event], int]]
NodeKey = tuple[str, str, str]


def profile_sides(artifact: Artifact[Run], folder: Path) -> SidesFacts:
    profiled = {index for index, job in artifact.job.needs.items() if _has_profiler(job)}
    sides = [side for side in sides_of(artifact) if str(side.index) in profiled]
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        runner = PairRunner(sides, fit_together(sides), WARMUP_LIMIT_S, trace_folder=scratch)
        # Only a comparison gets blame, which needs several pairs to see how processes scatter.
        heat = artifact.job.after
        is_comparison = len(sides) == 2 and not (heat and heat.spec.is_ranking)
        captured = capture(runner, PAIRS if is_comparison else 1)
    for index, pairs in captured.items():
        (folder / profile_file(index)).write_text(summarize(pairs).model_dump_json())
        shown = [events for turn in pairs[0] for events, _ in turn][-INFERENCES_IN_TRACE:]
        (folder / trace_file(index)).write_text(text := timeline([e for es in shown for e in es]))
        # A browser shows a link to JSON as text, but downloads this, which Perfetto opens too.
        (folder / f"{trace_file(index)}.gz").write_bytes(gzip.compress(text.encode(), 6))
    return SidesFacts(sides=runner.indices, failures=runner.failures)


def _has_profiler(verify: Job[AnySpec]) -> bool:
    return bool(verify.device and verify.device.has_profiler)


def capture(runner: PairRunner, pairs: int) -> dict[int, list[list[Turn]]]:
    """Run profiled pairs, and return their turns as [side][pair][round]."""
    captured: dict[int, list[list[Turn]]] = {index: [] for index in runner.indices}
    preludes = {side.index: side.setup_calls for side in runner.sides}
    sampling_s = SAMPLING_S * max(1, len(captured) / 2)
    for _ in range(pairs):
        pair = runner.pair(lambda _, rounds, seconds: rounds < MOST_ROUNDS and seconds < sampling_s)
        for index, samples in pair.items():
            traced = inferences(load_trace(Path(runner.traces[index])))
            captured[index].append(kept_turns(traced, samples, preludes[index]))
    return {index: captured[index] for index in runner.indices}


def kept_turns(traced: list[list[Event]], samples: WorkerSamples, prelude: int = 0) -> list[Turn]:
    """Split a trace into turns. It holds every call, so warm-up and lead-in go by position."""
    dropped = prelude + len(samples.warmup)
    ran = dropped + sum(map(len, samples.turns))
    # A branch's wrapper may run the graph several times in one call.
    each, stray = divmod(len(traced), ran)
    if stray or not each:
        raise PacelineError(f"the trace is cut off: {len(traced)} inferences for {ran} calls")
    calls = (
        [event for events in traced[call * each : (call + 1) * each] for event in events]
        for call in range(dropped, ran)
    )
    return [[(next(calls), ns) for ns in turn][samples.lead_in :] for turn in samples.turns]


def summarize(pairs: list[list[Turn]]) -> Profile:
    calls: Counter[NodeKey] = Counter()

    def node_times(turn: Turn) -> dict[NodeKey, float]:
        times: dict[NodeKey, float] = {}
        for event in (event for events, _ in turn for event in events if event.kind == "operator"):
            node = (event.name, event.operator, event.provider)
            # The host and the device work side by side, and the slower one sets the pace.
            times[node] = times.get(node, 0.0) + max(event.self_us, event.device_us) / len(turn)
            calls[node] += 1
        return times

    def outside_us(turn: Turn) -> float:
        return statistics.fmean(ns / 1000 - _total(events, "call") for events, ns in turn)

    def between_us(turn: Turn, nodes: dict[NodeKey, float]) -> float:
        inside = statistics.fmean(_total(events, "call") for events, _ in turn)
        return max(0.0, inside - sum(nodes.values()))

    times = [[node_times(turn) for turn in pair] for pair in pairs]
    runs = [events for pair in pairs for turn in pair for events, _ in turn]
    profile = Profile(
        nodes=[
            Node(name=name, operator=operator, provider=provider, calls=count / len(runs))
            for (name, operator, provider), count in calls.items()
        ],
        self_us=[[[round(t.get(node, 0.0), 2) for node in calls] for t in pair] for pair in times],
        outside_us=[[outside_us(turn) for turn in pair] for pair in pairs],
        between_us=[list(map(between_us, *both)) for both in zip(pairs, times, strict=True)],
    )
    if any(event.kind == "kernel" for events in runs for event in events):
        busy = [busy_us([e for e in events if e.kind in DEVICE_KINDS]) for events in runs]
        idle = [_total(events, "call") - us for events, us in zip(runs, busy, strict=True)]
        profile.device_busy_us = statistics.median(busy)
        profile.device_idle_us = max(0.0, statistics.median(idle))
        profile.copy_us = statistics.median(_total(events, "copy") for events in runs)
    return profile


def _total(events: list[Event], kind: str) -> float:
    return sum(event.duration for event in events if event.kind == kind)
