"""Each side of a pull request's check runs the packages that its own commit pins."""

import json
from pathlib import Path

import pytest
import uv

from benchmarks import planted
from paceline.plan.jobs import Environment
from paceline.prepare.branches.environment import _require_allowed
from paceline.prepare.branches.project import index_variables
from paceline.support.errors import PacelineError
from paceline.support.files import files_under
from paceline.support.paths import ENVS
from tests import graphs
from tests.projects import ENOUGH, HASTY
from tests.repositories import Repository, pyproject

M = [{"id": "m.onnx"}]
BUILT = '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'


def allowed(repository, name="six"):
    """Give the versions of a package that each side may run."""
    allows = (branch.checkout.allows for branch in repository.sides()[0].branches)
    return [next((pin for pin in pins if pin.startswith(f"{name}=")), None) for pins in allows]


def with_requirements(committed, pin):
    return {"requirements.txt": "# Ours.\n-r more.txt\n", "more.txt": f"{pin}\r\n"}


def with_pyproject(committed, pin):
    return {"pyproject.toml": pyproject(pin)}


def with_an_extra(committed, pin):
    return {"pyproject.toml": pyproject(more=f"optional-dependencies = {{cpu = ['{pin}']}}")}


def with_uv(committed, pin, more="", needs=("six>=1.10",)):
    (committed.path / "pyproject.toml").write_text(pyproject(*needs, more=more))
    committed.uv("lock", "--upgrade-package", pin)
    return {"requirements.txt": "six==1.10.0"}


def with_a_group_in_uv(committed, pin):
    return with_uv(committed, pin, "[dependency-groups]\ndev = ['six']", ())


def with_pylock(committed, pin):
    (committed.path / "in.txt").write_text(pin)
    committed.uv("pip", "compile", "in.txt", "--output-file", "pylock.toml")
    return {}


def with_poetry(committed, pin):
    text = pyproject(pin, more="[tool.poetry]\npackage-mode = false")
    (committed.path / "pyproject.toml").write_text(text)
    tool = (uv.find_uv_bin(), "tool", "run", "--with-requirements")
    committed.call(*tool, ENVS / "poetry.txt", "poetry", "lock", POETRY_VIRTUALENVS_CREATE="false")
    return {}


@pytest.mark.parametrize(
    "pinning",
    [
        *(with_requirements, with_pyproject, with_an_extra),
        *(with_uv, with_a_group_in_uv, with_pylock),
        pytest.param(with_poetry, marks=pytest.mark.long),
    ],
)
def test_each_side_gets_the_versions_that_its_commit_pins(committed, pinning):
    for pin in (pins := ["six==1.15.0", "six==1.16.0"]):
        committed.commit(pinning(committed, pin))
    assert allowed(committed) == pins
    assert committed.git("status", "--porcelain") == ""


def test_a_wider_range_does_not_move_a_lock_and_one_that_it_breaks_is_refused(committed):
    committed.commit(with_uv(committed, "six==1.15.0"))
    committed.commit({"pyproject.toml": pyproject("six>=1.1")})
    assert allowed(committed) == ["six==1.15.0"] * 2
    committed.commit({"pyproject.toml": pyproject("six>=1.16")})
    with pytest.raises(PacelineError, match=r"uv.lock has six 1.15.0, but pyproject.toml needs"):
        committed.sides()


def test_a_pin_in_the_config_cannot_hide_the_locks(committed):
    branches = [{"name": "a", "pip": ["six==1.15.0"]}]
    committed.commit(with_uv(committed, "six==1.15.0"), models=M, branches=branches)
    committed.commit(with_uv(committed, "six==1.16.0"))
    with pytest.raises(PacelineError, match=r"asks for six==1.15.0, but uv.lock has six 1.16.0"):
        committed.sides()


def test_a_change_cannot_take_its_side_off_the_repositorys_pins(committed):
    committed.commit({"requirements.txt": "six==1.15.0"})
    branches = [{"name": "base"}, {"name": "head"}]
    committed.commit({"requirements.txt": "six==1.16.0"}, models=M, timing=HASTY, branches=branches)
    assert allowed(committed) == ["six==1.15.0", "six==1.16.0"]
    assert committed.sides()[1] == ["the branch head drops the repository's pins"]


