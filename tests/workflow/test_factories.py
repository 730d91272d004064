"""A team's own module, from their repository."""

import re
import shutil
import sys
from types import SimpleNamespace

import pytest
import torch

from paceline.kinds.factory import export
from paceline.plugins.records import EXPECTED, INPUTS
from paceline.store.working_tree import code_in
from paceline.support.arrays import load_arrays
from tests import direct, kinds, plants
from tests.projects import ROOT

EXAMPLE = ROOT / "docs/examples/ranker"
MANUAL = (ROOT / "docs/own-models.md").read_text()
LINEAR = "torch.nn.Linear(4, 2), {'x': torch.ones(1, 4)}"


def committed(folder):
    shutil.copytree(EXAMPLE, folder.path, dirs_exist_ok=True)
    (folder.path / ".gitignore").write_text("notes.txt\n")
    for command in (["init", "--initial-branch", "main"], ["add", "--all"], ["commit", "-m", "A"]):
        plants.git(folder.path, *command)
    return folder.path / "ranker/bench.py"


@pytest.mark.long
def test_the_manual_leads_from_a_fresh_repository_to_a_block_a_waiver_and_a_pass(folder):
    code, config = committed(folder), folder.path / "config/config.yaml"
    first, second = re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[:2]
    assert code.read_text() in MANUAL
    assert len(second.splitlines()) <= 12
    config.write_text(first)
    code.write_text(code.read_text().replace("WIDTH = 512", "WIDTH = 1280"))
    folder.run()
    out = folder.paceline("check", status=1).out
    assert "slower: ranker" in out
    assert "inaccurate: ranker" in out

    config.write_text(second)
    (folder.path / "notes.txt").write_text("Git ignores this.")
    assert folder.run().jobs == {"compare": 1, "report": 1}
    assert "wider head" in folder.paceline("check").out
    assert not list(folder.cache.glob("environment/*/venv/lib/*/site-packages/torch"))
    assert not list(folder.path.glob("*.egg-info"))

    baseline = folder.provenance()["main"]["digests"]
    code.write_text(code.read_text() + "1 / 0\n")
    assert "the code in . has changed" in folder.paceline("check", status=2).err
    done = folder.run(status=1)
    assert (done.jobs["export"], done.jobs["build"]) == (1, 0)
    assert folder.provenance()["main"]["digests"]["compile"] == baseline["compile"]
    reason = folder.table("summary", "branch")["pr"]["reason"]
    assert 'File "ranker/bench.py", line 10' in reason
    assert "paceline" not in reason


@pytest.mark.long
@pytest.mark.outside_ci
def test_unseeded_weights_are_named_as_the_cause_on_every_runtime(folder, monkeypatch):

    code = committed(folder)
    code.write_text(code.read_text().replace("torch.manual_seed(0)", "pass"))
    result = direct.run(
        folder,
        [{"factory": "ranker.bench:build"}],
        ["heat", "profile"],
        branches=[{"name": "a", "git": {"url": ".", "ref": "main"}}, {"name": "b", "pip": ["."]}],
        devices=[{"name": "ort"}, {"name": "torch", "runtime": "torch"}],
    )
    for row in (cell.summary for cell in result.cells):
        assert row.rel_error < 1e-5
        assert (row.baseline_error > 0.1) == (row.branch == "b")
        assert any("unseeded" in text for text in row.warnings) == (row.branch == "b")


@pytest.fixture
def exported(tmp_path, monkeypatch):
    """Runs the factory's program here, on a module whose `build` has the given body."""

    def run(body, name="ours:build", venv=tmp_path, baseline=None):
        (tmp_path / "ours.py").write_text(f"import torch\n\ndef build():\n    {body}\n")
        monkeypatch.syspath_prepend(tmp_path)
        sys.modules.pop("ours", None)
        spec = {"opset": 18, "exporter": "torchscript", "factory": name}
        return SimpleNamespace(**kinds.export("factory", tmp_path, baseline, venv, **spec))

    return run


@pytest.mark.parametrize(
    ("body", "name", "cause"),
    [
        ("pass", "theirs.bench:build", "the branch has no module `theirs`: give the branch"),
        ("pass", "ours:biuld", "did you mean `build`?"),
        ("return torch.nn.ReLU()", "ours:build", "returned ReLU; it must return (an nn.Module"),
        ("return torch.nn.ReLU(), torch.ones(1)", "ours:build", "returned (ReLU, Tensor)"),
        ("return torch.nn.ReLU(), {'x': [1.0]}", "ours:build", "gave the input 'x' as a list"),
        ("import no_such_thing", "ours:build", "No module named 'no_such_thing'\n  File"),
        (
            "return torch.nn.Linear(3, 2), {'x': torch.ones(4)}",
            "ours:build",
            "cannot be multiplied",
        ),
    ],
)
def test_a_factory_that_does_not_work_gets_a_short_message(exported, body, name, cause):
    error = exported(body, name).error
    assert cause in error
    assert "paceline/" not in error
    assert len(error.splitlines()) < 5


def test_the_hosts_copy_of_the_code_is_never_taken_for_a_branchs(exported, tmp_path):
    assert "not by the branch" in exported(f"return {LINEAR}", venv=tmp_path / "venv").error


def test_only_weights_that_differ_in_a_second_build_are_called_unseeded(exported):
    assert exported(f"return {LINEAR}").is_unseeded
    assert not exported(f"torch.manual_seed(0); return {LINEAR}").is_unseeded


def test_a_branch_is_fed_the_baselines_example_and_a_module_cannot_change_it(exported, tmp_path):
    values = -torch.arange(4.0).numpy()
    found = exported("return torch.nn.ReLU(True), {'x': torch.ones(4)}", baseline={"x": values})
    assert not (found.error or found.warnings)
    assert load_arrays(tmp_path / INPUTS)["x"].tolist() == [0, -1, -2, -3]
    assert load_arrays(tmp_path / EXPECTED)["output"].tolist() == [0] * 4


def test_inputs_go_by_name_and_nested_outputs_get_names():
    class Both(torch.nn.Module):
        def forward(self, a, b):
            return {"a": a - b, "rest": (b, None, [a])}

    outputs = export.Flat(Both(), ["b", "a"]).named(torch.tensor(1), torch.tensor(5))
    assert {n: int(t) for n, t in outputs.items()} == {"output_a": 4, "rest.0": 1, "rest.2.0": 5}


def test_a_trees_code_has_its_edits_and_nothing_that_is_ignored_or_written_by_a_run(folder):
    committed(folder).unlink()
    for name in ("new.py", "notes.txt", "paceline.lock", "results/a", "results.py", ".snakemake/a"):
        (folder.path / name).parent.mkdir(exist_ok=True)
        (folder.path / name).touch()
    assert code_in(folder.path, [folder.path / "results"]) == [
        *(".gitignore", "new.py", "pyproject.toml", "ranker/__init__.py", "results.py")
    ]
