"""Runs that start from an .onnx file."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks import planted
from tests import direct, graphs, plants
from tests.projects import ENOUGH, HASTY, ROOT

OLD = {"name": "old", "pip": ["onnxruntime==1.20.1"]}
NEW = {"name": "new", "pip": ["onnxruntime==1.21.0"]}


@pytest.mark.long
def test_lrn_is_slower_in_onnxruntime_1_21(folder):
    folder.configure([planted.lrn(folder.path / "lrn.onnx")], ENOUGH, branches=[OLD, NEW])
    done = folder.run()
    [row] = folder.table("comparison")
    assert (row["baseline"], row["branch"]) == ("old", "new")
    assert (row["verdict"], row["top_operator"]) == ("slower", "LRN")
    assert 1 < float(row["ci_low"]) < float(row["ratio"]) < float(row["ci_high"])
    assert "1 of 1 slower" in done.out
    assert "slower: lrn fixed on cpu, new" in folder.paceline("check", status=1).out
    assert folder.run("check", status=1).jobs == {"check": 1}


@pytest.mark.long
@pytest.mark.outside_ci
def test_a_new_ir_is_lowered_and_a_new_opset_fails_only_its_cell(folder):
    models = [
        graphs.unary(folder.path / "new-ir.onnx", ir_version=13),
        graphs.unary(folder.path / "new-opset.onnx", opset=23),
    ]
    folder.configure(models, branches=[OLD, {"name": "stock"}]).run(status=1)
    cells = folder.table("summary", "model", "branch")
    failed = cells.pop(("new-opset", "old"))
    assert failed["status"] == "failed"
    assert "needs opset 23 and IR 11, but onnxruntime 1.20.1 reads up to IR 10" in failed["reason"]
    assert [cell["status"] for cell in cells.values()] == ["ok"] * 3
    assert [row["model"] for row in folder.table("comparison")] == ["new-ir"]

    # The retry fails again, and the branch that was left alone is not timed a second time.
    assert not {"download", "export", "environment"} & folder.run(status=1).jobs.keys()
    again = folder.table("summary", "model", "branch")
    assert all(again[key]["p50_ms"] == cell["p50_ms"] for key, cell in cells.items())


@pytest.mark.long
def test_changed_external_weights_are_rebuilt_and_missing_ones_are_named(folder):
    graph = graphs.with_external_weights(folder.path / "graph.onnx")
    direct.run(folder.configure([graph]), [graph])
    [before] = folder.table("summary")
    weights = folder.path / "weights.bin"
    weights.write_bytes(np.ones((64, 64), "f").tobytes())
    assert folder.run().jobs["compile"] == 1
    [after] = folder.table("summary")
    assert (after["status"], before["status"]) == ("ok", "ok")
    assert after["onnx_path"] != before["onnx_path"]

    weights.unlink()
    direct.run(folder, [graph])
    [gone] = folder.table("summary")
    assert "weights.bin, which is missing" in gone["reason"]


def test_input_types_come_from_the_graph(folder):
    direct.run(folder, [graphs.with_odd_input_types(folder.path / "types.onnx")])
    assert folder.table("summary")[0]["status"] == "ok"
    folder.paceline("check")


@pytest.mark.long
def test_more_threads_than_cores_is_refused(folder):
    folder.configure([graphs.unary(folder.path / "g.onnx")], devices=[{"name": "c", "threads": 2}])
    done = folder.run("--cores", "1", status=1)
    assert "`c` needs 2 threads, but --cores is 1" in done.err
    assert not list(folder.path.glob("results/jobs/*/*.json"))
    folder.run("--cores", "2", "--set-threads", "heat=1", status=1)
    [cell] = folder.table("summary")
    assert (cell["status"], cell["p50_ms"]) == ("failed", "")


@pytest.mark.long
def test_the_branchs_runtime_is_timed_not_one_on_the_path(folder, monkeypatch):
    decoy = folder.path / "decoy/onnxruntime"
    decoy.mkdir(parents=True)
    (decoy / "__init__.py").write_text("__version__ = '0.0.1'")
    shutil.copytree(decoy, folder.path / "onnxruntime")
    folder.configure([graphs.unary(folder.path / "g.onnx", "Tanh")], branches=[OLD])
    folder.run(PYTHONPATH=str(decoy.parent))
    assert folder.table("summary")[0]["runtime_version"] == "1.20.1"
    runtime = Path(folder.provenance()["old"]["runtime_path"])
    assert runtime.is_relative_to(folder.cache)

    python = runtime.parents[3] / "bin/python"
    branches = [{"name": "own", "python": str(python)}, {"name": "bare", "python": sys.executable}]
    monkeypatch.setenv("PYTHONPATH", str(decoy.parent))
    direct.run(folder, ["g.onnx"], branches=branches)
    cells = folder.table("summary", "branch")
    assert (cells["own"]["status"], cells["own"]["runtime_version"]) == ("ok", "1.20.1")
    assert "has no onnxruntime" in cells["bare"]["reason"]


def test_a_wrong_branch_is_timed_but_inaccurate_and_names_stay_text(folder):
    name = "=a|b $(touch pwned) <i>"
    graphs.unary(folder.path / "it's.onnx", "Abs")
    branches = [{"name": "base"}, {"name": name, "models": {"g": {"id": "it's.onnx"}}}]
    direct.run(folder, [graphs.unary(folder.path / "g.onnx")], branches=branches)
    cell = folder.table("summary", "branch")[f"'{name}"]
    assert cell["status"] == "inaccurate"
    assert float(cell["rel_error"]) > 0.5
    assert float(cell["p50_ms"]) > 0
    assert r"| \=a\|b \$(touch pwned) \<i\> |" in folder.read("results/report.md")
    assert not list(folder.path.rglob("pwned"))
    assert f"inaccurate: g fixed on cpu, {name}" in folder.paceline("check", status=1).out


@pytest.mark.parametrize(
    ("statement", "reason"),
    [("calls > 5 and os.abort()", "killed by SIGABRT"), ("calls > 5 and time.sleep(999)", "hung")],
)
@pytest.mark.long
def test_a_worker_that_crashes_or_hangs_in_a_heat_fails_only_its_cell(folder, statement, reason):
    plants.package(folder.path / "plant", statement)
    branches = [{"name": "base"}, {"name": "bad", "pip": ["./plant"]}]
    graph = graphs.unary(folder.path / "g.onnx")
    direct.run(folder, [graph], timing=HASTY | {"timeout_s": 4}, branches=branches)
    cells = folder.table("summary", "branch")
    assert cells["bad"]["reason"].startswith("heat: the worker")
    assert reason in cells["bad"]["reason"]
    assert (cells["base"]["status"], cells["bad"]["p50_ms"]) == ("ok", "")


@pytest.mark.long
def test_plain_snakemake_takes_nothing_from_the_default_config(folder):
    graphs.unary(folder.path / "g.onnx")
    shutil.copy(ROOT / "config/config.yaml", folder.path / "config")
    (folder.path / "mine.yaml").write_text("models: [{id: g.onnx}]\ntiming: {budget_s: 0.5}")
    command = ["-m", "snakemake", "-s", ROOT / "Snakefile", "--configfile", "mine.yaml"]
    folder.call(sys.executable, *command)
    assert list(folder.table("summary", "model", "branch", "device")) == [("g", "stock", "cpu")]
