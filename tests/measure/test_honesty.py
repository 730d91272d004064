"""False alarms and coverage, of the real heat and statistics on simulated machines."""

import functools
import math

import numpy as np
import pytest
from scipy.stats import binom

from paceline.measure import statistics
from tests.measure.simulation import World, heat

TRIALS = 150
MACHINES = {
    "drift": {"drift": 0.1},
    "bursts": {"bursts": 0.05},
    "heavy tails": {"heavy_tails": True},
    "process bias": {"process_bias": 0.03},
    "all": {"drift": 0.1, "bursts": 0.05, "heavy_tails": True, "process_bias": 0.01},
}
ALARMS = ("slower", "faster")


@functools.cache
def rows_on(machine, threshold, factor):
    worlds = (World(seed, **MACHINES[machine]) for seed in range(TRIALS))
    return [heat(world, threshold=threshold, factor=factor)[0] for world in worlds]


def assert_within_five_percent(errors):
    """Over all machines; and on each, as far as its fewer trials can show."""
    assert sum(errors.values()) <= 0.05 * TRIALS * len(errors)
    assert max(errors.values()) <= binom.ppf(0.95, TRIALS, 0.05), errors


def test_identical_branches_rarely_raise_an_alarm():
    # With next to no threshold, only the interval stands between noise and a verdict.
    assert_within_five_percent(
        {name: sum(row.verdict in ALARMS for row in rows_on(name, 1e-6, 1)) for name in MACHINES}
    )


def test_intervals_cover_the_truth_wherever_the_heat_stopped():
    assert_within_five_percent(
        {
            name: sum(not row.ci_low <= 1.05 <= row.ci_high for row in rows_on(name, 0.01, 1.05))
            for name in MACHINES
        }
    )


@pytest.mark.parametrize("machine", MACHINES)
def test_the_estimate_is_centred_and_one_kind_of_noise_does_not_hide_it(machine):
    rows = rows_on(machine, 0.01, 1.05)
    assert np.median([row.ratio for row in rows]) == pytest.approx(1.05, abs=0.005)
    assert not [row for row in rows if row.verdict == "faster"]
    if machine != "all":
        assert sum(row.verdict == "slower" for row in rows) >= 0.5 * TRIALS


def sequential_interval(values, comparisons):
    for count in statistics.LOOKS:
        if count < len(values) and statistics.may_stop(values[:count], 1e-6, 0.95, comparisons):
            return statistics.interval(
                values[:count], statistics.look_alpha(0.95, comparisons, False)
            )
    return statistics.interval(values, statistics.look_alpha(0.95, comparisons, True))


@pytest.mark.parametrize("pairs", [4, 9, 30])
def test_a_run_of_many_cells_has_one_chance_of_error_between_them(pairs):
    runs = np.random.default_rng(pairs).normal(0, 0.02, (300, 20, pairs))
    missed = [
        any(not found.low <= 1 <= found.high for found in (sequential_interval(c, 20) for c in run))
        for run in runs
    ]
    assert 0 < np.mean(missed) <= 0.05


def test_every_look_together_spends_no_more_than_the_stated_error():
    early, final = (statistics.look_alpha(0.95, 7, is_final) for is_final in (False, True))
    assert 7 * (len(statistics.LOOKS) * early + final) == pytest.approx(0.05)


def test_the_budget_that_inconclusive_asks_for_usually_settles_it():
    settled = []
    for seed in range(40):
        row, _ = heat(World(seed, process_bias=0.03), budget_s=5, factor=1.03)
        if row.verdict == "inconclusive" and (row.budget_needed_s or math.inf) < 300:
            assert f"budget_s: {row.budget_needed_s}" in row.note
            world = World(seed + 1000, process_bias=0.03)
            settled.append(heat(world, budget_s=row.budget_needed_s, factor=1.03)[0].verdict)
    assert len(settled) > 15
    assert settled.count("slower") >= 0.7 * len(settled)
