"""Fresh processes that load the file that a user would ship, until their metrics are decided."""

import math
import random
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from paceline.analysis.chances import Analysis
from paceline.analysis.readings import Reading, are_decided
from paceline.analysis.statistics import INTERIM_PAIRS, Pair
from paceline.analysis.verdicts import Evidence
from paceline.measure.affinity import choose_cpus
from paceline.measure.process import Worker
from paceline.measure.sides import Side, SideError
from paceline.measure.stopping import (
    Sampling,
    TimedPairs,
    gate_reading,
    interim_analysis,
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
    if pairs and before.is_settled:
        return pairs, before
    earlier = TimedPairs(pairs, before.seconds, before.ended, before.continued, False)
    sampling = _ColdStarts(next_pair, spec, metrics, earlier, clock)
    try:
        timed = sampling.run()
    except SideError as error:
        return [], ColdStartFacts(seconds=sampling.seconds, failures={error.index: str(error)})
    return timed.pairs, ColdStartFacts.model_validate(timed, from_attributes=True)


class _ColdStarts(Sampling):
    def __init__(
        self,
        start: Callable[[], Pair],
        spec: Heat,
        metrics: Sequence[Metric],
        stored: TimedPairs,
        clock: Callable[[], float],
    ) -> None:
        self.start, self.metrics = start, metrics
        self.named = [metric for metric in metrics if metric.name in spec.gates]
        brief_s = max(UNGATED_SHARE * spec.budget_s, LEAST_UNGATED_S)
        budget_s = GATED_STARTS_SHARE * spec.budget_s if self.named else brief_s
        super().__init__(spec, budget_s, stored, clock)
        self.most_pairs = math.inf if self.named else INTERIM_PAIRS[0]

    def next_pair(self) -> Pair:
        return self.start()

    def next_pair_s(self) -> float:
        return self.seconds / len(self.pairs)

    def goes_on(self) -> bool:
        """A gate gets the fewest pairs that give a verdict, however long they take."""
        has_gates = self.named or any(m.name in self.spec.default_gates for m in self.metrics)
        return bool(has_gates and len(self.pairs) < INTERIM_PAIRS[0]) or super().goes_on()

    def is_clear(self) -> bool:
        is_a_look = bool(self.named) and len(self.pairs) in INTERIM_PAIRS
        return is_a_look and self.is_settled(interim_analysis(self.spec))

    def is_in_doubt(self, final: Analysis) -> bool:
        is_few = len(self.pairs) < PAIRS_IN_DOUBT
        readings = self._readings(self.metrics, final)
        return any(each.is_unshown or (is_few and each.looks_worse) for each in readings)

    def is_settled(self, final: Analysis) -> bool:
        has_verdicts = are_decided(self._readings(self.named, final), False, final.is_final)
        return has_verdicts and not any(r.is_unshown for r in self._readings(self.metrics, final))

    def _readings(self, metrics: Sequence[Metric], analysis: Analysis) -> list[Reading]:
        return [gate_reading(metric, Evidence(self.pairs, analysis)) for metric in metrics]
