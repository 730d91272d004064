"""Workers that only pretend, on a clock that only they move."""

import math
import random
from dataclasses import dataclass, field
from pathlib import Path

from paceline.config.keys import Timing
from paceline.gate.objections import decide
from paceline.judge.comparisons import Compared
from paceline.judge.result import CellResult, Provenance, RunResult, SummaryRow
from paceline.measure.pairs import ProcessPairs
from paceline.measure.process import WorkerError
from paceline.measure.sides import Side
from paceline.measure.soak import time_and_soak
from paceline.measure.stack import Stack
from paceline.measure.stopping import Sampled
from paceline.measure.turns import PairRunner
from paceline.plan.jobs import Heat
from paceline.plugins.loading import built_in
from paceline.plugins.metric import ALWAYS_GATED
from paceline.store.records import HeatFacts, Machine, Samples, SlicedCall
from tests.gate import objections

LABELS = {"model": "m", "shape": "s", "device": "d", "baseline": "a", "branch": "b"}
MACHINE = Machine(cpu="c", hardware="h", system="s", affinity=[0], governor=None, load=0)


@dataclass
class World:
    seed: int = 0
    run_s: float = 0.06
    start_s: float = 0.15
    tick_s: float = 0.012  # no slice is shorter, and a long one is quicker to simulate
    jitter: float = 0.01
    drift: float = 0.0  # of the machine's speed, in a second
    bursts: float = 0.0  # the chance, at each run, that a busy spell starts or ends
    heavy_tails: bool = False
    process_bias: float = 0.0
    slow_first_runs: int = 0
    stalls_at: float = math.inf  # the machine freezes once, for a second
    now: float = 0.0
    level: float = 0.0
    is_busy: bool = False
    alive: list = field(default_factory=list)
    most_alive: int = 0
    order: list = field(default_factory=list)

    def __post_init__(self):
        self.rng = random.Random(self.seed)

    def own_noise(self):
        """What belongs to one call, and so is cancelled by no schedule."""
        noise = self.rng.gauss(0, self.jitter)
        if self.heavy_tails:
            noise += math.log1p(0.02 * (self.rng.paretovariate(1.2) - 1))
        return math.exp(noise)

    def work(self, runs, steps=1.0):
        """The seconds for that many runs' work, while the machine moves on by `steps` runs."""
        rng = self.rng
        spread = self.drift * math.sqrt(self.run_s * steps)
        self.level += rng.gauss(0, spread) - 0.01 * steps * self.level
        self.is_busy ^= rng.random() < self.bursts * steps
        seconds = self.run_s * runs * math.exp(self.level + self.is_busy * rng.uniform(0.3, 0.7))
        if self.now > self.stalls_at:
            seconds, self.stalls_at = seconds + 1, math.inf
        self.now += seconds
        return seconds


class FakeWorker:
    def __init__(self, side):
        self.side, self.world = side, side.world
        self.bias = math.exp(self.world.rng.gauss(0, self.world.process_bias))
        self.runs, self.is_paused = 0, False

    def __enter__(self):
        self.world.alive.append(self)
        self.world.most_alive = max(self.world.most_alive, len(self.world.alive))
        self.world.now += self.world.start_s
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
        if self.world.now > self.side.dies_at:
            raise WorkerError("the worker was killed by SIGSEGV")
        self.world.order.append(self.side.index)
        return [self._once() for _ in range(count)]

    def peak_memory(self):
        return self.side.peak_memory_bytes + self.side.step * (self.runs > self.side.late_from)

    def held_memory(self):
        return [10**8 + self.side.leak * max(0, self.runs - self.side.late_from)] * 2

    def busy_waits(self):
        return False

    def prepare_slices(self):
        return ""

    def sliced_call(self, slice_ns, has_times):
        left, cpu_s = self._work() * self.side.in_slices, 0.0
        self.world.now += (asleep_s := self.side.sleep_s)
        while True:
            runs = min(left, max(slice_ns / 1e9, self.world.tick_s) / self.world.run_s)
            cpu_s, left = cpu_s + self.world.work(runs, runs), left - runs
            if left <= 0:
                break
            yield None
        wall_ns, cpu_ns = round((cpu_s + asleep_s) * 1e9), round(cpu_s * 1e9)
        yield SlicedCall(wall_ns=wall_ns, cpu_ns=cpu_ns, waited=bool(asleep_s))

    def _once(self):
        self.world.now += self.side.sleep_s
        return round((self.world.work(self._work()) + self.side.sleep_s) * 1e9)

    def _work(self):
        self.runs += 1
        cold = 3 if self.runs <= self.world.slow_first_runs else 1
        is_due = self.runs % self.side.hiccup_every == 0
        hiccup = 5 if is_due or self.world.rng.random() < self.side.hiccups else 1
        hiccup *= self.side.late_factor if self.runs > self.side.late_from else 1
        hiccup += self.side.stall_s / self.world.run_s * (self.runs == self.side.late_from)
        return self.side.factor * self.bias * cold * hiccup * self.world.own_noise()


