"""A model's own limits, settings as branches, part of a config, and two files with no config."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from benchmarks.planted import chain
from paceline.commands.two_files import TwoFiles, sizes_from
from paceline.config.validation import validate
from paceline.plan.planner import make_plan
from paceline.support.errors import PacelineError
from tests import direct, graphs
from tests.plan.test_digests import FakePins


def scaled(path, factor):
    nodes, ends = (
        [helper.make_node("Mul", ["x", "w"], ["y"])],
        [[graphs.tensor(n, [4, 8])] for n in "xy"],
    )
    onnx.save(graphs.model(nodes, *ends, [numpy_helper.from_array(np.float32(factor), "w")]), path)
    return str(path)


@pytest.mark.long
def test_a_models_own_tolerance_and_threshold_hold_for_it_alone(folder):
    old, new = scaled(folder.path / "a.onnx", 2), scaled(folder.path / "b.onnx", 2.02)
    models = [
        {"id": old, "name": "strict"},
        {"id": old, "name": "lax", "tolerance": 0.05, "threshold": 0.7},
    ]
    branches = [{"name": "a"}, {"name": "b", "models": {m["name"]: {"id": new} for m in models}}]
    cells = [
        c for c in direct.run(folder, models, ["profile"], branches=branches).cells if c.comparison
    ]
    assert [cell.summary.status for cell in cells] == ["inaccurate", "ok"]
    assert [cell.metrics[0].threshold for cell in cells] == [0.5, 0.7]


@pytest.mark.long
def test_a_branchs_settings_are_compared_read_back_and_named(folder):
    own = {"threads": 2, "options": {"optimization": "basic", "session": {"b": "2"}}}
    result = direct.run(
        folder,
        [chain(folder.path / "g.onnx", 2)],
        branches=[{"name": "a"}, {"name": "b", "device_settings": {"cpu": own}}],
        devices=[{"name": "cpu", "options": {"session": {"a": "1"}}}],
    )
    baseline, branch = result.cells
    assert (baseline.summary.threads, branch.summary.threads) == (1, 2)
    assert branch.provenance.device["options"]["session"] == {"a": "1", "b": "2"}
    assert branch.comparison.settings == [
        "threads: 1 → 2",
        "optimization: all → basic",
        "b: not set → 2",
    ]
    assert not (result.ranking or baseline.left_out_by or baseline.lacking)


def test_a_partial_plan_has_the_very_jobs_of_the_whole_one():
    raw = {"models": [{"id": "org/a"}, {"id": "org/b"}], "branches": [{"name": "x"}, {"name": "y"}]}
    raw["timing"] = {"identical": "measure"}
    whole, part = (make_plan(validate(raw), FakePins(), only=only) for only in ([], ["b"]))
    assert {cell.model.name for cell in part.cells} == {"b"}
    assert part.jobs.keys() < whole.jobs.keys()
    assert part.cells[-1].heats[0].job.spec.comparisons == 2
    assert make_plan(validate(raw), FakePins(), only=["a", "b"]).digest == whole.digest
    with pytest.raises(PacelineError, match="did you mean `b`"):
        make_plan(validate(raw), FakePins(), only=["bb"])


@pytest.mark.long
def test_a_partial_run_says_so_and_leaves_the_rest_as_it_was(folder):
    models = [graphs.unary(folder.path / f"{name}.onnx", name) for name in ("Abs", "Neg")]
    folder.configure(models).run()
    [claim] = (p for p in folder.cache.glob("projects/*") if str(folder.path) in p.read_text())
    claimed = json.loads(claim.read_text())
    assert folder.run("--only", "Neg", "--remeasure").jobs["heat"] == 1
    assert list(folder.table("summary", "model")) == ["Neg"]
    assert "the run was partial: it left out Abs" in folder.paceline("check").out
    folder.paceline("check", "--strict", status=1)
    assert json.loads(claim.read_text()) == claimed
    assert "Abs fixed" in folder.paceline("history").out
    assert folder.run().jobs == {"compare": 1, "report": 1}
    assert "partial" not in folder.paceline("check").out


@pytest.mark.long
def test_two_files_are_compared_with_no_config_and_nothing_is_left_behind(folder, tmp_path):
    chain(folder.path / "old $x.onnx", 2), chain(folder.path / "new.onnx", 8)
    before, home = set(folder.path.iterdir()), {"XDG_CACHE_HOME": str(tmp_path / "home")}
    out = folder.paceline(
        "compare", "old $x.onnx", "new.onnx", "--threshold", "0.3", status=1, **home
    ).out
    assert "They agree" in out
    assert "The new graph is slower" in out
    assert "due to: MatMul" in out
    assert set(folder.path.iterdir()) == before


@pytest.mark.parametrize(
    ("dims", "flags", "message"),
    [
        ((4, 9), {}, r"different inputs: `x` has the shape \[4, 8\] in the old one"),
        (("batch", 8), {}, r"different inputs|no axis of the graph can take"),
        ((4, 8), {"device": {"threads": 0}}, "--threads: "),
        ((4, 8), {"device": {"runtime": "openvin"}}, "--runtime: .*did you mean `openvino`"),
    ],
)
def test_two_files_that_cannot_be_compared_are_refused_with_the_cause(
    tmp_path, dims, flags, message
):
    graphs.unary(old := tmp_path / "a.onnx"), graphs.unary(new := tmp_path / "b.onnx", dims=dims)
    with pytest.raises(PacelineError, match=message):
        TwoFiles(old, new, **flags).compare()


def test_a_file_that_is_no_graph_and_a_shape_that_is_none_are_named(tmp_path):
    graphs.unary(old := tmp_path / "a.onnx")
    (new := tmp_path / "b.onnx").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(PacelineError, match=r"b\.onnx is not an ONNX model"):
        TwoFiles(old, new).compare()
    assert sizes_from(["batch=2, x:1=3", "sequence=8"]) == {"batch": 2, "x:1": 3, "sequence": 8}
    with pytest.raises(PacelineError, match="such as batch=1"):
        sizes_from(["1x128"])
