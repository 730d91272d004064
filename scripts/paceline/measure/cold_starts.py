"""Fresh processes that load the file that a user would ship, until their metrics are decided."""

import math
import random
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from paceline.analysis.readings import Reading, are_decided
from paceline.analysis.statistics import INTERIM_PAIRS, Pair
from paceline.analysis.verdicts import Analysis, Evidence
from paceline.measure.affinity import choose_cpus
from paceline.measure.process import Worker
from paceline.measure.sides import Side, SideError
from paceline.measure.stopping import (
    analysis_of,
    gate_reading,
    interim_analysis,
    pairs_at_next_look,
)
from paceline.plan.jobs import GATED_STARTS_SHARE, Heat
from paceline.plugins import Metric
from paceline.store.records import ColdStartFacts, WorkerSamples

# With no gate named, cold starts stop at the fewest pairs for a verdict, or after this long.
UNGATED_SHARE, LEAST_UNGATED_S = 0.04, 1.0
# An estimate that is past its threshold gets up to this many pairs, even if it could not block.
PAIRS_IN_DOUBT = 12
READ_BYTES = 1 << 20

Starts = tuple[list[Pair], ColdStartFacts]


def start_each(sides: list[Side], rng: random.Random) -> Pair:
    """Start a worker for each side. They import together, and then load in turn, each alone."""
    cpus, pair = choose_cpus(max(side.cores for side in sides), rng), {}
    with ExitStack() as stack:
        pool, started = stack.enter_context(ThreadPoolExecutor()), []
        for side in rng.sample(sides, len(sides)):
            ending = stack.enter_context(ExitStack())
            with side.at_fault():
                started.append((side, ending.enter_context(side.start()), ending))
        list(pool.map(lambda entry: _preload(*entry[:2]), started))
        for side, worker, ending in started:
            with ending, side.at_fault():
                pair[side.index] = _start(side, worker, cpus)
    return pair


def _preload(side: Side, worker: Worker) -> None:
    assert side.shipped
    # Reading the files puts them in the page cache, so that the disk's speed is not measured.
    for path in side.shipped.files:
        with path.open("rb", buffering=0) as file:
            while file.read(READ_BYTES):
                pass
    with side.at_fault():
        worker.preload(side.device)
        worker.pause()


def _start(side: Side, worker: Worker, cpus: list[int]) -> WorkerSamples:
    assert side.shipped
    side.confine(worker, cpus)
    worker.resume()
    path, is_fixed = side.shipped
    load_ns = worker.load_shipped(
        side.device, str(path), side.every_input, is_fixed, side.scenario, side.scenario_options
    )
    # A runtime plans its memory in the first call at a shape, and takes it in the second.
    calls = worker.run(2 * side.period)
    if side.clients > 1:
        with tempfile.TemporaryDirectory() as logs:
            worker.take_turn(side.clients, 0, logs)
    return WorkerSamples(
        warmup=calls,
        load_ns=load_ns,
        first_call_ns=sum(calls[: len(side.every_input)]),
        peak_memory_bytes=worker.peak_memory(),
        artifact_bytes=sum(file.stat().st_size for file in side.shipped.files),
    )


def start_once(sides: list[Side]) -> Starts:
    """Start each side once. With nothing to compare, only its peak memory is shown."""
    pair, facts, began = Pair(), ColdStartFacts(), time.monotonic()
    for side in sides:
        try:
            pair |= start_each([side], random.Random())
        except SideError as error:
            facts.failures[error.index] = str(error)
    facts.seconds = time.monotonic() - began
    return [pair] if pair else [], facts


def compare_starts(
    next_pair: Callable[[], Pair],
    spec: Heat,
    metrics: Sequence[Metric],
    stored: Starts | None = None,
    clock: Callable[[], float] = time.monotonic,
) -> Starts:
    """Add pairs of cold starts, until the gates among the metrics are decided or time is up."""
    pairs, before = stored or ([], ColdStartFacts(is_settled=False))
    named = [metric for metric in metrics if metric.name in spec.gates]
    has_gates = named or any(metric.name in spec.default_gates for metric in metrics)
    limit_s, most_pairs = GATED_STARTS_SHARE * spec.budget_s, math.inf
    if not named:
        limit_s, most_pairs = max(UNGATED_SHARE * spec.budget_s, LEAST_UNGATED_S), INTERIM_PAIRS[0]
    began, longest_s = clock() - before.seconds, limit_s + spec.overrun_s

    def has_room(limit_s: float) -> bool:
        return (clock() - began) * (1 + 1 / len(pairs)) < limit_s

    def readings(of: Sequence[Metric], analysis: Analysis) -> list[Reading]:
        return [gate_reading(metric, Evidence(pairs, analysis)) for metric in of]

    def is_unshown(analysis: Analysis) -> bool:
        return any(reading.is_unshown for reading in readings(metrics, analysis))

    def is_decided(analysis: Analysis) -> bool:
        has_verdicts = are_decided(readings(named, analysis), False, analysis.is_final)
        return has_verdicts and not is_unshown(analysis)

    def is_in_doubt(analysis: Analysis) -> bool:
        looks_worse = any(reading.looks_worse for reading in readings(metrics, analysis))
        return is_unshown(analysis) or (looks_worse and len(pairs) < PAIRS_IN_DOUBT)

    if pairs:
        was_unshown = is_unshown(analysis_of(spec, before.ended == "budget", before.continued))
        if before.is_settled or not has_room(longest_s if was_unshown else limit_s):
            return pairs, before
    # Each end of a budget was an analysis, unless its one pair gave no interval.
    facts = ColdStartFacts(continued=before.continued + (len(pairs) > 1))
    while True:
        try:
            pairs = [*pairs, next_pair()]
        except SideError as error:
            return [], ColdStartFacts(seconds=clock() - began, failures={error.index: str(error)})
        if named and len(pairs) in INTERIM_PAIRS and is_decided(interim_analysis(spec)):
            facts.ended = "decided"
            break
        # A gate gets the fewest pairs that give a verdict, however long they take.
        if (has_gates and len(pairs) < INTERIM_PAIRS[0]) or (
            len(pairs) < most_pairs and has_room(limit_s)
        ):
            continue
        final = analysis_of(spec, True, facts.continued)
        if not (has_room(longest_s) and is_in_doubt(final)):
            facts.is_settled = is_decided(final)
            break
        facts.continued += len(pairs) > 1
        limit_s, most_pairs = longest_s, pairs_at_next_look(len(pairs))
    facts.seconds = clock() - began
    return pairs, facts
