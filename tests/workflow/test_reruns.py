"""What runs again, and what does not."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from tests import graphs
from tests.projects import PACELINE, ROOT, Folder

REPORTING = {"compare": 1, "report": 1}
MEASURING = {"heat": 1, "profile": 1, **REPORTING}


@pytest.mark.long
def test_only_what_changed_runs_again(tmp_path):
    checkout = Folder(tmp_path / "checkout", cache=None)
    for name in ("scripts", "rules", "envs", "profiles", "config"):
        shutil.copytree(ROOT / name, checkout.path / name, dirs_exist_ok=True)
    shutil.copy(ROOT / "Snakefile", checkout.path)

    def snakemake():
        return checkout.call(sys.executable, "-m", "snakemake")

    def edit(module):
        with (checkout.path / "scripts/paceline" / module).open("a") as source:
            source.write("\nEDITED = True\n")

    first, second = (graphs.unary(checkout.path / f"{op}.onnx", op) for op in ("Relu", "Abs"))
    checkout.configure([first])
    assert snakemake().jobs["heat"] == 1
    shutil.rmtree(checkout.path / ".snakemake")
    unchanged = snakemake()
    assert not unchanged.jobs
    assert "Nothing to be done" in unchanged.err
    assert "1 of 1 timed" in unchanged.out

    checkout.configure([first, second])
    building = dict.fromkeys(["download", "export", "inputs", "reference", "compile", "verify"], 1)
    assert snakemake().jobs == building | MEASURING
    checkout.configure([first])
    assert snakemake().jobs == REPORTING
    assert len(checkout.table("summary")) == 1

    edit("render/markdown.py")
    assert snakemake().jobs == REPORTING
    edit("runtimes/openvino/adapter.py")
    assert not snakemake().jobs
    edit("runtimes/onnxruntime/sessions.py")
    assert snakemake().jobs == {"compile": 1, "reference": 1, "verify": 1, **MEASURING}
    edit("worker/service.py")
    assert snakemake().jobs == {"compile": 1, "reference": 1, "verify": 1, **MEASURING}


@pytest.mark.long
@pytest.mark.outside_ci
def test_a_third_branch_and_remeasure_run_only_their_own_jobs_and_history_grows(folder):
    def records():
        return sorted((folder.path / "results/history").iterdir())

    graph = graphs.unary(folder.path / "g.onnx")
    branches = [{"name": "a"}, {"name": "b", "pip": ["onnxruntime==1.21.0"]}]
    folder.configure([graph], branches=branches).run()
    before, [oldest] = folder.table("summary"), records()
    text = oldest.read_text()

    branches.append({"name": "c", "pip": ["onnxruntime==1.20.1"]})
    jobs = folder.configure([graph], branches=branches).run().jobs
    assert jobs == {"environment": 1, "compile": 1, "verify": 1, **MEASURING}
    assert folder.table("summary")[:2] == before
    assert len(records()) == 2

    folder.configure([graph], branches=[branches[0], branches[1] | {"name": "renamed"}])
    assert folder.run().jobs == REPORTING
    assert len(records()) == 2

    assert folder.run("--remeasure").jobs == MEASURING
    assert folder.table("summary")[0]["mean_ms"] != before[0]["mean_ms"]
    assert len(records()) == 3
    assert oldest.read_text() == text
    assert len(json.loads(text)["samples"]) == 1
    assert folder.paceline("history", "--branch", "a").out.count("1.32.0") == 2


@pytest.mark.long
def test_projects_share_a_cache_which_mends_itself_and_is_cleaned_with_care(tmp_path):
    cache = tmp_path / "shared cache"
    one, other = (Folder(tmp_path / name, cache) for name in ("one", "other"))
    for project in (one, other):
        project.configure([graphs.with_external_weights(project.path / "shared.onnx", 512)])
    runs = [project.start(*PACELINE, "run") for project in (one, other)]
    assert [(run.communicate(), run.returncode)[1] for run in runs] == [0, 0]
    logs = [log.read_text() for log in tmp_path.glob("*/results/logs/environment/*")]
    assert sorted(log.splitlines()[-1].split()[0] for log in logs) == ["made", "reused"]

    [cell] = one.table("summary")
    weights = Path(cell["onnx_path"] + ".data")
    whole = weights.read_bytes()
    weights.write_bytes(bytes(len(whole)))
    library = Path(one.provenance()["stock"]["runtime_path"], "__init__.py")
    library.unlink()
    one.run()
    assert weights.read_bytes() == whole
    assert library.exists()

    own = graphs.unary(one.path / "own.onnx")
    one.configure([own]).run()
    own_export = Path(one.table("summary")[0]["onnx_path"])
    half_written = cache / "compile/x-0123456789ab.partial"
    stranger = cache / "compile/my notes"
    for path in (half_written, stranger):
        path.mkdir()
    history = sorted((one.path / "results/history").iterdir())
    one.configure([graphs.unary(one.path / "third.onnx", "Abs")])
    assert "Would remove" in one.paceline("clean", "--dry-run").out
    assert own_export.exists()
    assert "environment" in one.paceline("clean").out
    assert not own_export.exists()
    assert not half_written.exists()
    assert all(path.exists() for path in (weights, library, stranger, *history))
    other.run()
    assert other.table("summary")[0]["status"] == "ok"
