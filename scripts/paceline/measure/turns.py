"""Run a fresh process for each side, and have them take turns.

The side that waits is stopped, because an idle thread pool spins. Every pair starts its own
processes, since forked ones would share one memory layout, and so its bias. A short call's turn
starts with a lead-in, which refills the caches and is no latency.
"""

import math
import random
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

from paceline.analysis.slices import SPINS
from paceline.measure import warmup
from paceline.measure.affinity import choose_cpus
from paceline.measure.process import OUT_OF_MEMORY
from paceline.measure.running import Running
from paceline.measure.sides import Side, SideError
from paceline.plugins import Pace
from paceline.store.records import WorkerSamples

# The first process is watched for this long at least, in case it speeds up late.
FIRST_WARMUP_NS = 100e6
FIRST_WARMUP_RUNS = 4
LATER_WARMUP_NS = 10e6
# Sides within this factor in speed get turns of the same shape, so that neither is favoured.
SAME_TURNS_WITHIN = 8
# A turn has hung once it takes this long, and this many times as long as it should.
HUNG_AFTER_S = 20
HUNG_AFTER_FACTOR = 100
# A call is cut into about this many slices, each within these lengths. More slices cancel little
# more drift, and swell changes that depend on the caches.
SLICES_OF_A_CALL, SHORTEST_SLICE_NS, LONGEST_SLICE_NS = 12, 3_000_000, 12_000_000
# Stopping a server's threads from outside costs it most of a millisecond.
SERVERS_SLICE_NS = 25_000_000
# A slice ends on a kernel tick, often of 4 ms, so a shorter call would hardly be cut.
SLICED_FROM_NS = 12e6
# Latencies come from whole calls, so one round in this many is not sliced, starting with the first.
WHOLE_ROUND_EVERY = 8
# So often, an untimed call shifts the turns. A periodic stall could else stay in the lead-ins.
SHIFT_CHANCE = 1 / 8

# It decides on another round, from the start-up seconds, the rounds done and their seconds.
GoOn = Callable[[float, int, float], bool]


