"""Each side of a pull request's check comes wholly from its own commit."""

import contextlib
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks import planted
from paceline.config.validation import validate
from paceline.prepare.lock import Lock
from paceline.store.basis import require_unchanged
from paceline.support.commands import run_setup
from paceline.support.errors import PacelineError
from paceline.workflow.loading import plan_project
from tests import graphs, plants
from tests.projects import ENOUGH, HASTY
from tests.repositories import Repository

M = [{"id": "m.onnx"}]


def test_no_key_of_the_changes_model_or_device_reaches_the_base(repository):
    old = {"id": "org/m", "opset": 16}
    new = {"id": "org/m", "inputs": ["a"], "dynamic_axes": ["batch"], "weights": "random"}
    device = {"name": "cpu", "threads": 2, "options": {"optimization": "none"}}
    repository.commit(models=[old], branches=[{"name": "a", "pip": ["six==1.15.0"]}])
    repository.commit(models=[new], devices=[device])
    config, waiting = repository.sides()
    for branch, model in zip(config.branches, (old, new), strict=True):
        assert config.models_of(branch)[0].model_dump(exclude_unset=True) == model | {"name": "m"}
    settings = [config.devices_of(branch)[0].settings() for branch in config.branches]
    assert [(s["threads"], s["options"]["optimization"]) for s in settings] == [
        (1, "all"),
        (2, "none"),
    ]
    assert ([branch.pip for branch in config.branches], waiting) == ([["six==1.15.0"], []], [])


def test_the_bases_setup_reads_the_bases_files(committed):
    branches = [{"name": "a", "setup": ["source env.sh"]}]
    for level in "12":
        script = f"export LEVEL={level} TUNING=tuning.txt"
        committed.commit({"env.sh": script, "tuning.txt": level}, models=M, branches=branches)
    with contextlib.chdir(committed.path):
        found = [
            run_setup(branch.commands(branch.setup)) for branch in committed.sides()[0].branches
        ]
        assert [v["LEVEL"] + Path(v["TUNING"]).read_text() for v in found] == ["11", "22"]


def test_a_model_that_one_side_lacks_is_never_taken_from_the_other(committed):
    graphs.unary(committed.path / "new.onnx")
    committed.commit(models=[*M, {"id": "new.onnx"}])
    cells = [(cell.model.name, cell.branch.name) for cell in committed.plan().cells]
    assert cells == [("m", "base"), ("m", "head"), ("new", "head")]
    committed.commit({"new.onnx": None}, models=M)
    assert [cell.branch.name for cell in committed.plan().cells] == ["base", "head", "base"]
    assert len(committed.plan(is_accepted=True).cells) == 2


@pytest.mark.long
def test_only_the_cells_that_a_change_touches_are_timed_against_the_base(committed):
    def compared():
        cells = (cell for cell in committed.plan().cells if cell.baseline)
        return [cell.model.name for cell in cells if cell.baseline in cell.heats[0].cells]

    models = [*M, {"id": graphs.unary(committed.path / "other.onnx", "Neg")}]
    committed.commit({"requirements.txt": "six==1.15.0"}, models=models)
    committed.commit({"README.md": "Words."})
    assert compared() == []
    graphs.unary(committed.path / "m.onnx", "Abs")
    committed.commit()
    assert compared() == ["m"]
    committed.commit({"requirements.txt": "six==1.16.0"})
    assert compared() == ["m", "other"]
    committed.commit(models=models, devices=[{"name": "cpu", "options": {"optimization": "none"}}])
    assert compared() == ["m", "other"]


def test_a_folder_in_the_place_of_the_base_is_not_removed(committed):
    committed.commit({"results/base-checkout/scores.csv": "1"})
    with pytest.raises(PacelineError, match="move what is there"):
        committed.sides()
    assert committed.read("results/base-checkout/scores.csv") == "1"


def test_a_change_of_which_nothing_would_be_measured_is_refused(repository):
    repository.commit(models=[{"id": "org/m"}])
    repository.commit({"README.md": "Words."})
    with pytest.raises(PacelineError, match="nothing of the base would be measured"):
        repository.sides()


