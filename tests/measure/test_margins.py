"""What must be shown before a cell passes, and what blocks unasked, on a fake clock."""

import numpy as np
import pytest

from paceline.analysis.margins import margin_for
from paceline.plan.jobs import LEAST_OVERRUN_S
from tests.gate import objections
from tests.measure.simulation import World, blocks, run
from tests.measure.test_gates import cold_starts, rows_of
from tests.measure.test_honesty import MACHINES

LOADED = {"run_s": 0.2, "jitter": 0.05, "process_bias": 0.04}
COLD_BY_DEFAULT = ("load_time", "first_call", "peak_memory")


@pytest.mark.parametrize(
    ("threshold", "given", "margin"),
    [(0.02, None, 0.1), (0.2, None, 0.4), (0.02, 0.03, 0.03), (0.2, 0.05, 0.2)],
)
def test_the_margin_is_a_tenth_or_twice_the_threshold_unless_it_is_given(threshold, given, margin):
    assert margin_for(threshold, given) == pytest.approx(margin)


def test_an_undecided_heat_goes_on_until_it_is_under_the_margin():
    runs = [run(World(seed, **LOADED), 0.02, budget_s=5) for seed in range(20)]
    passed = [result for result, _ in runs if not objections(result)]
    assert len(passed) >= 19
    assert all(result.cells[0].comparison.bound_high < 1.1 for result in passed)
    assert 5 < np.median([timed.seconds for _, timed in runs]) < LEAST_OVERRUN_S


def test_a_heat_that_cannot_show_it_stops_at_its_limit_and_blocks():
    result, timed = run(World(run_s=0.2, process_bias=0.1), 0.002, budget_s=5, margin=0.005)
    assert LEAST_OVERRUN_S < timed.seconds <= 5 + LEAST_OVERRUN_S + 1
    assert [objection.kind for objection in objections(result)] == ["not shown"]


@pytest.mark.long
def test_a_slowdown_at_the_margin_seldom_passes_on_a_loaded_machine():
    worlds = (World(seed, **LOADED) for seed in range(60))
    assert sum(not blocks(world, threshold=0.02, budget_s=5, factor=1.1) for world in worlds) <= 3


@pytest.mark.parametrize(
    ("fault", "metric"),
    [
        ({"late_factor": 3}, "late_latency"),
        ({"stall_s": 1}, "late_latency"),
        ({"leak": 20_000}, "memory_growth"),
        ({"step": 200 << 20}, "memory_growth"),
    ],
)
@pytest.mark.parametrize(("run_s", "late_from"), [(0.002, 1400), (0.1, 25)])
def test_harm_that_starts_late_blocks_unasked(fault, metric, run_s, late_from):
    fault = fault | {"leak": 1_000_000} if "leak" in fault and run_s > 0.01 else fault
    world = World(run_s=run_s, drift=0.05)
    result, _ = run(world, 0.05, budget_s=5, soak_s=10, late_from=late_from, **fault)
    assert [objection.kind for objection in objections(result)] == [f"worse {metric}"]


def test_the_result_says_what_the_long_pair_covered():
    row = run(World(run_s=0.002), 0.05, soak_s=4)[0].cells[0].comparison
    assert row.soak_calls == pytest.approx(1000, rel=0.1)
    assert row.soak_s == pytest.approx(4, rel=0.1)


@pytest.mark.parametrize("run_s", [0.01, 0.2])
def test_neither_noise_nor_one_stall_of_the_machine_is_late_harm(run_s):
    for seed in range(15):
        world = World(seed, run_s, stalls_at=8 + seed, **MACHINES["all"])
        rows = rows_of(run(world, 0.1, budget_s=5, soak_s=10)[0])
        assert all(
            rows[name].bound < rows[name].margin for name in ("late_latency", "memory_growth")
        )


def test_a_slowdown_from_the_first_call_on_is_not_counted_again_as_late():
    result, _ = run(World(run_s=0.002), 0.05, soak_s=2, factor=2)
    assert [objection.kind for objection in objections(result)] == ["slower"]


def test_a_branch_that_mends_a_late_stall_passes():
    baseline = {"late_from": 1500, "stall_s": 2}
    assert not blocks(World(run_s=0.002), threshold=0.05, soak_s=10, baseline=baseline)


def test_a_larger_budget_goes_on_with_a_heat_that_was_not_shown():
    world, options = World(run_s=0.2, process_bias=0.1), {"threshold": 0.002, "margin": 0.005}
    _, timed = run(world, budget_s=30, **options)
    assert len(run(world, budget_s=60, stored=timed, **options)[1].pairs) > len(timed.pairs)


@pytest.mark.parametrize(("together", "seed"), [(True, 0), (False, 0), (False, 1), (False, 2)])
def test_a_leak_ends_its_pair_before_it_fills_the_machine(together, seed):
    result, _ = run(World(seed, run_s=0.001), 0.05, soak_s=10, leak=10**7, together=together)
    assert result.cells[0].comparison.soak_calls < 200


@pytest.mark.parametrize(
    ("change", "harmful"),
    [
        ({"load": 3}, ["load_time"]),
        ({"memory": 1.5}, ["peak_memory"]),
        ({"load": 1.2, "memory": 1.1, "size": 3}, []),
        ({"noise": 0.4}, []),
    ],
)
def test_a_cold_start_blocks_unasked_only_for_gross_harm(change, harmful):
    for seed in range(10):
        readings = cold_starts(seed, default_gates=COLD_BY_DEFAULT, **change)[0]
        assert not any(reading.is_unshown for reading in readings.values())
        assert [n for n, r in readings.items() if r.gates and r.is_harmful] == harmful
