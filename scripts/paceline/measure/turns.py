"""Run fresh processes of the contenders, taking turns."""

import random
import re
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

from paceline.measure import warmup
from paceline.measure.affinity import choose_cpus
from paceline.measure.contender import Contender, ContenderError
from paceline.measure.process import Worker
from paceline.records import Stint

# The first process is watched for this long at least, in case it speeds up late.
FIRST_WARMUP_NS = 100e6
FIRST_WARMUP_RUNS = 4
LATER_WARMUP_NS = 10e6
# Contenders within this factor of each other get turns of the same shape, so neither is favoured.
SAME_TURNS_WITHIN = 8
# A turn has hung once it takes this long, and this many times as long as it should.
HUNG_AFTER_S = 20
HUNG_AFTER_FACTOR = 100
# Shorter slices cancel little more drift, and swell changes that depend on the caches.
SLICE_NS = 12_000_000
# A shorter call is over within a slice or two, so its whole turns cancel as much drift.
SLICED_FROM_NS = 30e6
# Latencies come from whole calls, so one round in this many has them, starting with the first.
WHOLE_ROUND_EVERY = 8
# The last is what a second process hears from a card in exclusive-process mode.
OUT_OF_MEMORY = re.compile(
    "out of memory|failed to allocate|ALLOC_FAILED|busy or unavailable", re.IGNORECASE
)

# Given the seconds spent starting, the rounds done and the seconds spent on them: go on?
GoOn = Callable[[float, int, float], bool]


@dataclass
class _Rider:
    """A contender's process. It is paused whenever it is not running."""

    contender: Contender
    worker: Worker
    stint: Stint = field(default_factory=Stint)

    def run(self, count: int) -> list[int]:
        with self.contender.at_fault():
            self.worker.resume()
            samples = self.worker.run(count)
            self.worker.pause()
        return samples


