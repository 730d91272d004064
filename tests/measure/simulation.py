"""Workers that only pretend, on a clock that only they move."""

import math
import random
from dataclasses import dataclass, field

from paceline.measure.contender import Contender
from paceline.measure.heat import race
from paceline.measure.process import WorkerError
from paceline.measure.turns import Track
from paceline.plan.config import Timing
from paceline.plan.jobs import Heat
from paceline.records import HeatFacts, Machine, Samples
from paceline.report.comparisons import comparison_row

LABELS = {"model": "m", "shape": "s", "device": "d", "baseline": "a", "branch": "b"}
MACHINE = Machine(cpu="c", hardware="h", system="s", affinity=[0], governor=None, load=0)


@dataclass
class World:
    seed: int = 0
    run_s: float = 0.06
    jitter: float = 0.01
    drift: float = 0.0  # of the machine's speed, in a second
    bursts: float = 0.0  # the chance, at each run, that a busy spell starts or ends
    heavy_tails: bool = False
    process_bias: float = 0.0
    slow_first_runs: int = 0
    now: float = 0.0
    level: float = 0.0
    is_busy: bool = False
    alive: list = field(default_factory=list)
    most_alive: int = 0
    order: list = field(default_factory=list)

    def __post_init__(self):
        self.rng = random.Random(self.seed)

    def run(self, factor):
        rng = self.rng
        self.level += rng.gauss(0, self.drift * math.sqrt(self.run_s)) - 0.01 * self.level
        self.is_busy ^= rng.random() < self.bursts
        noise = self.level + rng.gauss(0, self.jitter) + self.is_busy * rng.uniform(0.3, 0.7)
        if self.heavy_tails:
            noise += math.log1p(0.02 * (rng.paretovariate(1.2) - 1))
        seconds = self.run_s * factor * math.exp(noise)
        self.now += seconds
        return round(seconds * 1e9)


class FakeWorker:
    def __init__(self, contender):
        self.contender, self.world = contender, contender.world
        self.bias = math.exp(self.world.rng.gauss(0, self.world.process_bias))
        self.runs, self.is_paused = 0, False

    def __enter__(self):
        self.world.alive.append(self)
        self.world.most_alive = max(self.world.most_alive, len(self.world.alive))
        self.world.now += 0.15
        return self

    def __exit__(self, *_):
        self.world.alive.remove(self)

    def load(self, *_):
        return {"card": None}

    def pause(self):
        self.is_paused = True

    def resume(self):
        self.is_paused = False

    def run(self, count):
        assert [worker for worker in self.world.alive if not worker.is_paused] == [self]
        if self.world.now > self.contender.dies_at:
            raise WorkerError("the worker was killed by SIGSEGV")
        self.world.order.append(self.contender.seat)
        return [self._once() for _ in range(count)]

    def peak_memory(self):
        return self.contender.peak_memory_bytes

    def _once(self):
        self.runs += 1
        cold = 3 if self.runs <= self.world.slow_first_runs else 1
        hiccup = 5 if self.world.rng.random() < self.contender.hiccups else 1
        return self.world.run(self.contender.factor * self.bias * cold * hiccup)


@dataclass(frozen=True)
class FakeContender(Contender):
    world: World
    factor: float = 1.0
    hiccups: float = 0.0
    dies_at: float = math.inf

    def start(self):
        return FakeWorker(self)

    def pin(self, worker, cpus):
        pass


def track(world, together=True, memory=100, **branch):
    def contender(seat, memory, **behaviour):
        return FakeContender(seat, None, {"threads": 1}, "", "", memory, 60, world, **behaviour)

    contenders = [contender(0, 100), contender(1, memory, **branch)]
    return Track(contenders, together, 3, random.Random(world.seed), lambda: world.now)


def heat(world, threshold=0.01, budget_s=10, comparisons=1, **options):
    """The row that a report would show, and the race behind it."""
    raced = race(track(world, **options), Heat(threshold, budget_s, 0.95, 60, comparisons))
    facts = HeatFacts(
        id="",
        started="",
        seconds=raced.seconds,
        ended=raced.ended,
        schedule="turns",
        machine=MACHINE,
        seats=[0, 1],
    )
    timing = Timing(threshold=threshold, budget_s=budget_s)
    return comparison_row(LABELS, Samples(pairs=raced.pairs), facts, timing, comparisons), raced