def test_a_version_that_the_commit_does_not_allow_fails_the_environment():
    spec = Environment("onnxruntime", "", allowed=("six==1.15.0", "absent<2"))
    _require_allowed({"six": "1.15.0"}, spec)
    with pytest.raises(PacelineError, match=r"would run six 1.16.0, but its commit allows only"):
        _require_allowed({"six": "1.16.0"}, spec)


def test_a_python_that_the_project_does_not_allow_is_named(committed):
    committed.commit({"pyproject.toml": pyproject().replace("3.11", "3.99")})
    with pytest.raises(PacelineError, match=r"needs Python >=3.99"):
        committed.sides()


def test_a_member_of_a_workspace_in_a_subfolder_has_the_lock_at_the_top(tmp_path, cache):
    top, member = Repository(tmp_path / "top", cache), Repository(tmp_path / "top/app", cache)
    graphs.unary(member.path / "m.onnx")
    sources = "[tool.uv.sources]\nlib = {workspace = true}"
    files = {"app/pyproject.toml": pyproject("six", "lib", more=sources), "lib/lib.py": ""}
    files["lib/pyproject.toml"] = pyproject(more=BUILT).replace("service", "lib")
    top.commit(files | {"pyproject.toml": "[tool.uv.workspace]\nmembers = ['app', 'lib']"})
    for pin in (pins := ["six==1.15.0", "six==1.16.0"]):
        top.uv("lock", "--upgrade-package", pin)
        member.commit(models=M)
    assert allowed(member) == pins
    base, head = (branch.checkout for branch in member.sides()[0].branches)
    assert (base.installs, head.installs, head.root) == (["lib"], ["lib"], "..")
    assert [side.models[0].id for side in (base, head)] == [
        "./results/base-checkout/app/m.onnx",
        "m.onnx",
    ]


@pytest.mark.long
def test_each_side_has_its_own_paceline_lock(committed):
    for version in (versions := ["1.20.1", "1.21.0"]):
        stock = {"onnxruntime": [f"onnxruntime=={version}", "numpy"]}
        committed.commit({"paceline.lock": json.dumps({"stock": stock})})
    environments = (c.verify.needs["compile"].needs["environment"] for c in committed.plan().cells)
    assert [job.stem for job in environments] == [f"onnxruntime-{v}" for v in versions]


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("requirements/base.txt", "onnxruntime=={}"),
        ("requirements-dev.txt", "torch=={}"),
        ("Pipfile", '[packages]\nonnxruntime = "=={}"'),
        ("pdm.lock", 'name = "onnxruntime"\nversion = "{}"'),
        (
            "pyproject.toml",
            '[tool.poetry]\npackage-mode = false\ndependencies.x = "1"\nopenvino = "{}"',
        ),
        ("loose.onnx.dvc", "md5: {}"),
        ("download.sh", "curl -o loose.onnx $SERVER/{}"),
    ],
)
def test_a_change_that_would_reach_neither_side_is_refused(committed, name, line):
    graphs.unary(committed.path / "loose.onnx")
    for version in ("1.20.1", "1.21.0"):
        files = {".gitignore": "loose.onnx", "README.md": f"loose.onnx {version}"}
        committed.commit(files | {name: line.format(version)}, models=[*M, {"id": "loose.onnx"}])
    with pytest.raises(PacelineError, match=f"^{name} "):
        committed.sides()
    assert len(committed.sides(is_accepted=True)[1]) == 1


@pytest.mark.parametrize(
    ("name", "old", "new", "setup", "is_refused"),
    [
        (".python-version", "3.11\n", "# Ours.\r\n3.12.1\r\n", [], True),
        (".python-version", "3.11.7\n", "# Was 3.10.\ncpython-3.11.9\n", [], False),
        ("tools/.python-version", "3.11\n", "3.12\n", [], False),
        ("data.dvc", "md5: 1", "md5: 2", ["export DATA=$PWD/data"], True),
        ("data.dvc", "md5: 1", "md5: 2", [], False),
    ],
)
def test_a_change_that_would_not_reach_a_factory_is_refused(
    repository, name, old, new, setup, is_refused
):
    config = {"models": [{"factory": "app:build"}], "branches": [{"name": "a", "setup": setup}]}
    for text in (old, new):
        repository.commit({"app.py": "def build(): ...\n", name: text}, **config)
    assert len(repository.sides(is_accepted=True)[1]) == is_refused
    if is_refused:
        with pytest.raises(PacelineError, match=f"^{name} "):
            repository.sides()


