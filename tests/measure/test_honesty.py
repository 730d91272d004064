"""Errors, coverage and power of the product's own heat, on simulated machines."""

import functools
import math

import numpy as np
import pytest
from scipy.stats import binom

from tests.gate import objections
from tests.measure.simulation import World, blocks, heat, run

TRIALS = 150
MACHINES = {
    "drift": {"drift": 0.1},
    "bursts": {"bursts": 0.05},
    "heavy tails": {"heavy_tails": True},
    "process bias": {"process_bias": 0.03},
    "all": {"drift": 0.1, "bursts": 0.05, "heavy_tails": True, "process_bias": 0.01},
}
ALARMS = ("slower", "faster")
METHODS = pytest.mark.parametrize("slices", [True, False], ids=["slices", "whole calls"])


@functools.cache
def cells_on(machine, trials=TRIALS, **options):
    worlds = (World(seed, **MACHINES[machine]) for seed in range(trials))
    return [run(world, **options)[0].cells[0] for world in worlds]


def rows_on(machine, **options):
    return [cell.comparison for cell in cells_on(machine, **options)]


def share(rows, verdict):
    return np.mean([row.verdict == verdict for row in rows])


def assert_within_five_percent(errors):
    """Over all machines; and on each, as far as its fewer trials can show."""
    assert sum(errors.values()) <= 0.05 * TRIALS * len(errors)
    assert max(errors.values()) <= binom.ppf(0.95, TRIALS, 0.05), errors


@pytest.mark.long
@METHODS
def test_identical_branches_rarely_raise_an_alarm_in_any_metric(slices):
    # With next to no threshold, only the interval stands between noise and a verdict.
    def alarms(machine):
        cells = cells_on(machine, threshold=1e-6, slices=slices)
        return sum(any(m.verdict in ("worse", "better") for m in cell.metrics) for cell in cells)

    assert_within_five_percent({name: alarms(name) for name in MACHINES})


@pytest.mark.long
@METHODS
def test_intervals_cover_the_truth_wherever_the_heat_stopped(slices):
    def misses(machine):
        rows = rows_on(machine, factor=1.05, slices=slices)
        return sum(not row.ci_low <= 1.05 <= row.ci_high for row in rows)

    assert_within_five_percent({name: misses(name) for name in MACHINES})


@pytest.mark.long
def test_a_change_at_the_threshold_is_rarely_called_the_same():
    def false_sames(machine):
        return sum(row.verdict == "same" for row in rows_on(machine, threshold=0.05, factor=1.05))

    assert_within_five_percent({name: false_sames(name) for name in MACHINES})


@pytest.mark.long
@pytest.mark.parametrize("machine", MACHINES)
def test_the_estimate_is_centred_and_one_kind_of_noise_does_not_hide_it(machine):
    rows = rows_on(machine, factor=1.05, slices=False)
    assert np.median([row.ratio for row in rows]) == pytest.approx(1.05, abs=0.005)
    assert not share(rows, "faster")
    # That world needs a longer heat, which the next test gives it.
    assert machine == "all" or share(rows, "slower") >= 0.5


@pytest.mark.long
@pytest.mark.parametrize(
    ("factor", "threshold", "budget_s", "verdict"),
    [(1.05, 0.02, 40, "slower"), (1, 0.05, 40, "same"), (1, 0.02, 120, "same")],
)
def test_a_heat_decides_in_the_world_with_every_kind_of_noise(factor, threshold, budget_s, verdict):
    rows = rows_on("all", trials=30, threshold=threshold, budget_s=budget_s, factor=factor)
    assert share(rows, verdict) >= 0.85


@pytest.mark.long
def test_other_comparisons_in_a_run_do_not_make_same_harder_to_show():
    options = {"trials": 60, "threshold": 0.05, "budget_s": 20, "soak_s": 10}
    alone, among = (rows_on("process bias", comparisons=n, **options) for n in (1, 1000))
    assert share(among, "same") >= share(alone, "same") - 0.05 > 0.7


