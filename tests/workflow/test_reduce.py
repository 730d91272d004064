"""`paceline reduce` and `paceline bisect --find`, on real faults of real releases."""

import contextlib
import shlex
import signal
from unittest import mock

import numpy as np
import onnx
import pytest
from onnx.helper import make_node as node

from paceline.commands.reduce.reduction import reduce
from paceline.render.reproducer import Reproducer
from tests import faulty_graphs, plants
from tests.faulty_graphs import releases
from tests.graphs import tensor
from tests.projects import ENOUGH, PACELINE
from tests.workflow.test_causes import WEIGHTS, chain, planted
from tests.workflow.test_wrong_answers import save


def operators(folder, name="reduced"):
    onnx.checker.check_model(model := onnx.load(folder.path / name / "model.onnx"))
    return [node.op_type for node in model.graph.node]


def python_of(folder, branch):
    return folder.provenance()[branch]["runtime_path"].partition("/lib/")[0] + "/bin/python"


@pytest.mark.long
def test_the_reports_command_leaves_a_script_that_fails_only_on_the_wrong_release(folder):
    model = {"id": faulty_graphs.pool(folder), "name": "my $model"}
    folder.configure([model], branches=releases("1.19.2", "1.21.0"))
    said = folder.run().out
    command = said.rpartition("paceline reduce")[2].splitlines()[0]
    assert (
        "holds your model's weights and data"
        in folder.paceline("reduce", *shlex.split(command)).out
    )
    assert operators(folder) == ["Pad", "MaxPool"]
    assert list(np.load(folder.path / "reduced/inputs.npz")) == ["a"]
    assert "paceline" not in folder.read("reduced/run.py").lower()
    folder.call(python_of(folder, "1.19.2"), "reduced/run.py")
    assert "WRONG" in folder.call(python_of(folder, "1.21.0"), "reduced/run.py", status=1).out
    for words in ("onnxruntime 1.21.0", "**machine**", "expected 0.0, got -"):
        assert words in folder.read("reduced/README.md")

    assert "did you mean `1.21.0`" in folder.paceline("reduce", "--branch", "1.21", status=2).err
    healthy = folder.paceline("reduce", "--branch", "1.19.2", "--out", "none")
    assert "nothing to reduce" in healthy.out
    assert not (folder.path / "none").exists()
    (folder.path / "reduced/README.md").write_text(folder.read("reduced/README.md") + "A note.")
    for out in ("config", "reduced"):
        assert "was left alone" in folder.paceline("reduce", "--out", out, status=2).err


@pytest.mark.long
@pytest.mark.outside_ci
def test_a_wrong_baseline_is_reduced_though_the_evaluator_shares_its_error(folder):
    folder.configure([faulty_graphs.average(folder)], branches=releases("1.28.0", "1.29.0"))
    said = folder.paceline("reduce", "--branch", "1.28.0").out
    assert operators(folder) == ["AveragePool"]
    assert "On onnxruntime 1.28.0, run.py fails" in said
    assert "On onnxruntime 1.29.0, run.py passes" in said


@pytest.mark.long
def test_the_script_shows_a_few_wrong_values_that_a_coarse_tolerance_would_hide(folder):
    def graph(name, flipped):
        signs = np.where(np.arange(256 * 64).reshape(256, 64) < flipped, -1, 1).astype("f")
        nodes = [node("Cosh", ["x"], ["a"]), node("Mul", ["a", "signs"], ["y"])]
        return save(folder, name, nodes, [tensor("x", [256, 64])], signs=signs)

    branches = [{"name": "main"}, {"name": "pr", "models": {"m": {"id": graph("new", 3)}}}]
    folder.configure([{"name": "m", "id": graph("old", 0), "tolerance": 0.05}], branches=branches)
    assert "run.py fails" in folder.paceline("reduce").out
    assert "FAR_OFF = {'y'" in folder.read("reduced/run.py")


