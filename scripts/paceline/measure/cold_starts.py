"""Fresh processes that load the file that a user would ship, until their metrics are decided."""

import random
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from paceline.analysis.evidence import Evidence
from paceline.analysis.rounds import Pair
from paceline.analysis.rule import FEWEST_PAIRS
from paceline.measure.affinity import choose_cpus
from paceline.measure.process import Worker
from paceline.measure.sides import Side, SideError
from paceline.measure.stopping import Sampled, Standing, add_pairs, gate_reading, standing_of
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
        device_memory_bytes=worker.device_memory(),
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
    pairs, before = stored or ([], ColdStartFacts())
    done, named = Sampled([*pairs], before.seconds), [m for m in metrics if m.name in spec.gates]
    brief_s = max(UNGATED_SHARE * spec.budget_s, LEAST_UNGATED_S)
    budget_s = GATED_STARTS_SHARE * spec.budget_s if named else brief_s
    has_gates = any(spec.is_gate(metric.name) for metric in metrics)

    def standing() -> Standing:
        count, evidence = len(done.pairs), Evidence(done.pairs, spec)
        shown = (m for m in metrics if m.is_in(done.pairs[0][0], m in named))
        readings = {metric: gate_reading(metric, evidence) for metric in shown}
        if count < PAIRS_IN_DOUBT and any(each.looks_worse for each in readings.values()):
            return Standing.UNSHOWN
        if count < FEWEST_PAIRS:
            is_worse = any(each.is_worse for each in readings.values())
            return Standing.UNSHOWN if is_worse else Standing.OPEN
        return standing_of(list(readings.values()), [readings[m] for m in named if m in readings])

    try:
        fewest = FEWEST_PAIRS if has_gates else 1
        add_pairs(done, lambda _: next_pair(), standing, budget_s, spec.overrun_s, clock, fewest)
    except SideError as error:
        return [], ColdStartFacts(seconds=done.seconds, failures={error.index: str(error)})
    is_settled = done.is_settled or not has_gates
    return done.pairs, ColdStartFacts(seconds=done.seconds, is_settled=is_settled)
