"""Cold starts, leaks and the scenarios beyond one caller, with faults planted in a real runtime."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from benchmarks.planted import chain
from paceline.config.validation import validate
from paceline.plan.planner import make_plan
from paceline.store.records import Samples
from tests import direct, graphs, plants
from tests.gate import objections
from tests.plan.test_digests import FakePins
from tests.projects import ENOUGH

SHAPES = {"batch": [1, 2]}
# Each branch turns one of these on, so that all share an environment.
FAULTS = """
import os, threading, time, onnxruntime
plant, real = os.environ.get("PLANT"), onnxruntime.InferenceSession.run
held, lock, seen = [], threading.Lock(), []

def run(session, names, feeds):
    shape = feeds["x"].shape
    has_changed, comes_back = seen[-1:] != [shape], shape in seen[:-1]
    seen[:] = [*(other for other in seen if other != shape), shape]
    if plant == "leak":
        held.append(b"x" * len(range(60_000)))
    if plant == "arena" and len(held) < 40:
        held.append(b"x" * (30 << 20) if len(held) == 39 else None)
    if plant == "reshape" and has_changed:
        time.sleep(0.002)
    if plant == "stale" and comes_back and shape[0] == 2:
        return [2 * output for output in real(session, names, feeds)]
    if plant == "swap":
        held[:] = [feeds]
        time.sleep(0.001)
        return real(session, names, held[0])
    with lock if plant == "lock" else threading.Lock():
        # A wait overlaps with another however busy the machine is, which work would not.
        time.sleep(float(os.environ.get("WAIT", 0)))
        return real(session, names, feeds)

def init(session, path, *rest, **keys):
    if plant == "unloadable" and "paceline-model" in str(path):
        raise RuntimeError("this file does not load")
    real_init(session, path, *rest, **keys)