@pytest.mark.long
def test_a_changed_model_whose_script_does_not_show_the_fault_is_not_to_be_sent(folder):
    old, new = (save(folder, operator, chain(operator)) for operator in ("Tanh", "Relu"))
    branches = [{"name": "main"}, {"name": "pr", "models": {"m": {"id": new}}}]
    folder.configure([{"name": "m", "id": old}], branches=branches)
    assert "no runtime is at fault" in folder.paceline("reduce").out
    with (
        contextlib.chdir(folder.path),
        mock.patch.dict("os.environ", PACELINE_CACHE=str(folder.cache)),
        mock.patch("signal.signal"),
        mock.patch.object(Reproducer, "try_script", return_value=(True, "y: right")),
    ):
        assert reduce([], {"model": None}, folder.path / "again") == 1


@pytest.mark.long
def test_a_failure_is_reduced_without_an_earlier_run(folder):
    folder.configure([faulty_graphs.relu_clip(folder)], branches=releases("1.21.0"))
    assert "run.py fails" in folder.paceline("reduce").out
    assert operators(folder) == ["Relu", "Clip"]


@pytest.mark.long
@pytest.mark.outside_ci
def test_a_slowdown_is_reduced_to_its_node_and_confirmed(folder):
    folder.configure([faulty_graphs.lrn(folder)], ENOUGH, branches=releases("1.19.2", "1.21.0"))
    assert "it is slower" in folder.paceline("reduce").out
    assert operators(folder) == ["LRN"]


@pytest.mark.long
def test_a_fault_that_needs_our_rewrite_gets_a_script_that_makes_it(folder):
    graph = save(folder, "g", chain("Tanh", "MatMul", "Tanh"), **WEIGHTS)
    folder.configure([graph], devices=[{"name": "d", "precision": "int8", "tolerance": 1e-4}])
    assert "run.py fails" in folder.paceline("reduce").out
    assert operators(folder) == ["MatMul"]
    assert "the runtime and Paceline" in folder.read("reduced/README.md")


@pytest.mark.long
@pytest.mark.outside_ci
def test_stopped_early_it_leaves_a_graph_that_shows_the_fault(folder):
    graph = save(folder, "g", chain(*["MatMul", "Tanh"] * 32), **WEIGHTS)
    folder.configure([graph], branches=planted(folder, "MatMul62"))
    process = folder.start(*PACELINE, "reduce")
    next(line for line in process.stdout if "nodes show it" in line)
    process.send_signal(signal.SIGTERM)
    assert "smallest graph so far" in process.communicate()[1]
    assert "stopped early" in folder.read("reduced/README.md")
    wrong = {"WRONG_NODE": "MatMul62,Mul,1.5"}
    folder.call(python_of(folder, "pr"), "reduced/run.py", status=1, **wrong)


@pytest.mark.long
def test_bisect_finds_the_first_wrong_release_and_times_nothing(folder):
    folder.configure([faulty_graphs.pool(folder)])
    pins = [f"onnxruntime=={version}" for version in ("1.19.2", "1.21.0", "1.23.2")]
    said = folder.paceline("bisect", "--find", "wrong", "--pip", *pins).out
    assert said.splitlines()[-1] == "first wrong: onnxruntime==1.21.0"
    assert "`pool`" in said
    assert not (folder.path / "results/bisect/results/measured/time").exists()
    refusal = folder.paceline("bisect", "--find", "wrong", "--pip", *pins[1:], status=2)
    assert "the first version is `inaccurate`" in refusal.err
    assert "did you mean `wrong`" in folder.paceline("bisect", "--find", "wrng", status=2).err


@pytest.mark.long
@pytest.mark.parametrize(
    ("find", "statement"),
    [
        ("failed", "os.abort()"),
        ("peak_memory", "globals().get('kept') or globals().update(kept=b'x' * 150_000_000)"),
    ],
)
@pytest.mark.outside_ci
def test_bisect_finds_the_first_commit_that_fails_or_is_worse_in_a_metric(folder, find, statement):
    statements = [plants.HARMLESS, plants.DOES_NOT_BUILD, plants.HARMLESS, statement]
    commits = [plants.commit(folder.path / "runtime", each) for each in statements]
    folder.configure([save(folder, "g", chain("MatMul"), **WEIGHTS)], ENOUGH)
    ends = "--good", commits[0], "--bad", "main"
    said = folder.paceline("bisect", "--find", find, "--git", "runtime", *ends).out
    assert said.splitlines()[-1] == f"first {find}: {commits[3]}"
