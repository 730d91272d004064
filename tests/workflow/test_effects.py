"""Whatever a measurement depends on moves its digest, and makes its result stale."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import planted
from paceline.config.validation import validate
from paceline.prepare.branches.environment import packages_in
from paceline.prepare.lock import Lock
from paceline.store.basis import require_unchanged
from paceline.store.effects import note_outputs
from paceline.support.errors import PacelineError
from paceline.support.paths import RESULTS
from paceline.workflow import runner
from paceline.workflow.loading import plan_project
from paceline.workflow.retries import needs_another_try
from tests import direct, graphs, plants
from tests.projects import ENOUGH


@pytest.fixture(scope="module")
def lock_file(tmp_path_factory):
    return tmp_path_factory.mktemp("pins") / "paceline.lock"


@pytest.fixture
def plan(tmp_path, monkeypatch, lock_file):
    monkeypatch.chdir(tmp_path)
    models = [{"id": graphs.unary(Path("g.onnx"))}]

    def planned(device=None, **branch):
        sections = {
            "branches": [{"name": "b", **branch}],
            "devices": [{"name": "d"} | (device or {})],
        }
        project = plan_project(validate({"models": models, **sections}), Lock(path=lock_file), True)
        assert not [job.problem for job in project.plan.jobs.values() if job.problem]
        project.basis.lock = ""
        return project

    return planned


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    Path(name).chmod(0o755)


def stages_moved(plan, edited, text, **keys):
    before = plan(**keys)
    require_unchanged(before.basis, RESULTS)
    write(edited, text)
    with pytest.raises(PacelineError, match="stale"):
        require_unchanged(before.basis, RESULTS)
    return {stage for stage, _ in set(before.plan.jobs) ^ set(plan(**keys).plan.jobs)}


@pytest.mark.parametrize(
    ("keys", "edited"),
    [
        ({"setup": ["export SIZE=$(cat $(echo size))"]}, "size"),
        ({"setup": ["export PRELOADED=$PWD/a.so:$PWD/b.so"]}, "b.so"),
        ({"setup": ["export LD_LIBRARY_PATH=$PWD/lib:$LD_LIBRARY_PATH"]}, "lib/k.so.1"),
        ({"setup": ["export TUNED=$(mktemp -p .); cp $(echo size) $TUNED"]}, "size"),
        ({"device": {"setup": ["sh tune.sh"]}}, "tune.sh"),
        ({"device": {"setup": ["no-such-module load", ". node.sh"]}}, "node.sh"),
        ({"device": {"options": {"session": {"tuning": "tuned.json"}}}}, "tuned.json"),
        ({}, "inherited/k.so"),
    ],
)
def test_an_edit_to_what_a_worker_finds_is_noticed(plan, monkeypatch, keys, edited):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(Path("inherited").absolute()))
    write(edited, "true")
    assert {"compile", "heat"} <= stages_moved(plan, edited, "true again", **keys)


def test_so_is_one_to_a_script_that_a_builds_script_calls(plan, tmp_path):
    plants.commit(tmp_path / "runtime")
    write("tools/build.sh", '"$(dirname "$0")/flags.sh"')
    write("tools/flags.sh", "echo -O2")
    git = {"url": "runtime", "ref": "main", "build": f"bash {tmp_path}/tools/build.sh"}
    assert "build" in stages_moved(plan, "tools/flags.sh", "echo -O0", git=git)


def test_so_is_one_to_a_package_that_holds_the_project(plan, tmp_path):
    plants.package(tmp_path, plants.HARMLESS)
    assert "environment" in stages_moved(plan, "plant.py", "", pip=["."])


def test_so_is_one_to_anything_that_an_own_interpreter_runs(plan, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "own"], check=True)
    packages = packages_in(Path("own"))
    write(packages / "onnxruntime/__init__.py", "")
    write(packages / "linked.pth", str(tmp_path))
    wrapper = f'#!/bin/sh\nexec {tmp_path}/own/bin/python "$@"\n'
    write("python", wrapper)
    for edited in (packages / "other.py", "helpers/kernels.py", "python"):
        assert "heat" in stages_moved(plan, edited, f"{wrapper}#", python="./python")


def test_what_varies_by_itself_or_changes_nothing_reruns_nothing(plan, monkeypatch):
    write("env.sh", "export SIZE=1")
    setup = [". ./env.sh", "export PATH=$PWD/bin:$PATH TRACE=$PWD/calls.txt API_TOKEN=$GIVEN"]
    varying = ["export SCRATCH=$(mktemp -d -p .) SEED=$RANDOM$RANDOM NOW=$(date -r env.sh +%s%N)"]
    before = plan(setup=varying, device={"setup": []}), plan(setup=setup)
    write("calls.txt", "a worker wrote this")
    note_outputs(before[1].basis.effects)
    Path("env.sh").touch()
    monkeypatch.setenv("GIVEN", "made-up")
    monkeypatch.setenv("PATH", "/elsewhere", prepend=":")
    require_unchanged(before[0].basis, RESULTS)
    assert set(plan(setup=varying).plan.jobs) == set(before[0].plan.jobs)
    write("env.sh", "# A comment\nexport SIZE=1")
    require_unchanged(before[1].basis, RESULTS)
    assert set(plan(setup=setup).plan.jobs) == set(before[1].plan.jobs)


def test_a_setup_that_works_only_on_the_node_is_looked_at_there(folder, monkeypatch):
    setup = ['test -n "$ON_NODE"', "export SIZE=$ON_NODE"]
    models, devices = [graphs.unary(folder.path / "g.onnx")], [{"name": "d", "setup": setup}]
    project = direct.build(folder, models, ("verify", "heat", "profile"), devices=devices)
    monkeypatch.chdir(folder.path)
    job, versions = project.plan.cells[0].verify.needs["compile"], []
    for size in "112":
        monkeypatch.setenv("ON_NODE", size)
        versions.append(runner.run_here(project.store.artifact(job), 1, False).version)
        assert needs_another_try(project.store.artifact(job), (), runs_here=False)
    assert "" != versions[0] == versions[1] != versions[2]


@pytest.mark.long
def test_an_edited_setup_script_makes_the_result_stale_and_is_timed_again(folder):
    planted.chain(folder.path / "chain.onnx", 2)
    repeat = "[real(*arguments) for _ in range(int(os.environ['REPEAT']) - 1)]"
    branch = {"pip": [plants.package(folder.path / "plant", repeat)], "setup": [". ./env.sh"]}
    (folder.path / "env.sh").write_text("export REPEAT=1")
    folder.configure(["chain.onnx"], ENOUGH, branches=[{"name": "a"}, {"name": "b", **branch}])
    folder.run()
    folder.paceline("check")
    (folder.path / "env.sh").write_text("export REPEAT=4")
    assert "the variable REPEAT has changed" in folder.paceline("check", status=2).err
    folder.run()
    assert folder.table("comparison")[0]["verdict"] == "slower"