@pytest.mark.long
def test_a_run_of_many_cells_has_one_chance_of_error_between_them():
    runs, cells = 60, 10
    options = {"threshold": 1e-6, "budget_s": 4, "comparisons": cells, "slices": False}
    rows = rows_on("process bias", trials=runs * cells, **options)
    alarms = np.reshape([row.verdict in ALARMS for row in rows], (runs, cells))
    assert alarms.any(axis=1).mean() <= 0.05


@pytest.mark.parametrize(
    ("threshold", "factor", "errors"), [(1e-6, 1, ALARMS), (0.05, 1.05, ["same"])]
)
@pytest.mark.long
def test_raising_the_budget_until_there_is_a_verdict_keeps_the_error_rate(
    threshold, factor, errors
):
    def errs(seed):
        world, timed = World(seed, process_bias=0.03), None
        for budget_s in range(4, 25, 4):
            options = {"threshold": threshold, "budget_s": budget_s, "factor": factor}
            row, timed = heat(world, stored=timed, slices=False, **options)
            if row.verdict != "inconclusive":
                break
        return row.verdict in errors

    assert np.mean([errs(seed) for seed in range(TRIALS)]) <= 0.05


@pytest.mark.long
def test_the_budget_that_inconclusive_asks_for_usually_settles_it():
    settled = []
    for seed in range(40):
        world = World(seed, process_bias=0.03)
        row, timed = heat(world, budget_s=5, factor=1.03)
        if row.verdict == "inconclusive" and (row.budget_needed_s or math.inf) < 300:
            assert f"budget_s: {row.budget_needed_s}" in row.note
            longer, _ = heat(world, budget_s=row.budget_needed_s, factor=1.03, stored=timed)
            settled.append(longer.verdict)
    assert len(settled) > 15
    assert settled.count("slower") >= 0.7 * len(settled)


@pytest.mark.parametrize("budget_s", [0.01, 1, 5])
@pytest.mark.parametrize("run_s", [0.003, 0.2, 20])
def test_twice_the_time_never_passes_on_any_budget(budget_s, run_s):
    worlds = (World(seed, run_s, **MACHINES["all"]) for seed in range(3 if run_s > 1 else 20))
    assert all(blocks(world, threshold=0.02, budget_s=budget_s, factor=2) for world in worlds)


@pytest.mark.parametrize(("machine", "margin"), [("all", 0.5), ("drift", None)])
def test_identical_branches_on_a_tiny_budget_overrun_it_and_pass(machine, margin):
    worlds = [World(seed, **MACHINES[machine]) for seed in range(40)]
    assert sum(blocks(w, threshold=0.02, budget_s=0.1, margin=margin) for w in worlds) <= 2
    assert np.median([world.now for world in worlds]) < 5


@pytest.mark.parametrize("stalls", [{"hiccups": 0.05}, {"hiccup_every": 20}])
@pytest.mark.parametrize(
    ("machine", "run_s", "worse", "blocked"),
    [
        ("all", 0.003, 0.9, 0.9),
        ("drift", 0.06, 0.9, 0.9),
        ("all", 0.06, 0.6, 0.8),
        ("drift", 0.2, 0.1, 0.7),
    ],
)
@pytest.mark.long
def test_a_stall_in_one_call_of_twenty_blocks_or_is_at_least_doubted(
    stalls, machine, run_s, worse, blocked
):
    # A minute of 200 ms calls holds only about seven stalls, which limits any test of them.
    worlds = (World(seed, run_s, **MACHINES[machine]) for seed in range(20))
    results = [run(world, threshold=0.02, budget_s=60, **stalls)[0] for world in worlds]
    means = [result.cells[0].metrics[1] for result in results]
    assert share(means, "worse") >= worse
    assert np.mean([bool(objections(result)) for result in results]) >= blocked
    # The 60 calls that `same` needs hold no stall one time in twenty.
    assert sum(mean.verdict != "worse" and not mean.doubt for mean in means) <= 1
    # The truth is 1.2. A process that ends before its twentieth call meets no periodic stall.
    assert 1.1 < np.median([mean.ratio for mean in means]) < 1.26


@pytest.mark.parametrize("run_s", [0.003, 0.06])
def test_one_stall_of_the_machine_blocks_nothing(run_s):
    worlds = [World(seed, run_s, stalls_at=1 + seed / 10) for seed in range(30)]
    assert not any(blocks(world, threshold=0.02) for world in worlds)
