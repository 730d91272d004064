"""The heat's schedule, on a fake clock."""

import numpy as np
import pytest

from paceline.analysis.estimates import Interval
from paceline.judge.comparisons import noise_warnings
from paceline.measure import sides, warmup
from paceline.measure.pairs import ProcessPairs
from paceline.plan.jobs import Heat
from paceline.store.records import HeatFacts, Samples
from tests.measure.simulation import MACHINE, World, heat, runner


@pytest.mark.parametrize(
    ("interval", "verdict"),
    [
        ((1.03, 1.001, 1.06), "slower"),
        ((0.97, 0.94, 0.999), "faster"),
        ((1.01, 1.005, 1.015), "same"),
        ((1.015, 1.005, 1.025), "inconclusive"),
        ((1.05, 0.99, 1.11), "inconclusive"),
    ],
)
def test_an_interval_is_judged_against_one_and_against_the_threshold(interval, verdict):
    assert Interval(*interval).verdict(0.02) == verdict


@pytest.mark.parametrize(("factor", "verdict"), [(2, "slower"), (0.5, "faster"), (1, "same")])
def test_a_clear_case_stops_early(factor, verdict):
    row, timed = heat(World(run_s=0.01), threshold=0.02, budget_s=60, factor=factor)
    assert (row.verdict, timed.is_settled) == (verdict, True)
    assert row.ratio == pytest.approx(factor, rel=0.01)
    assert timed.seconds < 10


@pytest.mark.parametrize("run_s", [20e-6, 1e-3, 0.1, 3])
def test_models_of_any_speed_get_several_pairs_within_the_budget(run_s):
    # With the usual margin, so few pairs would leave a doubt, and the heat would overrun.
    budget_s = 80 if run_s > 1 else 5
    row, timed = heat(World(run_s=run_s, process_bias=0.02), budget_s=budget_s, margin=0.5)
    assert not timed.is_settled
    assert 0.6 * budget_s < timed.seconds <= budget_s
    assert row.pairs >= 3
    assert sum(timed.pairs[0][0].turns[0]) / 1e9 < max(0.005, 2 * run_s)


def test_a_model_too_slow_for_the_budget_is_measured_once_and_inconclusive():
    row, _ = heat(World(run_s=10), budget_s=5, factor=2)
    assert (row.pairs, row.verdict) == (1, "inconclusive")
    assert row.budget_needed_s > 200


@pytest.mark.parametrize("slow_runs", [1, 3, 25])
def test_warm_up_is_found_and_dropped_in_every_process(slow_runs):
    _, timed = heat(World(run_s=0.001, slow_first_runs=slow_runs))
    for samples in (samples for pair in timed.pairs for samples in pair.values()):
        assert len(samples.warmup) >= slow_runs
        assert np.max(samples.turns) < 1.5e6


def test_a_process_that_keeps_speeding_up_has_not_settled():
    assert not warmup.has_settled([100, 80, 64, 51, 41, 33, 26, 21])
    assert warmup.has_settled([100, 50, 51, 90, 49, 50, 52, 50])


def test_turns_come_in_random_order():
    world = World()
    heat(world, threshold=1e-6, slices=False)
    repeats = np.mean(np.diff(world.order) == 0)
    assert 0.15 < repeats < 0.45


def test_sides_that_do_not_fit_together_alternate_as_whole_processes(monkeypatch):
    world = World()
    monkeypatch.setattr(sides, "free_memory", lambda: 150)
    assert not sides.fit_together(runner(world).sides)
    monkeypatch.setattr(sides, "free_memory", lambda: 300)
    assert sides.fit_together(runner(world).sides)
    row, _ = heat(world, together=False, factor=2)
    assert (row.verdict, world.most_alive) == ("slower", 1)


def test_a_side_that_dies_midway_leaves_the_other_timed_alone():
    world = World(process_bias=0.1)
    pair_runner = runner(world, dies_at=2.5)
    timed = ProcessPairs(pair_runner, Heat(0.01, 20, 0.95)).run()
    assert pair_runner.failures == {1: "the worker was killed by SIGSEGV"}
    assert [list(pair) for pair in timed.pairs] == [[0]] * 5
    assert not world.alive


def test_a_change_in_the_tail_is_reported_beside_the_median():
    row, _ = heat(World(run_s=0.0001), threshold=0.05, hiccups=0.05, memory=200)
    assert (row.verdict, row.p99_verdict) == ("same", "slower")


def test_too_few_samples_say_nothing_of_the_tail():
    row, _ = heat(World(run_s=0.2), hiccups=0.05)
    assert (row.p99_ratio, row.p99_verdict) == (None, "")


@pytest.mark.parametrize(
    ("machine", "jitter", "advice"),
    [
        ({}, 0.01, None),
        ({"steal": 0.2}, 0.01, "dedicated host"),
        ({"foreign": 0.5}, 0.01, "other programs used 50%"),
        ({"governor": "powersave"}, 0.3, "try `performance`"),
    ],
)
def test_a_noisy_machine_gets_a_warning_with_what_to_try(machine, jitter, advice):
    _, timed = heat(World(jitter=jitter))
    facts = HeatFacts.model_construct(machine=MACHINE.model_copy(update=machine), sides=[0, 1])
    warnings = noise_warnings(Samples(pairs=timed.pairs), facts)
    assert [advice in warning for warning in warnings] == ([True] if advice else [])


def test_where_calls_are_noisy_and_pairs_are_dear_half_of_the_budget_goes_to_slices():
    def sliced_s(seed):
        world = World(seed, run_s=0.35, start_s=0.5, jitter=0.02, drift=0.1)
        _, timed = heat(world, threshold=1e-6, budget_s=40)
        return sum(c.wall_ns for p in timed.pairs for s in p.values() for c in s.sliced) / 1e9

    assert np.median([sliced_s(seed) for seed in range(15)]) > 20


def test_pairs_are_short_where_processes_differ_and_long_where_calls_do():
    def calls_in_a_pair(**noise):
        worlds = (World(seed, run_s=0.01, start_s=0.3, **noise) for seed in range(10))
        runs = (heat(world, threshold=1e-6, budget_s=20, margin=0.5)[1] for world in worlds)
        return np.median([pair[1].calls for timed in runs for pair in timed.pairs])

    assert calls_in_a_pair(jitter=0.05) > 3 * calls_in_a_pair(jitter=0.005, process_bias=0.02)


def test_a_later_warm_up_of_long_calls_ends_at_the_first_fast_one():
    world = World(run_s=0.2, slow_first_runs=3, jitter=0)
    pair_runner = runner(world)
    cold = pair_runner.pair(lambda *_: False)
    still_cold = pair_runner.pair(lambda *_: False)
    world.slow_first_runs = 0
    warm = pair_runner.pair(lambda *_: False)
    assert [len(pair[0].warmup) for pair in (cold, still_cold, warm)] == [8, 3, 1]
