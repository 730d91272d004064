"""Faults in a real runtime that a first call on one set of inputs does not show."""

from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node as node

from benchmarks.planted import chain
from tests import direct, plants
from tests.gate import objections
from tests.graphs import tensor
from tests.workflow.test_wrong_answers import rows, save

PLANT = Path(__file__).parents[2] / "benchmarks/faulty_runtime.py"
# The faults start at call 300, and the long pair makes several times as many even on a slow host.
TIMING, ROWS = {"budget_s": 0.5, "threshold": 0.5, "soak_s": 3}, 48


def planted(folder, *faults):
    package = Path(plants.package(folder.path / "faults", plants.HARMLESS))
    (package / "plant.py").write_text(PLANT.read_text())
    return [
        {"name": name, "pip": [str(package)], "setup": [f"export PLANT={name}"]}
        for name in ("sound", *faults)
    ]


def checked(folder, fault, **sections):
    sections = {"branches": planted(folder, fault), "timing": TIMING} | sections
    result = direct.run(folder, [chain(folder.path / "g.onnx", 5, ROWS)], ("profile",), **sections)
    return result.cells[-1], {objection.kind for objection in objections(result)}


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("wrong-from:3", "rel_error 2"),
        ("overwrite:0", "it overwrote its caller's input `x`"),
        ("remember:0", "inputs, output `y`"),
    ],
)
def test_a_runtime_that_is_right_only_in_its_first_call_is_inaccurate(folder, fault, reason):
    graph = str(chain(folder.path / "g.onnx", 5))
    sound, faulty = rows(folder, graph, branches=planted(folder, fault))
    assert (sound.status, faulty.status) == ("ok", "inaccurate")
    assert reason in faulty.reason


@pytest.mark.parametrize(
    "fault",
    [
        "wrong-from:300",
        pytest.param("wrong-every:50", marks=pytest.mark.long),
        pytest.param("overwrite:300", marks=pytest.mark.long),
    ],
)
def test_the_timed_workers_are_checked_again(folder, fault):
    cell, kinds = checked(folder, fault)
    assert kinds == {"inaccurate"}
    assert "it was right at first, but after" in cell.summary.reason


@pytest.mark.long
@pytest.mark.parametrize(
    ("fault", "kinds"),
    [
        ("slow-from:300", {"worse late_latency", "slower", "worse mean"}),
        ("raise-from:300", {"failed"}),
        ("sleep-in-load:0.5", {"worse load_time"}),
        ("sleep-in-first-call:0.5", {"worse first_call"}),
        ("leak:1000000", {"worse memory_growth"}),
        ("memory:200", {"worse peak_memory"}),
    ],
)
def test_gross_harm_blocks_with_no_gate_named(folder, fault, kinds):
    assert checked(folder, fault)[1] & kinds


@pytest.mark.long
def test_a_default_gate_can_be_turned_off_and_a_sound_branch_passes(folder):
    cell, kinds = checked(folder, "sleep-in-load:0.5", gates={"load_time": False})
    gating = {row.metric for row in cell.metrics if row.gates} - {"latency", "mean_latency"}
    assert gating == {"first_call", "peak_memory", "memory_growth", "late_latency"}
    assert kinds == set()
    assert cell.comparison.soak_calls > 300


@pytest.mark.long
def test_a_cache_of_results_does_not_hide_a_slower_runtime(folder):
    cell, kinds = checked(folder, "cache:0.02")
    assert "failed" in kinds
    assert "on repeated ones, which are what is timed" in cell.summary.reason


@pytest.mark.long
def test_a_gain_from_repeats_that_both_sides_have_is_a_warning(folder):
    cell, _ = checked(folder, "", branches=planted(folder, "cache:0.02", "cache:0.020")[1:])
    assert cell.summary.status == "ok"
    assert any("on new inputs" in warning for warning in cell.summary.warnings)


@pytest.mark.long
def test_a_busy_wait_is_timed_whole(folder):
    graph, branches = chain(folder.path / "g.onnx", 400), planted(folder, "spin:0.02")
    timing = {"budget_s": 3, "threshold": 0.05, "soak_s": 0.1}
    result = direct.run(folder, [graph], ("profile",), branches=branches, timing=timing)
    row = result.cells[-1].comparison
    assert (row.method, row.method_reason) == ("whole calls", "a side busy-waits on the clock")