@dataclass
class PairRunner:
    sides: list[Side]
    together: bool
    # Each side's first process gets at most this many seconds to settle.
    warmup_limit_s: float
    rng: random.Random = field(default_factory=random.Random)
    clock: Callable[[], float] = time.monotonic
    # A trace folder turns the profiler on. `traces` then has the latest pair's files, by side.
    trace_folder: str | None = None
    traces: dict[int, str] = field(default_factory=dict)
    card_ids: dict[int, str] = field(default_factory=dict)
    failures: dict[int, str] = field(default_factory=dict)
    unsettled: set[int] = field(default_factory=set)
    _warmup_runs: dict[int, int] = field(default_factory=dict)
    _run_ns: dict[int, float] = field(default_factory=dict)
    # This says why the next pair will use whole calls. It is empty if the pair may be sliced.
    why_whole: str = field(default="slices were not asked for", kw_only=True)
    # Every side of the latest pair has made at least this many timed calls so far.
    calls: int = field(default=0, init=False)
    # A heat that keeps logs also reads memory, and lets a scenario issue turns up to this long.
    logs: Path | None = field(default=None, kw_only=True)
    longest_turn_s: float = field(default=1.0, kw_only=True)
    warnings: list[str] = field(default_factory=list, init=False)
    # A pair ends once a worker has gained this much memory since its warm-up.
    most_growth_bytes: float = field(default=math.inf, kw_only=True)
    # It is given each long pair's workers as they end, or else the first pair's.
    check_answers: Callable[[Running], None] | None = field(default=None, kw_only=True)
    checks_first_pair: bool = field(default=False, kw_only=True)
    _is_long: bool = field(default=False, init=False)
    _is_probed: bool = field(default=False, init=False)
    _seed: int = field(default=0, init=False)
    _issued: int = field(default=0, init=False)

    @property
    def fewest_rounds(self) -> int:
        """Return 2 for a sliced pair, which needs one whole round and one sliced round."""
        return 2 if self._is_sliced else 1

    @property
    def _is_sliced(self) -> bool:
        return not (self.why_whole or self._is_long)

    @property
    def indices(self) -> list[int]:
        return sorted(side.index for side in self.sides)

    def pair(self, go_on: GoOn, is_long: bool = False) -> dict[int, WorkerSamples]:
        """Time one fresh worker per side, for equally many turns. A side that fails is dropped.

        A long pair makes whole calls, as a service would, and needs both sides.
        """
        self._is_long = is_long
        while len(self.sides) > is_long:
            try:
                pair, self.checks_first_pair = self._pair(go_on), False
                return pair
            except SideError as error:
                # A card has no swap, so the other side may hold the memory. Retry one at a time.
                if self.together and len(self.sides) > 1 and OUT_OF_MEMORY.search(str(error)):
                    self.together = False
                    continue
                self.failures[error.index] = str(error)
                self.sides = [side for side in self.sides if side.index != error.index]
                self._issued = 0
        return {}

    def _pair(self, go_on: GoOn) -> dict[int, WorkerSamples]:
        order = self.rng.sample(self.sides, len(self.sides))
        cpus = choose_cpus(max(side.cores for side in order), self.rng)
        self._seed = self.rng.getrandbits(32) if self.logs else 0
        if self.together:
            return self._run_workers(order, cpus, go_on)
        self.why_whole = "the sides cannot be loaded together"
        # The first side decides the rounds, with its times scaled up to all sides. The rest follow.
        count = len(order)
        pair = self._run_workers(order[:1], cpus, lambda a, n, b: go_on(a * count, n, b * count))
        rounds = len(pair[order[0].index].turns)
        for side in order[1:]:
            pair |= self._run_workers([side], cpus, lambda _, done, __: done < rounds)
        # A leak may have ended one side early.
        rounds = min(len(samples.turns) for samples in pair.values())
        for samples in pair.values():
            del samples.turns[rounds:], samples.spans[rounds:]
            samples.times = {name: turns[:rounds] for name, turns in samples.times.items()}
        return pair

    def _run_workers(
        self, sides: list[Side], cpus: list[int], go_on: GoOn
    ) -> dict[int, WorkerSamples]:
        began = self.clock()
        with ExitStack() as stack:
            # The pool closes last, when the workers are dead and no load still waits for one.
            pool = stack.enter_context(ThreadPoolExecutor())
            workers = []
            for side in sides:
                with side.at_fault():
                    workers.append(Running(side, stack.enter_context(side.start())))
            list(pool.map(self._load, workers))
            for running in workers:
                self._warm_up(running, cpus)
            self._line_up(workers)
            size = self._size_issued if self._issues_turns else self._size_turns
            counts = {running.side.index: size(running, cpus) for running in workers}
            if self._is_sliced:
                self.why_whole = self._prepare_slices(workers, counts)
            ready, rounds, self.calls = self.clock(), 0, 0
            while rounds < self.fewest_rounds or go_on(ready - began, rounds, self.clock() - ready):
                for running in workers if self.logs else []:
                    running.note_memory()
                self._round(self.rng.sample(workers, len(workers)), counts, rounds)
                rounds += 1
                if any(running.has_grown_by(self.most_growth_bytes) for running in workers):
                    break
            for running in workers:
                self._finish(running)
        return {running.side.index: running.samples for running in workers}

    @property
    def _issues_turns(self) -> bool:
        return bool(self.logs and self.sides[0].issuer)

    def _round(self, order: list[Running], counts: dict[int, int], index: int) -> None:
        if self._is_sliced and index % WHOLE_ROUND_EVERY:
            own_ns = round(min(self._run_ns.values()) / SLICES_OF_A_CALL)
            own_ns = min(max(own_ns, SHORTEST_SLICE_NS), LONGEST_SLICE_NS)
            _interleave(order, SERVERS_SLICE_NS if order[0].side.stack.serves else own_ns)
            self.calls += 1
            return
        shifts = self.logs and self.rng.random() < SHIFT_CHANCE
        for running in order:
            if self.logs and self._issues_turns:
                warning = running.issue_turn(self._issued, self._seed + index, self.logs)
                self.warnings += [warning] if warning and warning not in self.warnings else []
                continue
            if shifts and any(each.samples.lead_in for each in order):
                running.calls += len(running.run(1))
            running.take_turn(counts[running.side.index])
        self.calls += min(counts.values())

    def _load(self, running: Running) -> None:
        side = running.side
        with side.at_fault():
            if card := side.load(running.worker, self.trace_folder)["card"]:
                self.card_ids[side.index] = card["id"]
            running.worker.pause()

    def _warm_up(self, running: Running, cpus: list[int]) -> None:
        index, times = running.side.index, running.samples.warmup
        times += running.run(1)
        if self._is_long:
            with running.awake() as worker:
                running.samples.first_peak_bytes = worker.peak_memory()
        # Pin after the first run, because some runtimes only start their threads in it.
        has_clients = self._issues_turns and running.side.clients > 1
        (running.side.confine if has_clients else running.side.pin)(running.worker, cpus)
        if index in self._warmup_runs:
            # Slow calls stop once up to speed: noise may have drawn out the first warm-up.
            is_dear = self._run_ns[index] >= SLICED_FROM_NS or running.side.stack.serves
            while (left := self._warmup_runs[index] - len(times)) > 0:
                if is_dear and times[-1] <= warmup.SETTLED_WITHIN * self._run_ns[index]:
                    break
                times += running.run(1 if is_dear else left)
            return
        began = self.clock()
        while True:
            times += running.run(len(times))
            # A request may take far longer than the part of it that is its sample.
            spent_ns = 1e9 * (self.clock() - began) if running.side.stack.serves else sum(times[1:])
            is_long = spent_ns >= FIRST_WARMUP_NS and len(times) >= FIRST_WARMUP_RUNS
            # The next step would take about as long as the latest two.
            is_late = 2 * spent_ns > self.warmup_limit_s * 1e9
            if is_late or (is_long and warmup.has_settled(times)):
                break
        if not warmup.has_settled(times):
            self.unsettled.add(index)
        run_ns = self._run_ns[index] = warmup.settled_time(times)
        least = min(len(times), int(LATER_WARMUP_NS / run_ns) + 1)
        self._warmup_runs[index] = max(warmup.warmup_length(times), least)

    def _line_up(self, workers: list[Running]) -> None:
        """Run decoders through every step's shapes, then bring all to the same random step."""
        if (period := max(running.side.period for running in workers)) > 1:
            step = self.rng.randrange(period)
            for running in (each for each in workers if each.side.period > 1):
                ahead = max(0, period - len(running.samples.warmup))
                ahead += (step - len(running.samples.warmup) - ahead) % period
                running.samples.warmup += running.run(ahead)

    def _size_issued(self, running: Running, cpus: list[int]) -> int:
        """Size the turns that a scenario issues. All sides get the same, to meet the same load."""
        side = running.side
        assert side.issuer and self.logs
        if not self._issued:
            call_s = max(self._run_ns.get(index, 0) for index in self.indices) / 1e9
            pace = Pace(call_s, len(side.every_input), self.longest_turn_s)
            self._issued = side.issuer.turn_calls(side.scenario_options, pace)
        running.worker.timeout_s = 2 * (side.timeout_s + self.longest_turn_s)
        if side.clients > 1:
            # The clients' threads start in their first turn, and each then gets a core.
            with running.awake() as worker:
                turn = worker.take_turn(side.clients, self._seed, str(self.logs / "warm-up"))
            running.samples.warmup += turn["latencies"]
            side.pin(running.worker, cpus, is_caller=False)
        return self._issued

    def _size_turns(self, running: Running, cpus: list[int]) -> int:
        if running.side.stack.serves:
            return 1
        own_ns = self._run_ns[running.side.index]
        lead_in, kept = warmup.turn_size(
            max(min(self._run_ns.values()), own_ns / SAME_TURNS_WITHIN)
        )
        if self.trace_folder:
            # Every run is thousands of events, and the profiler's own cost swamps the caches'.
            lead_in, kept = min(lead_in, 1), min(kept, 3)
        running.samples.lead_in = lead_in
        patience_s = max(HUNG_AFTER_S, HUNG_AFTER_FACTOR * (lead_in + kept) * own_ns / 1e9)
        running.worker.timeout_s = min(running.side.timeout_s, patience_s)
        return lead_in + kept

    def _prepare_slices(self, workers: list[Running], counts: dict[int, int]) -> str:
        """Set up slicing. Return why this pair cannot be sliced, or "" if it can."""
        if len(workers) < 2:
            return "it has one side"
        if self._issues_turns:
            return "the scenario issues the calls"
        if workers[0].side.stack.serves:
            return ""
        if min(self._run_ns.values()) < SLICED_FROM_NS or len(set(counts.values())) > 1:
            return "the calls are short"
        for running in workers:
            with running.awake() as worker:
                obstacle = worker.prepare_slices()
            if obstacle:
                return obstacle
        spins = False
        # Every side makes this call, so that decoders stay at the same step.
        for running in [] if self._is_probed else workers:
            with running.awake() as worker:
                spins |= worker.busy_waits()
        self._is_probed = True
        return SPINS if spins else ""

    def _finish(self, running: Running) -> None:
        if self.logs:
            running.note_memory(is_last=True)
        with running.side.at_fault():
            running.worker.timeout_s = running.side.timeout_s
            running.worker.resume()
            running.samples.peak_memory_bytes = running.worker.peak_memory()
            if self.trace_folder:
                self.traces[running.side.index] = running.worker.end_trace()
            if self.check_answers and (self._is_long or self.checks_first_pair):
                self.check_answers(running)
            running.worker.pause()


def _interleave(workers: list[Running], slice_ns: int) -> None:
    """Run one call per side in alternating slices, so that both meet the same machine noise."""
    with ExitStack() as stack:
        unfinished = deque((r, stack.enter_context(closing(r.sliced(slice_ns)))) for r in workers)
        while unfinished:
            running, steps = unfinished.popleft()
            with running.side.at_fault():
                call = next(steps)
            if call:
                running.samples.sliced.append(call)
                running.calls += 1
            else:
                unfinished.append((running, steps))