def test_a_change_may_mend_the_bases_pins_but_not_leave_its_own_lock_behind(committed):
    committed.commit(with_uv(committed, "six==1.15.0"))
    committed.commit({"pyproject.toml": pyproject("six", "idna")})
    with pytest.raises(PacelineError, match=r"uv\.lock lacks idna"):
        committed.sides()
    committed.commit(with_uv(committed, "six==1.16.0", needs=("six", "idna")))
    assert allowed(committed) == ["six==1.15.0", "six==1.16.0"]
    committed.commit({"uv.lock": "<<<<<<< ours"})
    committed.git("revert", "--no-edit", "HEAD")
    with pytest.raises(PacelineError, match="the base's packages cannot be used"):
        committed.sides()
    assert committed.sides(is_accepted=True)[1] == ["the base runs the change's packages"]


@pytest.mark.long
def test_a_factory_gets_its_sides_extras_and_tracked_files_and_no_others(repository):
    extras = "optional-dependencies.all = ['tabulate==0.8.10', 'onnxruntime>=1.17', 'six<9']\n"
    extras += "[dependency-groups]\ntest = ['onnxruntime==1.21.0']"
    config = "models: [{factory: 'app:build'}]\ndevices: [{name: code, runtime: python}]"
    files = {"pyproject.toml": pyproject(more=extras), "paceline.yaml": config}
    repository.commit(files := files | {"config/config.yaml": "beams: 1", "build/notes.txt": ""})
    repository.commit()
    for name in ("credentials.json", "app.py"):
        (repository.path / name).touch()
    cells = repository.plan(config=Path("paceline.yaml")).cells
    for cell, new in zip(cells, ([], ["app.py"]), strict=True):
        spec = cell.verify.needs["compile"].needs["environment"].spec
        assert {"tabulate==0.8.10", "onnxruntime==1.21.0"} <= set(spec.packages)
        held = set(files_under(Path(spec.tree))) - {".git"}
        assert held == {*files, *new} - {"paceline.yaml"}


@pytest.mark.long
def test_an_old_onnx_fits_beside_paceline(committed):
    committed.commit({"requirements.txt": "onnxruntime==1.17.3\nonnx==1.15.0\nnumpy<2"})
    assert [job.problem for job in committed.plan().jobs.values() if job.problem] == []


def test_the_credentials_of_a_private_index_reach_the_installer(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "word")
    monkeypatch.delenv("UV_INDEX", raising=False)
    (file := tmp_path / "requirements.txt").write_text(
        "--extra-index-url http://me:${TOKEN}@a/b\nx"
    )
    assert index_variables(file) == {"UV_INDEX": "http://me:word@a/b"}


@pytest.mark.long
def test_a_bots_update_of_the_runtime_is_slower_and_leaves_the_repository_as_it_was(repository):
    planted.lrn(repository.path / "m.onnx")
    for version in ("1.20.1", "1.21.0"):
        with_uv(repository, f"onnxruntime=={version}", needs=[f"onnxruntime>={version}"])
        repository.commit({"paceline.lock": '{"format": 1}'}, models=M, timing=ENOUGH)
    refs = repository.git("for-each-ref")
    repository.ci("--cores", "1", status=1)
    [row] = repository.table("comparison")
    assert (row["verdict"], row["top_operator"]) == ("slower", "LRN")
    assert [row["runtime_version"] for row in repository.table("summary")] == ["1.20.1", "1.21.0"]
    opening = repository.read("results/summary.md").split("\n\n")[:5]
    assert "onnxruntime 1.20.1 → 1.21.0" in "".join(opening)
    assert (repository.git("status", "--porcelain"), repository.git("for-each-ref")) == ("", refs)
    repository.paceline("check", status=1)
    repository.commit({"uv.lock": repository.read("uv.lock") + "\n"})
    assert "uv.lock has changed" in repository.paceline("check", status=2).err
