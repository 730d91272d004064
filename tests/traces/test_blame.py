from collections import Counter

import numpy as np
import pytest

from paceline.diagnose.blame import NO_OPERATOR, OUTSIDE, blame, operator_times
from paceline.measure.profile import kept_turns, summarize
from paceline.measure.traces.attribution import inferences
from paceline.store.records import Node, Profile, WorkerSamples
from paceline.support.errors import PacelineError
from tests.traces.made import ort_run, read

BERT = {"MatMul": 8000, "Attention": 1500, "Gelu": 500}


def profile(times, seed=0, drift=0.0, outside=10.0, provider="CPU"):
    """Three processes of twenty rounds; `drift` scales each process and each round."""
    rng = np.random.default_rng(seed)
    speed = np.exp(rng.normal(0, drift, (3, 1, 1)) + rng.normal(0, drift, (3, 20, 1)))
    self_us = speed * np.array(list(times.values())) * rng.normal(1, 0.01, (3, 20, len(times)))
    nodes = [Node(name=f"{op}_0", operator=op, provider=provider, calls=1) for op in times]
    return Profile(nodes=nodes, self_us=self_us.tolist(), outside_us=[[outside] * 20] * 3)


def test_drift_between_profiles_is_not_blamed_on_the_biggest_operator():
    slowed = BERT | {"Gelu": 800}
    tops = [
        blame(profile(BERT, seed, 0.1), profile(slowed, seed + 500, 0.1), 1.03).operators[0].name
        for seed in range(100)
    ]
    assert "MatMul" not in tops
    assert tops.count("Gelu") >= 95


def test_the_biggest_operator_is_blamed_when_it_is_at_fault():
    found = blame(profile(BERT, 1, 0.05), profile(BERT | {"MatMul": 8400}, 2, 0.05), 1.04)
    assert (found.operators[0].name, found.nodes[0].name) == ("MatMul", "MatMul_0 (MatMul)")
    assert found.operators[0].share == pytest.approx(1, abs=0.15)
    assert sum(change.share for change in found.operators) == pytest.approx(1)


def test_a_speed_up_is_credited_to_the_operator_that_shrank():
    found = blame(profile(BERT, 1), profile(BERT | {"Attention": 500}, 2), 0.9)
    assert found.operators[0].name == "Attention"
    assert found.operators[0].delta_ms == pytest.approx(-1, abs=0.05)


@pytest.mark.parametrize("outside", [10, 5000])
def test_time_that_no_operator_took_is_not_given_to_one(outside):
    found = blame(profile(BERT, 1), profile(BERT, 2, outside=outside), 1.5)
    assert found.operators[0].name == OUTSIDE


def tops(branch_times, ratio, drift=0.1, **branch):
    sides = (
        (profile(BERT, s, drift), profile(branch_times, s + 500, drift, **branch))
        for s in range(100)
    )
    return Counter(blame(*pair, ratio).top for pair in sides)


@pytest.mark.parametrize("outside", [10, 510], ids=["unseen by the profile", "seen"])
def test_a_small_change_outside_the_operators_is_not_lost_in_drift(outside):
    assert tops(BERT, 1.05, outside=outside)[OUTSIDE] >= 95


@pytest.mark.parametrize(("operator", "us"), [("MatMul", 8500), ("Gelu", 1000)])
def test_a_small_change_in_one_operator_is_named_through_drift(operator, us):
    assert tops(BERT | {operator: us}, 1.05)[operator] >= 95


def test_no_operator_stands_out_when_all_slow_alike():
    slowed = {operator: 1.5 * us for operator, us in BERT.items()}
    assert tops(slowed, 1.5, drift=0.02) == {NO_OPERATOR: 100}


def test_time_between_the_operators_is_outside_them():
    before, after = profile(BERT, 1, 0.1), profile(BERT, 2, 0.1)
    before.between_us, after.between_us = [[100.0] * 20] * 3, [[1100.0] * 20] * 3
    found = blame(before, after, 1.1)
    assert (found.top, found.operators[0].share) == (OUTSIDE, pytest.approx(1, abs=0.15))


def test_a_graphs_only_operator_is_named():
    found = blame(profile({"LRN": 3000}, 1, 0.02), profile({"LRN": 9000}, 2, 0.02), 3)
    assert found.top == "LRN"


@pytest.mark.parametrize(("us", "outside", "ratio"), [(3825, 270, 0.86), (4370, 90, 0.935)])
def test_case_69_an_operator_that_is_nearly_all_of_the_time_is_named(us, outside, ratio):
    def top(seed):
        before = profile({"Where": 4500}, seed, 0.02, outside=270)
        after = profile({"Where": us}, seed + 500, 0.02, outside=outside)
        return blame(before, after, ratio, ratio + 0.015).top

    assert Counter(map(top, range(100)))["Where"] >= 95


@pytest.mark.parametrize(
    ("branch", "outside", "guilty"), [({"Add": 100}, 350, OUTSIDE), ({"Add": 350}, 100, "Add")]
)
def test_an_error_in_the_heats_ratio_is_not_laid_on_the_largest_operator(branch, outside, guilty):
    def top(seed):
        before = profile({"Where": 4800, "Add": 100}, seed, 0.02, outside=100)
        after = profile({"Where": 4800} | branch, seed + 500, 0.02, outside=outside)
        # The truth is 1.05.
        return blame(before, after, 1.08, 1.04).top

    assert set(map(top, range(100))) == {guilty}


def test_a_lost_fusion_and_a_moved_node_are_named():
    unfused = {"MatMul": 9000, "Softmax": 1500, "Gelu": 500}
    found = blame(profile(BERT, provider="CUDA"), profile(unfused), 1.1)
    assert [change.name for change in found.operators if change.vanished] == ["Attention"]
    assert [change.name for change in found.operators if change.appeared] == ["Softmax"]
    assert "Gelu_0: CUDA to CPU" in found.moved


def trace(durations):
    """Each inference is a Loop with two Adds inside it."""
    events, start = [], 0
    for us in durations:
        events += ort_run(start, us + 10, ("Loop", 1, us), ("Add", 2, 10), ("Add", 20, 10))
        start += us + 20
    return inferences(read(events))


def test_warm_up_and_lead_in_are_dropped_and_nested_time_counts_once():
    samples = WorkerSamples(warmup=[1], lead_in=1, turns=[[1, 115_000], [1, 115_000]])
    summary = summarize([kept_turns(trace([90_000, 500, 100, 500, 100]), samples)])
    times = {t.operator: (t.calls, t.self_ms, t.share) for t in operator_times(summary)}
    assert times == {"Loop": (1, 0.08, 0.8), "Add": (2, 0.02, 0.2)}
    assert summary.outside_us == [[5, 5]]


def test_a_trace_that_lost_inferences_is_refused():
    with pytest.raises(PacelineError, match="2 inferences for 3 calls"):
        kept_turns(trace([100, 100]), WorkerSamples(warmup=[1], turns=[[1], [1]]))