real_init = onnxruntime.InferenceSession.__init__
onnxruntime.InferenceSession.run, onnxruntime.InferenceSession.__init__ = run, init
"""


def planted(folder, *faults, wait_s=0):
    package = Path(plants.package(folder.path / "faults", plants.HARMLESS))
    (package / "plant.py").write_text(FAULTS)
    return [
        {"name": name, "pip": [str(package)], "setup": [f"export PLANT={name} WAIT={wait_s}"]}
        for name in ("sound", *faults)
    ]


def batched(folder, **keys):
    return {"id": graphs.unary(folder.path / "g.onnx", "Abs", ("batch", 8)), **keys}


def by_branch(result, scenario="single"):
    return {c.summary.branch: c for c in result.cells if c.summary.scenario == scenario}


def metrics(cell):
    return {row.metric: row for row in cell.metrics}


def with_table(path, rows):
    table = numpy_helper.from_array(np.ones((rows, 256), "f"), "table")
    ends = [graphs.tensor("ids", [4], onnx.TensorProto.INT64)], [graphs.tensor("y", [4, 256])]
    onnx.save(
        graphs.model([helper.make_node("Gather", ["table", "ids"], ["y"])], *ends, [table]), path
    )
    return str(path)


@pytest.mark.long
@pytest.mark.outside_ci
def test_a_large_table_shows_as_it_does_to_whoever_loads_the_file(folder):
    """Our own copy has its weights in a file that is mapped, and most of it is never read."""
    old, new = with_table(folder.path / "a.onnx", 1000), with_table(folder.path / "b.onnx", 80_000)
    branches = [{"name": "a"}, {"name": "b", "models": {"m": {"id": new}}}]
    folder.configure([{"id": old, "name": "m"}], branches=branches, gates={"peak_memory": 0.5})
    assert "worse peak_memory: " in folder.run().out
    rows = folder.table("metrics", "metric")
    assert len(rows) == 10
    assert {rows[name]["verdict"] for name in ("peak_memory", "artifact_size")} == {"worse"}
    assert float(rows["load_time"]["ratio"]) > 2
    assert float(rows["peak_memory"]["ratio"]) > 2
    size = float(rows["artifact_size"]["branch_value"]) * 2**20
    assert size == pytest.approx(Path(new).stat().st_size, rel=1e-5)
    assert folder.table("comparison")[0]["memory_verdict"] == "larger"
    peak = folder.table("summary", "branch")["b"]["peak_memory_mb"]
    assert peak == rows["peak_memory"]["branch_value"]
    out = folder.paceline("check", "--junit", "junit.xml", status=1).out
    assert "worse peak_memory: m fixed on cpu, b" in out
    assert "not gated: m fixed on cpu, b: artifact_size worse" in out
    assert "worse peak_memory" in folder.read("junit.xml")
    assert "peak_memory worse" in folder.paceline("history").out


@pytest.mark.long
def test_a_converted_model_ships_as_converted_and_any_other_as_exported(folder, tiny):
    devices = [{"name": "fp32"}, {"name": "int8", "precision": "int8"}]
    result = direct.run(folder, [tiny("bert")], ("profile",), devices=devices)
    for cell in result.cells:
        samples = Samples.model_validate_json(folder.read(cell.summary.samples_path))
        size = samples.cold_starts[0][cell.provenance.seat].artifact_bytes
        exported = Path(cell.summary.onnx_path)
        whole = sum(file.stat().st_size for file in exported.parent.glob("model.onnx*"))
        assert (size == whole) == (cell.summary.device == "fp32")


@pytest.mark.long
def test_a_branch_that_alone_cannot_load_the_users_file_fails_and_is_tried_again(folder):
    model, branches = batched(folder, shapes={"batch": 1}), planted(folder, "unloadable")
    [sound, broken] = direct.run(folder, [model], ("profile",), branches=branches).cells
    assert (sound.summary.status, broken.summary.status) == ("ok", "failed")
    assert "this file does not load" in broken.summary.reason
    [outcome] = folder.path.glob("results/jobs/heat/*.json")
    assert not json.loads(outcome.read_text())["complete"]


@pytest.mark.long
def test_a_file_whose_ir_version_is_too_new_starts_with_that_alone_lowered(folder):
    graph = graphs.unary(folder.path / "g.onnx")
    branches = [{"name": "old", "pip": ["onnxruntime==1.20.1"]}, {"name": "new"}]
    result = direct.run(folder, [graph], ("profile",), branches=branches, gates={"peak_memory": 9})
    size = metrics(result.cells[1])["artifact_size"]
    assert round((size.baseline_value - size.branch_value) * 2**20) == 2
    assert not objections(result)


@pytest.mark.long
def test_a_leak_blocks_and_an_arena_that_grows_once_does_not(folder):
    result = direct.run(
        folder,
        [chain(folder.path / "g.onnx", 2)],
        ("profile",),
        branches=planted(folder, "leak", "arena"),
        gates={"memory_growth": 0.25},
        timing=ENOUGH | {"threshold": 0.9, "soak_s": 1},
    )
    leak, arena = (metrics(by_branch(result)[name])["memory_growth"] for name in ("leak", "arena"))
    assert (leak.verdict, leak.branch_value) == ("worse", pytest.approx(60, rel=0.1))
    assert (arena.verdict, arena.blocks) == ("same", False)


@pytest.mark.long
def test_a_cost_at_each_change_of_shape_shows_only_when_shapes_are_mixed(folder):
    model = batched(folder, shapes=SHAPES, scenarios=["mixed_shapes"])
    sections = {"branches": planted(folder, "reshape"), "timing": ENOUGH}
    [_, cell] = direct.run(folder, [model], **sections).cells
    assert (cell.summary.shape, cell.comparison.verdict) == ("b1+b2_mixed_shapes", "slower")
    assert cell.summary.throughput == pytest.approx(1.5 * 1000 / cell.summary.mean_ms)
    # Its first call is one at each shape, so a cost at each new shape is in that too.
    assert metrics(cell)["first_call"].branch_value > 4


@pytest.mark.long
def test_every_shape_is_verified_and_again_when_it_comes_back(folder):
    model = batched(folder, shapes=SHAPES, scenarios=["single", "mixed_shapes"])
    result = direct.run(folder, [model], ("heat", "profile"), branches=planted(folder, "stale"))
    wrong = [c.summary for c in result.cells if c.summary.rel_error > 0.5]
    assert [(row.branch, row.scenario) for row in wrong] == [("stale", "mixed_shapes")]


@pytest.mark.long
def test_a_lock_around_the_call_slows_concurrent_clients(folder):
    model = batched(folder, shapes={"batch": 1}, scenarios=[{"name": "concurrent", "clients": 2}])
    branches = planted(folder, "lock", wait_s=0.005)
    [sound, locked] = direct.run(folder, [model], branches=branches, timing=ENOUGH).cells
    assert locked.comparison.verdict == "slower"
    assert sound.summary.throughput == pytest.approx(2 * 1000 / sound.summary.mean_ms, rel=0.3)
    assert metrics(locked)["throughput"].ratio == pytest.approx(0.5, abs=0.2)


@pytest.mark.long
def test_clients_that_get_each_others_answers_are_inaccurate(folder):
    model = batched(folder, shapes={"batch": 1}, scenarios=["single", "concurrent"])
    result = direct.run(folder, [model], ("heat", "profile"), branches=planted(folder, "swap"))
    wrong = [c.summary for c in result.cells if c.summary.rel_error > 0]
    assert [(row.branch, row.scenario) for row in wrong] == [("swap", "concurrent")]


@pytest.mark.long
def test_a_server_meets_one_schedule_counts_the_queue_and_keeps_loadgens_logs(folder):
    loads = [{"name": "server", "qps": qps} for qps in (50, 100_000)]
    model = batched(folder, shapes={"batch": 1}, scenarios=loads)
    branches = planted(folder, "twin", wait_s=0.008)
    result = direct.run(folder, [model], ("profile",), branches=branches, timing=ENOUGH)
    held, overloaded = result.cells[2:]
    assert "cannot hold the offered load of 100000 qps" in overloaded.summary.reason
    assert any(objection.kind == "failed" for objection in objections(result))
    [pair, *_] = Samples.model_validate_json(folder.read(held.summary.samples_path)).pairs
    assert max(pair[1].turns[0]) > 1.5 * min(pair[1].turns[0])
    assert held.summary.throughput == pytest.approx(50, rel=0.4)
    logged = set()
    for turn in (folder.path / held.summary.scenario_logs_path).glob("seed-*"):
        summaries = [(turn / f"side-{n}/mlperf_log_summary.txt").read_text() for n in (0, 1)]
        assert len({re.search(r"Scheduled samples.*", text)[0] for text in summaries}) == 1
        logged.add(int(re.search(r"Max latency \(ns\) *: (\d+)", summaries[1])[1]))
    assert max(pair[1].turns[0]) in logged
    assert "mlcommons-loadgen==" in json.dumps(json.loads(folder.read("paceline.lock"))["packages"])


@pytest.mark.long
@pytest.mark.parametrize("runtime", ["openvino", "torch"])
@pytest.mark.outside_ci
def test_other_runtimes_run_the_scenarios_too(folder, tiny, runtime):
    models = [
        tiny("bert", shapes={"batch": 2, "sequence": [8, 12]}, scenarios=["mixed_shapes"]),
        tiny("bert", scenarios=["concurrent", {"name": "server", "qps": 20}]) | {"name": "loaded"},
    ]
    result = direct.run(folder, models, ("profile",), devices=[{"name": "d", "runtime": runtime}])
    assert [cell.summary.status for cell in result.cells] == ["ok"] * 3


@pytest.mark.parametrize(
    ("scenario", "keys", "device", "reason"),
    [
        ("concurrent", {}, {"runtime": "paddle"}, "paddle cannot serve several clients"),
        ("concurrent", {}, {"runtime": "torch", "options": {"mode": "inductor"}}, "several"),
        ("mixed_shapes", {}, {"runtime": "iree"}, "is compiled for one shape"),
        ("mixed_shapes", {"dynamic_axes": ["sequence"]}, {}, "add that to `dynamic_axes`"),
        ("concurrent", {"task": "text-generation"}, {}, "not for text-generation"),
    ],
)
def test_a_scenario_that_cannot_be_done_is_skipped_with_the_reason(scenario, keys, device, reason):
    model = {"id": "org/m", "shapes": SHAPES, "scenarios": [scenario], **keys}
    plan = make_plan(
        validate({"models": [model], "devices": [{"name": "d", **device}]}), FakePins()
    )
    assert plan.cells
    assert all(reason in cell.skipped for cell in plan.cells)


def test_more_clients_than_cores_are_refused_before_any_job(folder):
    folder.configure([batched(folder, shapes={"batch": 1}, scenarios=["concurrent"])])
    done = folder.run("--cores", "1", status=1)
    assert "`concurrent` of `g` needs 2 cores on `cpu`, but --cores is 1" in done.err
    assert not (folder.path / "results/measured").exists()