@dataclass(frozen=True)
class FakeSide(Side):
    world: World
    factor: float = 1.0
    hiccups: float = 0.0
    dies_at: float = math.inf
    hiccup_every: float = math.inf
    sleep_s: float = 0.0
    in_slices: float = 1.0  # how much longer a sliced call is
    leak: int = 0  # bytes a call
    # From this call on a worker leaks, and is slower by a factor. In this call, it stalls.
    late_from: int = 0
    late_factor: float = 1.0
    stall_s: float = 0.0
    step: int = 0  # bytes that it takes once, then

    def start(self):
        return FakeWorker(self)

    def pin(self, worker, cpus):
        pass


def runner(world, together=True, memory=100, slices=True, baseline=None, **branch):
    def side(index, memory, **behaviour):
        return FakeSide(index, Stack(""), {"threads": 1}, "", "", memory, 60, world, **behaviour)

    sides = [side(0, 100, **(baseline or {})), side(1, memory, **branch)]
    rng, why_whole = random.Random(world.seed), "" if slices else "they are off"
    return PairRunner(sides, together, 3, rng, lambda: world.now, why_whole=why_whole)


def heat(world, **options):
    """The row that a report would show, and the timed pairs behind it."""
    result, timed = run(world, **options)
    return result.cells[0].comparison, timed


def run(
    world,
    threshold=0.01,
    budget_s=10,
    comparisons=1,
    stored=None,
    gates=None,
    margin=None,
    soak_s=0,
    off=(),
    borrowed=(),
    **options,
):
    """The product's own loop and report, on one simulated comparison."""
    pair_runner, metrics = runner(world, **options), built_in().metrics
    if gates is not None or soak_s:
        pair_runner.logs = Path("unused")
    of_soak = [metric for metric in metrics.values() if metric.from_soak]
    by_default = tuple(m.name for m in of_soak if soak_s and m.name not in (*off, *(gates or {})))
    settings = {"gates": gates or {}, "default_gates": by_default, "margin": margin}
    spec = Heat(threshold, budget_s, 0.95, 60, comparisons, soak_s=soak_s, **settings)
    further = [metrics[name] for name in spec.gates if name not in ALWAYS_GATED]
    of_pairs = [m for m in further if not (m.from_cold_starts or m.from_soak)]
    timed = Sampled(stored.pairs, stored.seconds) if stored else Sampled()
    pairs = ProcessPairs(pair_runner, spec, of_pairs, timed, borrowed=list(borrowed))
    pairs.lender = lambda _: list(borrowed)
    soaked = time_and_soak(pairs, of_soak, None)
    facts = HeatFacts(
        id="",
        started="",
        seconds=timed.seconds,
        schedule="turns",
        machine=MACHINE,
        sides=[0, 1],
        why_whole=pair_runner.why_whole,
        is_settled=timed.is_settled,
        comparisons=comparisons,
    )
    timing = Timing(threshold=threshold, budget_s=budget_s)
    samples = Samples(pairs=timed.pairs, soak=soaked.pairs, borrowed=pairs.borrowed)
    summary = SummaryRow(model="m", shape="s", branch="b", device="d", status="ok")
    cell = CellResult(summary=summary, provenance=Provenance())
    Compared(LABELS, samples, facts, timing, spec).add_to(cell, metrics.values())
    fields = {"plan": "", "paceline_version": "", "config": {}, "warnings": []}
    return decide(RunResult(**fields, threshold=threshold, cells=[cell])).result, timed


def blocks(world, **options):
    return bool(objections(run(world, **options)[0]))
