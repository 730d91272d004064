import numpy as np
import pytest

from paceline.errors import PacelineError
from paceline.measure.profile import kept_turns, summarize
from paceline.records import Node, Profile, Stint
from paceline.traces.attribution import inferences
from paceline.traces.blame import OUTSIDE, blame, operator_times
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
    stint = Stint(warmup=[1], lead_in=1, turns=[[1, 115_000], [1, 115_000]])
    summary = summarize([kept_turns(trace([90_000, 500, 100, 500, 100]), stint)])
    times = {t.operator: (t.calls, t.self_ms, t.share) for t in operator_times(summary)}
    assert times == {"Loop": (1, 0.08, 0.8), "Add": (2, 0.02, 0.2)}
    assert summary.outside_us == [[5, 5]]


def test_a_trace_that_lost_inferences_is_refused():
    with pytest.raises(PacelineError, match="2 inferences for 3 calls"):
        kept_turns(trace([100, 100]), Stint(warmup=[1], turns=[[1], [1]]))
