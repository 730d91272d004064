"""The metrics beyond latency, and their gates, on simulated samples."""

import math
import random
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from paceline.analysis.evidence import Evidence
from paceline.analysis.soak import growth_per_call
from paceline.analysis.tails import Tails
from paceline.gate import wording
from paceline.measure.cold_starts import compare_starts
from paceline.measure.sides import SideError
from paceline.plan.jobs import Heat
from paceline.plugins.loading import built_in
from paceline.render.junit import junit_xml
from paceline.render.markdown import markdown_report
from paceline.render.terminal import terminal_report
from paceline.store.records import WorkerSamples
from paceline.workflow.check import metric_lines
from tests.gate import objections
from tests.history import listed
from tests.measure.simulation import MACHINE, World, run

METRICS = built_in().metrics
COLD = [metric for metric in METRICS.values() if metric.from_cold_starts]
EVERY_COLD_GATE = {metric.name: metric.threshold for metric in COLD}
MIB = 2**20


def rows_of(result):
    return {row.metric: row for row in result.cells[0].metrics}


def objects(reading):
    return reading.gates and (reading.is_harmful or reading.is_unshown)


def cold_starts(
    seed=0, gates=None, budget_s=60, stored=None, pair_s=1.0, noise=0.1, default_gates=(), **factors
):
    """The product's loop, on starts whose branch differs by `factors`."""
    rng, now = random.Random(seed), [0.0]

    def start(load=1.0, memory=1.0, size=1.0, card=1.0):
        return WorkerSamples(
            load_ns=round(2e8 * load * rng.lognormvariate(0, noise)),
            first_call_ns=round(2e7 * rng.lognormvariate(0, noise)),
            peak_memory_bytes=round(400 * MIB * memory * rng.lognormvariate(0, 0.001)),
            artifact_bytes=round(100 * MIB * size),
            device_memory_bytes=round(300 * MIB * card),
        )

    def next_pair():
        now[0] += pair_s
        return {0: start(), 1: start(**factors)}

    spec = Heat(0.02, budget_s, 0.95, gates=gates or {}, default_gates=default_gates)
    pairs, facts = compare_starts(next_pair, spec, COLD, stored, lambda: now[0])
    evidence = Evidence(pairs, spec)
    return {metric.name: metric.compare(evidence) for metric in COLD}, pairs, facts


@pytest.mark.parametrize(
    ("change", "metric"),
    [
        ({"load": 2}, "load_time"),
        ({"memory": 1.1}, "peak_memory"),
        ({"size": 2}, "artifact_size"),
        ({"card": 1.2}, "device_memory"),
    ],
)
def test_a_worse_cold_start_blocks_by_its_own_metric_and_only_if_that_gates(change, metric):
    for seed in range(10):
        gated = cold_starts(seed, EVERY_COLD_GATE, **change)[0]
        assert [name for name, reading in gated.items() if objects(reading)] == [metric]
    ungated = cold_starts(**change)[0][metric]
    assert ungated.is_worse
    assert not objects(ungated)


def test_identical_cold_starts_seldom_block_even_at_thresholds_inside_their_noise():
    gates = dict.fromkeys(EVERY_COLD_GATE, 0.01)
    runs = [cold_starts(seed, gates, budget_s=20, noise=0.2)[0] for seed in range(200)]
    assert sum(any(reading.is_harmful for reading in found.values()) for found in runs) <= 5


def test_ungated_cold_starts_stay_few_unless_something_looks_worse():
    assert len(cold_starts(pair_s=0.1, noise=0.01)[1]) == 3
    assert len(cold_starts(pair_s=5, noise=0.01)[1]) == 1
    readings, pairs, _ = cold_starts(pair_s=5, load=100)
    assert readings["load_time"].is_worse
    assert len(pairs) == 3


def test_a_gate_on_a_model_that_takes_minutes_to_load_still_gets_its_verdict():
    readings = cold_starts(gates={"peak_memory": 0.05}, pair_s=200, memory=1.45)[0]
    assert readings["peak_memory"].is_harmful


def test_a_larger_budget_adds_to_undecided_cold_starts_and_leaves_decided_ones():
    gates = {"load_time": 0.05}
    _, pairs, facts = cold_starts(1, gates, budget_s=12, noise=0.15)
    assert not facts.is_settled
    _, more, later = cold_starts(2, gates, budget_s=1200, stored=(pairs, facts), noise=0.15)
    assert more[: len(pairs)] == pairs
    assert later.is_settled
    assert cold_starts(3, gates, budget_s=12000, stored=(more, later))[1] == more


def test_a_cold_start_that_fails_leaves_no_samples_and_names_its_side():
    def next_pair():
        raise SideError(1, "it cannot load")

    pairs, facts = compare_starts(next_pair, Heat(0.02, 60, 0.95), COLD)
    assert (pairs, facts.failures) == ([], {1: "it cannot load"})


def test_a_gate_whose_cold_starts_are_missing_blocks():
    result, _ = run(World(run_s=0.002), gates={"load_time": 0.1})
    assert "was not measured (load_time)" in objections(result)[0].evidence


