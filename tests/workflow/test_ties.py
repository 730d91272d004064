"""A choice that a near tie decides may go either way, and no other may."""

from unittest import mock

import numpy as np
import pytest
from onnx import TensorProto as Type
from onnx.helper import make_node as node

from paceline.diagnose.faults.deciders import scores_in
from paceline.diagnose.faults.nudging import in_chosen_order, reach_of
from paceline.diagnose.faults.runners import OnWorker
from paceline.diagnose.faults.ties import Answers
from paceline.diagnose.pieces import Outline
from tests import plants
from tests.graphs import tensor
from tests.marks import long_but_for
from tests.workflow.test_wrong_answers import SHAPE, rows, save

RANDOM = np.random.default_rng(0)
# Whatever the input, the scores are these to within rounding, and come in close groups of four.
LEVELS = np.tile(np.repeat(np.arange(1, 17, dtype="f"), 4), (8, 1))
ROUNDING = [RANDOM.uniform(-2e-5, 2e-5, SHAPE).astype("f") for _ in range(2)]
TABLES = {
    "labels": np.array([f"label {index}" for index in range(64)], object),
    "table": RANDOM.standard_normal((64, 4), "f"),
    "k": np.array([12]),
    "limit": np.float32(8),
    "tiny": np.float32(1e-9),
}
BEST = node("ArgMax", ["s"], ["i"], axis=1)
ABOVE = node("Greater", ["s", "limit"], ["i"])
CHOICES = {
    "index": ([BEST, node("Cast", ["i"], ["y"], to=Type.INT32)], Type.INT32),
    "label": ([BEST, node("Gather", ["labels", "i"], ["y"])], Type.STRING),
    "row": ([BEST, node("Gather", ["table", "i"], ["y"])], Type.FLOAT),
    "ranking": ([node("TopK", ["s", "k"], ["v", "y"])], Type.INT64),
    "selection": ([ABOVE, node("Where", ["i", "x", "limit"], ["y"])], Type.FLOAT),
    "places": ([ABOVE, node("NonZero", ["i"], ["y"])], Type.INT64),
    "sum": ([node("Floor", ["s"], ["i"]), node("MatMul", ["i", "table"], ["y"])], Type.FLOAT),
    "whole": ([node("Cast", ["s"], ["y"], to=Type.INT64)], Type.INT64),
}


def choosing(folder, name, choice, scores):
    nodes, kind = CHOICES[choice]
    scoring = [node("Mul", ["x", "tiny"], ["a"]), node("Add", ["a", "scores"], ["s"], "score")]
    outputs = [tensor("y", None, kind)]
    return save(folder, name, scoring + nodes, None, outputs, scores=scores, **TABLES)


def status(folder, choice, old, new):
    graphs = (choosing(folder, name, choice, s) for name, s in (("old", old), ("new", new)))
    return rows(folder, *graphs)[1].status


@pytest.mark.parametrize("choice", long_but_for(CHOICES, "index"))
def test_a_near_tie_may_go_either_way(folder, choice):
    assert status(folder, choice, *(LEVELS + each for each in ROUNDING)) == "ok"


@pytest.mark.parametrize(
    "choice", long_but_for(["index", "row", "ranking", "selection", "whole"], "index")
)
def test_one_clear_choice_among_near_ties_still_fails(folder, choice):
    old, new = (LEVELS + each for each in ROUNDING)
    new[3, 0] = 17
    assert status(folder, choice, old, new) == "inaccurate"


def test_a_near_tie_is_found_without_the_cells_own_scores(folder):
    with mock.patch("paceline.diagnose.faults.ties._cells_scores", return_value={}):
        assert status(folder, "row", *(LEVELS + each for each in ROUNDING)) == "ok"


def test_a_branch_that_flattens_its_scores_into_ties_gains_nothing(folder):
    assert status(folder, "index", LEVELS, np.ones(SHAPE, "f")) == "inaccurate"