@dataclass
class Track:
    contenders: list[Contender]
    together: bool
    # The most seconds to wait for each contender's first process to settle.
    warmup_limit_s: float
    rng: random.Random = field(default_factory=random.Random)
    clock: Callable[[], float] = time.monotonic
    # Where traces go, if the profiler is on; and the latest pair's, by seat.
    trace_folder: str | None = None
    traces: dict[int, str] = field(default_factory=dict)
    card_ids: dict[int, str] = field(default_factory=dict)
    failures: dict[int, str] = field(default_factory=dict)
    unsettled: set[int] = field(default_factory=set)
    _warmup_runs: dict[int, int] = field(default_factory=dict)
    _run_ns: dict[int, float] = field(default_factory=dict)
    # Why the next pair will not be sliced. Empty if it may be.
    why_whole: str = field(default="slices were not asked for", kw_only=True)
    # The fewest timed calls that a side of the latest pair has made so far.
    calls: int = field(default=0, init=False)

    @property
    def fewest_rounds(self) -> int:
        """A sliced pair needs a round of each kind."""
        return 1 if self.why_whole else 2

    @property
    def seats(self) -> list[int]:
        return sorted(contender.seat for contender in self.contenders)

    def pair(self, go_on: GoOn) -> dict[int, Stint]:
        """A stint for each contender, all with as many turns. One that fails leaves the track."""
        while self.contenders:
            try:
                return self._pair(go_on)
            except ContenderError as error:
                # On a card, which has no swap, it may be the rival's memory that it lacks.
                if self.together and len(self.contenders) > 1 and OUT_OF_MEMORY.search(str(error)):
                    self.together = False
                    continue
                self.failures[error.seat] = str(error)
                self.contenders = [c for c in self.contenders if c.seat != error.seat]
        return {}

    def _pair(self, go_on: GoOn) -> dict[int, Stint]:
        order = self.rng.sample(self.contenders, len(self.contenders))
        cpus = choose_cpus(max(contender.device["threads"] for contender in order), self.rng)
        if self.together:
            return self._stints(order, cpus, go_on)
        self.why_whole = "the sides cannot be loaded together"
        # The first stands for all of them when it asks, and the rest do as many rounds.
        count = len(order)
        stints = self._stints(order[:1], cpus, lambda a, n, b: go_on(a * count, n, b * count))
        rounds = len(stints[order[0].seat].turns)
        for contender in order[1:]:
            stints |= self._stints([contender], cpus, lambda _, done, __: done < rounds)
        return stints

    def _stints(
        self, contenders: list[Contender], cpus: list[int], go_on: GoOn
    ) -> dict[int, Stint]:
        began = self.clock()
        with ExitStack() as stack:
            # Left last, so that the workers are dead and no load still waits for one.
            pool = stack.enter_context(ThreadPoolExecutor())
            riders = []
            for contender in contenders:
                with contender.at_fault():
                    riders.append(_Rider(contender, stack.enter_context(contender.start())))
            list(pool.map(self._load, riders))
            for rider in riders:
                self._warm_up(rider, cpus)
            self._line_up(riders)
            counts = {rider.contender.seat: self._size_turns(rider) for rider in riders}
            self.why_whole = self.why_whole or self._prepare_slices(riders, counts)
            ready, rounds, self.calls = self.clock(), 0, 0
            while rounds < self.fewest_rounds or go_on(ready - began, rounds, self.clock() - ready):
                order = self.rng.sample(riders, len(riders))
                if self.why_whole or rounds % WHOLE_ROUND_EVERY == 0:
                    for rider in order:
                        rider.stint.turns.append(rider.run(counts[rider.contender.seat]))
                    self.calls += min(counts.values())
                else:
                    _interleave(order)
                    self.calls += 1
                rounds += 1
            for rider in riders:
                self._finish(rider)
        return {rider.contender.seat: rider.stint for rider in riders}

    def _load(self, rider: _Rider) -> None:
        contender = rider.contender
        with contender.at_fault():
            if card := contender.load(rider.worker, self.trace_folder)["card"]:
                self.card_ids[contender.seat] = card["id"]
            rider.worker.pause()

    def _warm_up(self, rider: _Rider, cpus: list[int]) -> None:
        seat, samples = rider.contender.seat, rider.stint.warmup
        samples += rider.run(1)
        # Only now: some runtimes start their threads in the first run.
        rider.contender.pin(rider.worker, cpus)
        if seat in self._warmup_runs:
            # Noise may have drawn out the first process's warm-up, and long runs are dear.
            is_dear = self._run_ns[seat] >= SLICED_FROM_NS
            while (left := self._warmup_runs[seat] - len(samples)) > 0:
                if is_dear and samples[-1] <= warmup.SETTLED_WITHIN * self._run_ns[seat]:
                    break
                samples += rider.run(1 if is_dear else left)
            return
        while True:
            samples += rider.run(len(samples))
            is_long = sum(samples[1:]) >= FIRST_WARMUP_NS and len(samples) >= FIRST_WARMUP_RUNS
            # The next step would take about as long as the latest two.
            is_late = 2 * sum(samples[1:]) > self.warmup_limit_s * 1e9
            if is_late or (is_long and warmup.has_settled(samples)):
                break
        if not warmup.has_settled(samples):
            self.unsettled.add(seat)
        run_ns = self._run_ns[seat] = warmup.settled_time(samples)
        least = min(len(samples), int(LATER_WARMUP_NS / run_ns) + 1)
        self._warmup_runs[seat] = max(warmup.warmup_length(samples), least)

    def _line_up(self, riders: list[_Rider]) -> None:
        """Decoders meet each step's shapes once, and then start at the same step, drawn afresh."""
        if (period := riders[0].contender.period) > 1:
            step = self.rng.randrange(period)
            for rider in riders:
                ahead = max(0, period - len(rider.stint.warmup))
                ahead += (step - len(rider.stint.warmup) - ahead) % period
                rider.stint.warmup += rider.run(ahead)

    def _size_turns(self, rider: _Rider) -> int:
        own_ns = self._run_ns[rider.contender.seat]
        lead_in, kept = warmup.turn_size(
            max(min(self._run_ns.values()), own_ns / SAME_TURNS_WITHIN)
        )
        if self.trace_folder:
            # Every run is thousands of events, and the profiler's own cost swamps the caches'.
            lead_in, kept = min(lead_in, 1), min(kept, 3)
        rider.stint.lead_in = lead_in
        patience_s = max(HUNG_AFTER_S, HUNG_AFTER_FACTOR * (lead_in + kept) * own_ns / 1e9)
        rider.worker.timeout_s = min(rider.contender.timeout_s, patience_s)
        return lead_in + kept

    def _prepare_slices(self, riders: list[_Rider], counts: dict[int, int]) -> str:
        """Why this pair cannot be sliced. Empty if it can."""
        if len(riders) < 2:
            return "it has one side"
        if min(self._run_ns.values()) < SLICED_FROM_NS or len(set(counts.values())) > 1:
            return "the calls are short"
        for rider in riders:
            with rider.contender.at_fault():
                rider.worker.resume()
                obstacle = rider.worker.prepare_slices()
                rider.worker.pause()
            if obstacle:
                return obstacle
        return ""

    def _finish(self, rider: _Rider) -> None:
        with rider.contender.at_fault():
            rider.worker.timeout_s = rider.contender.timeout_s
            rider.worker.resume()
            rider.stint.peak_memory_bytes = rider.worker.peak_memory()
            if self.trace_folder:
                self.traces[rider.contender.seat] = rider.worker.end_trace()


def _interleave(riders: list[_Rider]) -> None:
    """One call of each, a slice at a time, so that both meet the same moments of the machine."""
    with ExitStack() as stack:
        running = deque(
            (r, stack.enter_context(closing(r.worker.sliced_call(SLICE_NS)))) for r in riders
        )
        while running:
            rider, steps = running.popleft()
            with rider.contender.at_fault():
                call = next(steps)
            if call:
                rider.stint.sliced.append(call)
            else:
                running.append((rider, steps))