def test_a_change_below_the_floor_is_the_same_whatever_its_ratio():
    def pairs(baseline_ms, branch_ms):
        sides = (WorkerSamples(load_ns=round(ms * 1e6)) for ms in (baseline_ms, branch_ms))
        return [dict(enumerate(sides))] * 5

    spec = Heat(0.02, 60, 0.95, gates={"load_time": 0.25})
    small, large = (
        METRICS["load_time"].compare(Evidence(pairs(0.2, ms), spec)) for ms in (0.6, 20)
    )
    assert (small.finding.verdict, small.finding.interval.ratio) == ("same", pytest.approx(3))
    assert (large.is_harmful, large.finding.interval.ratio) == (True, pytest.approx(100))


@given(
    calls=st.lists(st.integers(0, 5000), min_size=4, max_size=40, unique=True).map(sorted),
    step_at=st.integers(0, 5000),
    leak=st.sampled_from([0, 10_000]),
)
def test_growth_is_the_leak_and_never_an_arena_that_grew_once(calls, step_at, leak):
    points = [(n, MIB + 64 * MIB * (n >= step_at), MIB + leak * n) for n in calls]
    assert growth_per_call(points) == pytest.approx(leak)


def test_growth_needs_three_stretches_and_ignores_a_counter_that_cannot_be_read():
    assert math.isnan(growth_per_call([(n, MIB, MIB) for n in range(3)]))
    assert growth_per_call([(n, MIB - 5 * n, 0) for n in range(9)]) == -5


@pytest.mark.parametrize("run_s", [0.002, 0.2])
def test_a_leak_blocks_though_the_baseline_does_not_grow_at_all(run_s):
    result, _ = run(World(run_s=run_s), 0.05, gates={"memory_growth": 0.25}, soak_s=10, leak=60_000)
    row = rows_of(result)["memory_growth"]
    assert (row.baseline_value, row.branch_value, row.verdict) == (0, 60, "worse")
    assert wording.states(result.cells[0]) == ["worse metric"]
    assert objections(result)[0].kind == "worse memory_growth"
    assert not objections(run(World(run_s=run_s), 0.05, soak_s=10)[0])


@pytest.mark.parametrize("stalls", [{"hiccup_every": 50}, {"hiccups": 0.02}])
@pytest.mark.parametrize("run_s", [0.0006, 0.003])
def test_a_stall_in_one_call_of_fifty_is_found_in_the_tail(stalls, run_s):
    """With an even number of calls a turn, a periodic one could stay in the lead-ins."""
    for seed in range(4):
        world = World(seed, run_s=run_s, process_bias=0.005)
        result, _ = run(world, 0.2, budget_s=20, gates={"p99_latency": 0.1}, **stalls)
        assert rows_of(result)["p99_latency"].verdict == "worse"
        assert objections(result)


def test_the_interval_of_the_tail_holds_when_stalls_come_in_bursts():
    rng, misses = random.Random(0), 0

    def worker():
        share = rng.choice([0.002, 0.002, 0.002, 0.05])
        slow = (1 + 3 * rng.random() * (rng.random() < share) for _ in range(200))
        return WorkerSamples(turns=[[round(1e6 * s * rng.lognormvariate(0, 0.05))] for s in slow])

    for _ in range(100):
        found = Tails([{0: worker(), 1: worker()} for _ in range(12)]).interval(0.05)
        misses += not found.low <= 1 <= found.high
    assert misses <= 8


def test_a_gate_on_the_tail_blocks_if_there_were_too_few_calls_to_have_one():
    result, _ = run(World(run_s=1), 0.05, budget_s=5, gates={"p99_latency": 0.1})
    assert "needs 100 whole calls" in objections(result)[0].evidence


def test_less_throughput_is_worse_and_a_gate_on_the_mean_has_its_own_threshold():
    gates = {"throughput": 0.05, "mean_latency": 0.5}
    rows = rows_of(run(World(run_s=0.002), 0.5, gates=gates, hiccup_every=20)[0])
    assert rows["throughput"].ratio == pytest.approx(1 / rows["mean_latency"].ratio)
    assert (rows["throughput"].verdict, rows["throughput"].blocks) == ("worse", True)
    assert (rows["mean_latency"].verdict, rows["mean_latency"].blocks) == ("same", False)


def test_people_see_the_metrics_that_gate_or_got_worse_and_the_rest_on_request():
    result, _ = run(
        World(run_s=0.002),
        0.05,
        gates={"throughput": 0.05},
        soak_s=1,
        off=["memory_growth"],
        leak=60_000,
    )
    [cell] = result.cells
    cell.provenance.machine, cell.summary.p50_ms = MACHINE, 2
    junit = junit_xml(result)
    for text in (
        terminal_report(result),
        markdown_report(result),
        junit,
        listed(result),
    ):
        assert "memory_growth" in text
        assert "throughput" in text
        assert "p99_latency" not in text
    assert not ElementTree.fromstring(junit).findall(".//failure")
    [remark] = metric_lines(result, every=False)
    assert "memory_growth worse, 0 to 60 kB/call" in remark
    assert "p99_latency" in listed(result, all_metrics=True)
    on_cpus = [m for m in METRICS.values() if not m.time and m.name != "device_memory"]
    assert len(metric_lines(result, every=True)) == len(on_cpus)
