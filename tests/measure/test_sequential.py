"""Borrowed noise, the soak test's part in the search for stalls, and advice."""

import re

import numpy as np
import pytest

from paceline.analysis import estimates
from paceline.analysis.evidence import CALLS_TO_SEE_STALLS
from paceline.gate import wording
from paceline.store.noise import LENT_PAIRS, Noise
from tests.gate import objections
from tests.measure.simulation import World, heat, run

CALM = {"run_s": 0.01, "process_bias": 0.005}


def lent(deviation=0.01):
    return np.random.default_rng(0).normal(0, deviation, LENT_PAIRS).tolist()


@pytest.mark.parametrize(("factor", "verdict"), [(1, "same"), (1.05, "slower")])
def test_with_borrowed_noise_three_good_pairs_decide(factor, verdict):
    def decided(borrowed):
        options = {"threshold": 0.02, "factor": factor, "borrowed": borrowed, "soak_s": 0.5}
        rows = [heat(World(seed, **CALM), **options)[0] for seed in range(20)]
        assert {row.verdict for row in rows} == {verdict}
        return sum(row.pairs == 3 for row in rows)

    assert decided(lent()) >= decided(()) + 5


def test_nothing_is_borrowed_by_pairs_that_scatter_more_than_the_lenders_did():
    noisy, calm = [-0.02, 0.0, 0.02], [-0.002, 0.0, 0.002]
    assert estimates.typical(noisy, lent()) == estimates.typical(noisy)
    own, helped = estimates.typical(calm), estimates.typical(calm, lent())
    assert helped.freedom > own.freedom
    assert helped.error > own.error


@pytest.mark.parametrize("pairs", [2, 3])
def test_pairs_that_agree_by_chance_do_not_make_a_noisy_machine_look_calm(pairs):
    alpha, borrowed = 0.0002, lent(0.02)
    heats = np.random.default_rng(1).normal(0, 0.02, (4000, pairs)).tolist()
    found = (estimates.typical(values, borrowed).interval(alpha) for values in heats)
    assert sum(each.verdict(0.02) != "inconclusive" for each in found if each.low > 1) <= 1


@pytest.mark.long
@pytest.mark.parametrize(
    "today", [{"process_bias": 0.01}, {"process_bias": 0.015, "jitter": 0.03}, {"bursts": 0.05}]
)
def test_the_guarantees_hold_on_a_machine_that_is_noisier_than_it_was(today):
    def verdicts(factor):
        options = {"threshold": 0.02, "budget_s": 8, "factor": factor, "borrowed": lent(0.005)}
        return [heat(World(seed, **today), **options)[0].verdict for seed in range(100)]

    assert verdicts(1.02).count("same") <= 5
    assert verdicts(1).count("slower") <= 1


def test_only_like_calls_lend_and_a_damaged_record_lends_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    noise = Noise("machine")
    noise.add(1e6, [0.01, -0.01])
    noise.add(1e8, [0.2, -0.2])
    assert (noise.lend(2e6), noise.lend(1e7), Noise("other").lend(1e6)) == ([0.01, -0.01], [], [])
    noise.path.write_text("[{")
    assert noise.lend(1e6) == []


def test_a_slow_model_gets_its_verdict_from_few_calls_and_soaks_until_a_stall_would_show():
    result, timed = run(World(run_s=0.3, jitter=0.002), 0.02, budget_s=60, soak_s=10)
    [cell] = result.cells
    in_heat = sum(pair[1].calls for pair in timed.pairs)
    assert (cell.comparison.verdict, wording.doubt(cell)) == ("same", "")
    assert in_heat < 20
    assert in_heat + cell.comparison.soak_calls == CALLS_TO_SEE_STALLS


@pytest.mark.long
@pytest.mark.parametrize("stalls", [{"hiccup_every": 20}, {"hiccups": 0.05}])
def test_a_stall_that_the_first_pairs_miss_is_not_passed_as_harmless(stalls):
    worlds = (World(seed, run_s=0.1, jitter=0.002) for seed in range(20))
    results = [run(world, 0.02, budget_s=60, soak_s=10, **stalls)[0] for world in worlds]
    # Sixty calls hold no stall one time in twenty.
    assert sum(not objections(result) for result in results) <= 2


@pytest.mark.parametrize("budget_s", [0.1, 5, 60])
@pytest.mark.parametrize(
    "machine", [{"run_s": 8}, {"process_bias": 0.02}, {"process_bias": 0.5}, {"jitter": 0.002}]
)
def test_advice_is_one_sentence_with_no_absurd_figure(machine, budget_s):
    results = [run(World(s, **machine), 0.02, budget_s, factor=1.019)[0] for s in range(3)]
    undecided = [
        r
        for r in results
        if wording.doubt(r.cells[0]) and r.cells[0].comparison.verdict == "inconclusive"
    ]
    assert undecided
    for result in undecided:
        [cell], row = result.cells, result.cells[0].comparison
        assert re.fullmatch(r"(it is between|\d+ measurements? could not)[^;]+; [^;]+", row.note)
        assert (row.budget_needed_s or 0) <= max(300, 5 * row.heat_s, 20 * row.heat_s / row.pairs)
        said = " ".join(map(str, [row.note, wording.doubt(cell), *objections(result)]))
        assert all(float(percent) <= 100 for percent in re.findall(r"([\d.]+)%", said))


@pytest.mark.parametrize("sign", [1, -1])
def test_the_allowance_for_slices_widens_a_change_but_does_not_explain_it_away(sign):
    def ends(error, slack):
        found = estimates.Estimate(sign * 0.1, error, 1000, slack).interval(0.05)
        return sorted(sign * np.log([found.low, found.high]))

    assert ends(0, 0.01) == pytest.approx([0.09, 0.11])
    (inner, outer), bare = ends(0.05, 0.01), ends(0.05, 0)
    assert (inner, outer) == pytest.approx((0.9 * bare[0], bare[1] + 0.01))
    assert inner > 0