@pytest.mark.parametrize("limit", [6, 100])
def test_a_clip_that_normal_inputs_never_reach_is_inaccurate(folder, limit):
    old = save(folder, "old", [node("Abs", ["x"], ["y"])])
    nodes = [node("Abs", ["x"], ["a"]), node("Min", ["a", "top"], ["y"])]
    main, pr = rows(folder, old, save(folder, "new", nodes, top=np.float32(limit)))
    assert (main.status, pr.status) == ("ok", "inaccurate")


def test_a_cast_that_loses_nothing_does_not_spare_a_clip_the_wider_ranges(folder):
    old = save(folder, "old", [node("Abs", ["x"], ["y"])])
    nodes = [node("Sign", ["x"], ["s"]), node("Cast", ["s"], ["h"], to=TensorProto.FLOAT16)]
    nodes += [node("Cast", ["h"], ["f"], to=TensorProto.FLOAT), node("Mul", ["x", "f"], ["a"])]
    new = save(folder, "new", [*nodes, node("Min", ["a", "top"], ["y"])], top=np.float32(6))
    assert rows(folder, old, new)[1].status == "inaccurate"


def test_a_range_in_which_correct_runtimes_would_differ_is_not_held_against_them(folder):
    old = save(
        folder, "old", [node("Mul", ["x", "k"], ["a"]), node("Sin", ["a"], ["y"])], k=np.float32(21)
    )
    nodes = [
        node("Mul", ["x", "k"], ["a"]),
        node("Mul", ["a", "m"], ["b"]),
        node("Sin", ["b"], ["y"]),
    ]
    new = save(folder, "new", nodes, k=np.float32(7), m=np.float32(3))
    assert [row.status for row in rows(folder, old, new)] == ["ok", "ok"]
    clip = [
        node("Min", ["x", "top"], ["c"]),
        node("Mul", ["c", "k"], ["a"]),
        node("Sin", ["a"], ["y"]),
    ]
    clipped = save(folder, "clipped", clip, k=np.float32(21), top=np.float32(6))
    assert rows(folder, old, clipped)[1].status == "inaccurate"


def test_a_few_flipped_signs_are_inaccurate_at_a_coarse_tolerance(folder):
    signs, inputs = np.ones((64, 256), "f"), [tensor("x", [64, 256])]
    signs[:3, 0] = -1
    old = save(folder, "old", [node("Abs", ["x"], ["y"])], inputs)
    nodes = [node("Abs", ["x"], ["a"]), node("Mul", ["a", "signs"], ["y"])]
    new = save(folder, "new", nodes, inputs, signs=signs)
    _, pr = rows(folder, old, new, devices=[{"name": "cpu", "tolerance": 0.05}])
    assert (pr.status, "of its 16384 values" in pr.reason) == ("inaccurate", True)


@pytest.mark.long
def test_a_decoder_at_int4_whose_tokens_are_garbage_is_inaccurate(folder, tiny):
    model, devices = tiny("llama"), [{"name": "q", "precision": "int4", "tolerance": 9}]
    found = rows(folder, model, branches=planted(folder, "other-tokens:1"), devices=devices)
    assert {(row.branch, row.status) for row in found} == {
        ("sound", "ok"),
        ("other-tokens:1", "inaccurate"),
    }
    assert all("KL divergence" in row.reason for row in found if row.status != "ok")


def test_outputs_that_made_up_inputs_leave_empty_were_not_compared(folder):
    def filtering(name, operator):
        nodes = [node(operator, ["x"], ["a"]), node("Greater", ["a", "far"], ["kept"])]
        return save(
            folder,
            name,
            [*nodes, node("NonZero", ["kept"], ["y"])],
            outputs=[tensor("y", None, 7)],
            far=np.float32(1e9),
        )

    branches = [{"name": "main"}, {"name": "pr", "models": {"m": {"id": filtering("new", "Neg")}}}]
    model = {"id": filtering("old", "Abs"), "name": "m"}
    result = direct.run(folder, [model], ("heat", "profile"), branches=branches)
    assert any(
        "output `y`, which made-up" in objection.evidence for objection in objections(result)
    )
