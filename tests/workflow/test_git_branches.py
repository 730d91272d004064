"""Branches built from git, the lock file, and bisection."""

import json
import shutil

import pytest

from benchmarks import planted
from tests import graphs, plants
from tests.projects import ENOUGH, Folder


@pytest.mark.long
@pytest.mark.outside_ci
def test_a_branch_follows_a_remote_ref_only_on_update_and_the_lock_travels(tmp_path, folder):
    repository = tmp_path / "runtime"
    first = plants.commit(repository, needs="six")
    url = repository.as_uri()
    branches = [{"name": "base"}, {"name": "dev", "git": {"url": url, "ref": "main"}}]
    graphs.unary(folder.path / "g.onnx")
    folder.configure(["g.onnx"], branches=branches).run()
    locked = folder.provenance()
    assert locked["dev"]["recipe"]["commit"] == first
    [needs] = json.loads(folder.read("paceline.lock"))["wheel_needs"].values()
    assert needs == [f"six=={locked['dev']['recipe']['six']}"]

    second = plants.commit(repository, "None")
    assert not folder.run().jobs

    elsewhere = Folder(tmp_path / "elsewhere", cache=None)
    for name in ("config/config.yaml", "paceline.lock", "g.onnx"):
        shutil.copy(folder.path / name, elsewhere.path / name)
    elsewhere.run()
    for branch, provenance in elsewhere.provenance().items():
        assert provenance["recipe"] == locked[branch]["recipe"]
        assert provenance["digests"] == locked[branch]["digests"]
    assert elsewhere.read("paceline.lock") == folder.read("paceline.lock")

    done = folder.run("--update")
    stages = ["build", "environment", "compile", "verify", "heat", "profile", "compare", "report"]
    assert done.jobs == dict.fromkeys(stages, 1)
    assert f"updated {url}@main: {first[:10]} -> {second[:10]}" in done.err
    assert folder.provenance()["dev"]["recipe"]["commit"] == second


@pytest.mark.long
def test_builds_with_a_command_and_submodules_and_failures_that_keep_secrets(tmp_path, folder):
    plants.commit(tmp_path / "inner")
    outer = tmp_path / "outer"
    plants.commit(outer, plants.DOES_NOT_BUILD)
    plants.git(outer, "submodule", "add", "../inner", "inner")
    plants.git(outer, "commit", "--message", "Add a submodule")
    source = {"url": str(outer), "ref": "main"}
    build = {"build": "pip wheel --no-deps -w out ./inner", "wheel": "out/*.whl"}
    branches = [
        {"name": "inner", "git": source | build},
        {"name": "broken", "git": source},
        {"name": "no such ref", "git": source | {"ref": "nowhere"}},
        {"name": "private", "git": {"url": "http://me:s3cret@127.0.0.1:9/x.git", "ref": "main"}},
    ]
    done = folder.configure([graphs.unary(folder.path / "g.onnx")], branches=branches).run(status=1)
    cells = folder.table("summary", "branch")
    assert cells["inner"]["status"] == "ok"
    assert cells["broken"]["reason"].startswith("build: the build of")
    assert "SyntaxError" in cells["broken"]["reason"]
    assert "cannot find `nowhere`" in cells["no such ref"]["reason"]
    assert "http://127.0.0.1:9/x.git" in cells["private"]["reason"]
    written = [p for p in folder.path.rglob("*") if p.is_file() and p.name != "config.yaml"]
    assert not [path for path in written if b"s3cret" in path.read_bytes()]
    assert "s3cret" not in done.text


@pytest.fixture
def bisecting(tmp_path):
    folder = Folder(tmp_path / "project", cache=None)
    planted.chain(folder.path / "chain.onnx", 2)
    return folder.configure(["chain.onnx"], ENOUGH)


@pytest.mark.long
@pytest.mark.outside_ci
def test_sixteen_commits_are_bisected_in_at_most_eight_builds(tmp_path, bisecting):
    statements = [plants.HARMLESS] * 10 + [plants.FOUR_TIMES_THE_WORK] * 6
    statements[7] = plants.DOES_NOT_BUILD
    commits = [plants.commit(tmp_path / "runtime", statement) for statement in statements]
    arguments = ["--configfile", "config/config.yaml", "--model", "chain", "--device", "cpu"]
    arguments += ["--git", "../runtime", "--good", commits[0][:8], "--bad", "main"]
    done = bisecting.paceline("bisect", *arguments)
    assert done.out.splitlines()[-1] == f"first slow: {commits[10]}"
    assert f"{commits[7]} against {commits[0]}: skipped" in done.out
    assert "operator: MatMul" in done.out
    assert len(list(bisecting.path.glob("results/bisect/results/logs/build/*"))) <= 8
    assert not (bisecting.path / "results/summary.csv").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--pip", "onnxruntime==1.21.0"], "two or more"),
        (["--git", ".", "--good", "a"], "--bad REF"),
        (["--model", "chian", "--pip", "a", "b"], "did you mean `chain`?"),
    ],
)
def test_bisect_refuses_bad_arguments(bisecting, arguments, message):
    assert message in bisecting.paceline("bisect", *arguments, status=2).err