def test_a_build_of_ones_own_is_made_at_both_commits(committed):
    here = {"url": ".", "ref": "main", "build": "make"}
    base = committed.commit(models=M, branches=[{"name": "a", "git": here}])
    head = committed.commit({"kernel.c": ""})
    assert [branch.git.ref for branch in committed.sides()[0].branches] == [base, head]


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="it needs Git LFS")
@pytest.mark.parametrize("is_shallow", [False, True])
def test_large_files_and_relative_submodules_are_the_bases(tmp_path, cache, is_shallow):
    origin, inner = (Repository(tmp_path / name, cache) for name in ("origin", "inner"))
    origin.commit({".gitattributes": "*.onnx filter=lfs -text\n* export-ignore\n"})
    origin.git("lfs", "install", "--local")
    inner.commit({"level.txt": "old"})
    origin.git("submodule", "add", "../inner", "inner")
    old = Path(graphs.unary(origin.path / "m.onnx")).read_bytes()
    origin.commit(models=M)
    inner.commit({"level.txt": "new"})
    origin.git("submodule", "update", "--remote")
    graphs.unary(origin.path / "m.onnx", "Abs")
    origin.commit()
    job = origin
    if is_shallow:
        plants.git(tmp_path, "clone", "--depth=2", origin.path.as_uri(), "far/away")
        job = Repository(tmp_path / "far/away", cache)
    job.sides()
    assert (job.path / "results/base-checkout/m.onnx").read_bytes() == old
    assert job.read("results/base-checkout/inner/level.txt") == "old"


@pytest.mark.long
@pytest.mark.outside_ci
def test_a_renamed_model_has_the_bases_own_as_its_baseline(repository):
    planted.chain(repository.path / "ranker.onnx", 2)
    repository.commit(models=[{"id": "ranker.onnx"}], timing=ENOUGH)
    planted.chain(repository.path / "ranker-v2.onnx", 8)
    repository.commit({"ranker.onnx": None}, models=[{"id": "ranker-v2.onnx"}], timing=ENOUGH)
    repository.ci(status=1)
    assert repository.objections() == {"slower"}


@pytest.mark.long
@pytest.mark.outside_ci
def test_a_branch_of_which_nothing_was_compared_fails_in_every_output(repository):
    graphs.unary(repository.path / "m.onnx")
    branches = [{"name": name, "devices": [name]} for name in "ab"]
    repository.commit(
        models=M, timing=HASTY, branches=branches, devices=[{"name": n} for n in "ab"]
    )
    repository.commit()
    repository.ci(status=1)
    suite = ElementTree.parse(repository.path / "results/junit.xml").find("testsuite")
    assert (repository.objections(), suite.get("failures")) == ({"not compared"}, "1")


def test_a_local_ref_is_followed_and_its_move_or_an_edit_makes_a_result_stale(committed):
    def planned():
        branches = [{"name": "a", "git": {"url": ".", "ref": "main"}}, {"name": "b", "pip": ["."]}]
        found = plan_project(validate({"models": M, "branches": branches}), Lock(), save=True)
        [build] = (job for job in found.plan.jobs.values() if job.stage == "build")
        require_unchanged(found.basis, Path("results"))
        return build.spec.commit, found.basis

    with contextlib.chdir(committed.path):
        first = plants.commit(committed.path)
        commit, basis = planned()
        second = committed.commit()
        with pytest.raises(PacelineError, match="`main` has moved"):
            require_unchanged(basis, Path("results"))
        moved, basis = planned()
        assert (commit, moved) == (first, second)
        plants.package(committed.path, "None")
        with pytest.raises(PacelineError, match=r"the code in \. has changed"):
            require_unchanged(basis, Path("results"))


@pytest.mark.long
@pytest.mark.outside_ci
def test_a_slower_push_among_ones_that_change_no_model_is_a_step_at_its_commit(repository):
    commits = []
    for layers in (2, 2, 6):
        planted.chain(repository.path / "m.onnx", layers)
        commits.append(repository.commit(models=M, timing=ENOUGH))
        if commits[1:]:
            repository.ci(status=int(layers == 6))
            [row] = repository.table("comparison")
            assert (row["method"] == "digests") == (row["verdict"] == "same") == (layers == 2)
            commits.append(repository.commit())
    lines = repository.paceline("history", "--changes").out.splitlines()
    [step] = (line for line in lines if line.startswith("  latency worse: a step"))
    assert step.endswith(f"{commits[3][:10]})")