@pytest.mark.long
def test_masked_scores_do_not_widen_a_tie(folder):
    old = np.where(LEVELS > 4, np.float32(-1e9), LEVELS)
    assert status(folder, "index", old, np.where(old == 1, 5, old)) == "inaccurate"
    assert reach_of(np.array([1, -1, -np.inf, -1e9] * 4), 0.1)[:3].tolist() == [0.1] * 3


@pytest.mark.long
def test_a_runtime_that_only_rounds_otherwise_passes_and_a_wrong_one_does_not(folder):
    graph = choosing(folder, "g", "whole", LEVELS)
    branches = [{"name": "main"}]
    for name, factor in (("rounds", 0.999999), ("wrong", 0.9)):
        branches.append(
            {"name": name, **plants.wrong_at(folder.path / "p", "score", amount=factor)}
        )
    found = rows(folder, graph, branches=branches)
    assert [row.status for row in found] == ["ok", "ok", "inaccurate"]


def test_another_rule_for_exact_ties_fails_with_no_second_run(folder):
    def graph(last):
        nodes = [node("Concat", ["x", "x"], ["s"], axis=1)]
        nodes.append(node("ArgMax", ["s"], ["y"], axis=1, select_last_index=last))
        return save(folder, f"g{last}", nodes, None, [tensor("y", None, Type.INT64)])

    with mock.patch.object(OnWorker, "run", side_effect=RuntimeError) as run:
        with mock.patch("paceline.diagnose.faults.diagnosis.diagnose", return_value=None):
            assert rows(folder, graph(0), graph(1))[1].status == "inaccurate"
        assert not run.called


def test_a_maximum_that_is_compared_with_its_source_is_no_near_tie(folder):
    def graph(comparison):
        nodes = [node("Tanh", ["x"], ["s"]), node("ReduceMax", ["s", "axes"], ["top"])]
        nodes.append(node(comparison, ["s", "top"], ["y"]))
        return save(folder, comparison, nodes, None, [tensor("y", None, Type.BOOL)], axes=[1])

    assert rows(folder, graph("GreaterOrEqual"), graph("Greater"))[1].status == "inaccurate"


def test_equal_scores_are_parted_in_the_order_that_was_chosen_but_zeros_are_not():
    scores = np.array([[2, 1, 1, 1], [0, 0, 0, 0]], "f")
    least = node("TopK", ["s", "k"], ["v", "i"], largest=0)
    parted = in_chosen_order(least, scores, np.array([[3, 2]] * 2))
    assert parted.argsort(kind="stable")[:, :2].tolist() == [[3, 2], [0, 1]]
    np.testing.assert_allclose(parted, scores, 1e-6)
    assert in_chosen_order(node("ArgMax", ["s"], ["i"]), np.ones(3), np.array(2)).argmax() == 2


def test_whole_numbers_are_no_scores_and_stay_exact_as_floats(folder):
    nodes = [node("Add", ["x", "x"], ["a"]), node("Equal", ["a", "x"], ["same"])]
    nodes += [node("Cast", ["same"], ["f"], to=Type.FLOAT), node("Round", ["f"], ["y"])]
    graph = Outline(folder.path / save(folder, "g", nodes, [tensor("x", SHAPE, Type.INT64)]))
    assert [(score.name, score.is_computed) for score in scores_in(graph)] == [("f", False)]


@pytest.mark.long
def test_two_real_runtimes_may_rank_close_scores_in_other_orders(folder):
    columns = np.repeat(RANDOM.standard_normal((512, 16), "f"), 16, axis=1)
    columns *= RANDOM.uniform(1, 1 + 1e-6, columns.shape).astype("f")
    nodes = [node("MatMul", ["x", "w"], ["s"]), node("TopK", ["s", "k"], ["v", "y"])]
    ends = [tensor("x", [8, 512])], [tensor("v", None), tensor("y", None, Type.INT64)]
    graph = save(folder, "g", nodes, *ends, opset=18, w=columns, k=[40])
    devices = [{"name": "other", "runtime": "openvino"}]
    with mock.patch.object(Answers, "add", autospec=True, side_effect=Answers.add) as add:
        assert rows(folder, graph, devices=devices)[0].status == "ok"
    assert add.called
