"""Whole runs of the scenario `train`."""

import pytest

from benchmarks import learners
from tests.browser import picture_of_first_cell
from tests.projects import ENOUGH

pytestmark = pytest.mark.long
MODEL = {"name": "lm", "factory": "learner:build", "loss": "learner:loss"}


def branches(folder, **edits):
    return [
        {"name": name, "pip": [learners.package(folder.path / name, learners.source(own, 128, 64))]}
        for name, own in edits.items()
    ]


def test_a_slow_and_wrong_backward_is_named_on_the_default_device(folder):
    edits = learners.slower_backward(100) + learners.FAULTS["wrong backward"]
    model = MODEL | {"scenarios": [{"name": "train", "accumulate": 2}]}
    folder.configure([model], ENOUGH, branches=branches(folder, main=[], pr=edits)).run(status=None)
    out = folder.paceline("check", status=1).out
    assert "the custom backward `SwishBackward`" in " ".join(out.split())
    rows, metrics = folder.table("summary", "branch"), folder.table("metrics", "metric")
    assert (rows["main"]["status"], rows["pr"]["status"]) == ("ok", "inaccurate")
    assert rows["pr"]["first_wrong_parameter"].startswith("blocks.1.up.")
    assert rows["pr"]["device"] == "torch"
    assert float(rows["pr"]["throughput"]) == pytest.approx(
        8e3 / float(rows["pr"]["mean_ms"]), 1e-3
    )
    [compared] = folder.table("comparison")
    assert (compared["verdict"], compared["top_operator"]) == ("slower", "SwishBackward")
    assert metrics["backward_time"]["verdict"] == "worse"
    assert {"forward_time", "optimizer_time", "peak_memory"} < metrics.keys()
    assert picture_of_first_cell(folder, "A training step").count("backward") == 2
    assert "load_time" not in metrics


@pytest.mark.outside_ci
def test_inductor_and_bf16_learn_what_eager_mode_does(folder):
    devices = [
        {"name": "compiled", "runtime": "torch", "options": {"mode": "inductor"}},
        {"name": "bf16", "runtime": "torch", "precision": "bf16"},
        {"name": "ort"},
    ]
    model = MODEL | {"scenarios": [{"name": "train", "checkpointing": True}]}
    folder.configure([model], branches=branches(folder, main=[]), devices=devices).run(status=None)
    rows = {row["device"]: row for row in folder.table("summary") if row["scenario"] == "train"}
    assert [rows[name]["status"] for name in ("compiled", "bf16", "ort")] == ["ok", "ok", "skipped"]
    assert rows["compiled"]["provider"] == "inductor cpu"
    assert float(rows["bf16"]["rel_error"]) > 100 * float(rows["compiled"]["rel_error"])
    assert any("cpp_fused" in row["operator"] for row in folder.table("operators"))
