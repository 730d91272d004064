"""The cause that an inaccurate cell is given, and who is found to be right."""

import contextlib
from unittest import mock

import numpy as np
import onnx
import pytest
from onnx import TensorProto as Type
from onnx.helper import make_node as node

from benchmarks import gate
from paceline.diagnose.pieces import Outline
from paceline.judge.counterparts import add_baselines_faults
from tests import direct, faulty_graphs, plants, tiny_models
from tests.faulty_graphs import releases
from tests.graphs import tensor
from tests.report.test_report import result
from tests.workflow.test_wrong_answers import rows, save

WEIGHTS = {"w": np.random.default_rng(0).standard_normal((64, 64), "f") / 8}


def chain(*operators, prefix=""):
    names = ["x", *(f"{prefix}t{index}" for index in range(len(operators) - 1)), "y"]
    return [
        node(op, [names[i], *["w"] * (op == "MatMul")], [names[i + 1]], f"{prefix}{op}{i}")
        for i, op in enumerate(operators)
    ]


def planted(folder, name):
    return [{"name": "main"}, {"name": "pr", **plants.wrong_at(folder.path / "plant", name)}]


@pytest.mark.long
def test_a_wrong_fusion_is_named_though_a_cut_between_its_nodes_undoes_it(folder):
    good, bad = rows(folder, faulty_graphs.pool(folder), branches=releases("1.19.2", "1.21.0"))
    assert (good.status, good.first_wrong_node, bad.status) == ("ok", "", "inaccurate")
    assert (bad.first_wrong_node, bad.first_wrong_operator) == ("pool", "MaxPool")
    assert "together with `pad`" in bad.cause
    assert "it is right with optimisation off" in bad.cause


@pytest.mark.long
def test_a_wrong_fusion_is_named_before_a_later_wrong_node(folder):
    old, new = releases("1.19.2", "1.21.0")
    new |= plants.wrong_at(folder.path / "plant", "after")
    new["pip"].append("onnxruntime==1.21.0")
    assert (
        rows(folder, faulty_graphs.pool(folder), branches=[old, new])[1].first_wrong_node == "pool"
    )


def test_an_error_that_only_just_comes_within_the_tolerance_mends_nothing():
    def mended(error):
        pair = [result(status).cells[0] for status in ("inaccurate", "ok")]
        pair[0].summary.rel_error, pair[1].summary.rel_error = 0.051, error
        baseline = mock.Mock(baseline=None)
        add_baselines_faults({baseline: pair[0], mock.Mock(baseline=baseline): pair[1]})
        return pair[0].is_mended

    assert (mended(0.049), mended(0.001)) == (False, True)


@pytest.mark.long
def test_a_branch_that_mends_the_baselines_bug_twice_over_is_the_right_one(folder):
    graph = faulty_graphs.casts(folder, times=2)
    old, new = rows(folder, graph, branches=releases("1.23.2", "1.32.0"))
    assert (old.status, old.first_wrong_operator, new.status) == ("inaccurate", "Cast", "ok")
    assert new.rel_error < 1e-6 < 0.1 < old.rel_error
    assert "evaluator agrees with onnxruntime 1.32.0" in old.cause


@pytest.mark.long
def test_the_baseline_is_the_wrong_one_though_the_evaluator_shares_its_error(folder):
    old, new = rows(folder, faulty_graphs.average(folder), branches=releases("1.28.0", "1.29.0"))
    assert (old.status, old.first_wrong_node, new.status) == ("inaccurate", "pool", "ok")
    assert "PyTorch agrees with onnxruntime 1.29.0" in old.cause


@pytest.mark.long
def test_a_release_that_takes_up_the_evaluators_error_is_the_wrong_one(folder):
    main, pr = rows(folder, faulty_graphs.average(folder), branches=releases("1.29.0", "1.28.0"))
    assert (main.status, pr.status) == ("ok", "inaccurate")
    assert pr.cause.startswith("the first wrong node is `pool`")


@pytest.mark.parametrize("amounts", [(1, 2), (2, 1)])
@pytest.mark.long
def test_the_evaluator_alone_names_neither_side_as_wrong(folder, amounts):
    graph = save(folder, "g", chain("Tanh", "Shrink"))
    branches = [
        {"name": name, **plants.wrong_at(folder.path / "plant", "Shrink1", amount=amount)}
        for name, amount in zip(("main", "pr"), amounts, strict=True)
    ]
    main, pr = rows(folder, graph, branches=branches)
    assert (main.status, pr.status) == ("ok", "inaccurate")
    assert pr.cause.startswith("they disagree at `Shrink1`")
    assert "wrong" not in pr.cause


@pytest.mark.long
def test_a_branch_that_mends_one_bug_and_brings_another_is_wrong(folder):
    old, new = releases("1.23.2", "1.32.0")
    new |= plants.wrong_at(folder.path / "plant", "last")
    _, pr = rows(folder, faulty_graphs.casts(folder), branches=[old, new])
    assert (pr.status, pr.first_wrong_node) == ("inaccurate", "last")


@pytest.mark.long
def test_a_second_runtime_that_sides_with_the_reference_keeps_the_cell_wrong(folder):
    graph, branches = faulty_graphs.casts(folder), releases("1.23.2", "1.32.0")
    project = direct.build(folder, [graph], gate.TIMED, branches=branches)
    old, new = project.plan.cells
    # The old release's answers stand in for those of another runtime with the same bug.
    old.device = old.device.model_copy(update={"runtime": "openvino"})
    with contextlib.chdir(folder.path):
        row = gate.row_of(project, new)
    assert (row.status, "they disagree" in row.cause) == ("inaccurate", True)


@pytest.mark.long
def test_a_branch_that_brings_the_bug_back_is_the_wrong_one(folder):
    main, pr = rows(folder, faulty_graphs.casts(folder), branches=releases("1.32.0", "1.23.2"))
    assert (main.status, pr.status) == ("ok", "inaccurate")
    assert "wrong with optimisation off too" in pr.cause


@pytest.mark.long
def test_references_that_disagree_with_each_other_block(folder):
    graph = save(folder, "g", chain("Tanh", "MatMul", "Tanh"), **WEIGHTS)
    branches = [
        {"name": name, **plants.wrong_at(folder.path / "plant", "MatMul1", amount=amount)}
        for name, amount in (("main", 2), ("pr", 3))
    ]
    _, pr = rows(folder, graph, branches=branches)
    assert (pr.status, pr.first_wrong_node) == ("inaccurate", "MatMul1")
    assert pr.cause.startswith("they disagree")


@pytest.mark.parametrize("name", ["bert", "gpt2"])
@pytest.mark.long
def test_a_wrong_kernel_is_named_in_an_exported_model_and_in_a_decoders_steps(folder, tiny, name):
    devices = [{"name": "cpu", "options": {"fusion": False, "optimization": "none"}}]
    graph = onnx.load(rows(folder, tiny(name), devices=devices)[0].onnx_path)
    wrong = [each.name for each in graph.graph.node if each.op_type == "Softmax"][-1]
    found = rows(folder, tiny(name), branches=planted(folder, wrong), devices=devices)
    assert {(row.branch, row.first_wrong_node) for row in found} == {("main", ""), ("pr", wrong)}


@pytest.mark.long
def test_a_fault_behind_a_subgraph_is_found_in_a_file_whose_nodes_are_out_of_order(folder):
    def arm(name):
        inner = [node("MatMul", ["a", "w"], [name])]
        return onnx.helper.make_graph(inner, name, [], [tensor(name, None)])

    nodes = [node("Tanh", ["x"], ["a"]), node("Size", ["x"], ["size"])]
    nodes += [node("Cast", ["size"], ["is_any"], to=Type.BOOL)]
    nodes += [node("If", ["is_any"], ["b"], "choice", then_branch=arm("p"), else_branch=arm("q"))]
    graph = save(folder, "g", [node("Tanh", ["b"], ["y"]), *nodes], **WEIGHTS)
    assert rows(folder, graph, branches=planted(folder, "choice"))[1].first_wrong_node == "choice"


def test_a_subgraph_may_give_its_tensors_the_names_of_later_ones(folder):
    arm = onnx.helper.make_graph([node("Tanh", ["x"], ["y"])], "arm", [], [tensor("y", None)])
    choice = node("If", ["c"], ["y"], "choice", then_branch=arm, else_branch=arm)
    graph = Outline(folder.path / save(folder, "g", [choice], c=True))
    assert [graph.name_of(index) for index in graph.steps] == ["choice"]


@pytest.mark.long
def test_where_error_builds_up_the_nodes_that_add_most_are_listed(folder):
    graph = save(folder, "g", chain(*["MatMul", "Tanh"] * 4), **WEIGHTS)
    [row] = rows(folder, graph, devices=[{"name": "d", "precision": "int8", "tolerance": 1e-3}])
    assert (row.status, row.first_wrong_node) == ("inaccurate", "")
    assert row.cause.partition("these add most: ")[2].count("(MatMul)") == 4


@pytest.mark.parametrize(
    ("changed", "first"),
    [
        (("Tanh", "MatMul", "Sigmoid", "MatMul", "Tanh"), "new_Sigmoid2"),
        # The first three nodes are another way to the same values.
        (("Neg", "Tanh", "Neg", "MatMul", "Relu", "MatMul", "Sigmoid"), "new_Sigmoid6"),
        (("Tanh", "MatMul", "MatMul", "Tanh"), "new_MatMul2"),
    ],
)
@pytest.mark.long
def test_two_graphs_part_where_their_values_do_whatever_the_names(folder, changed, first):
    old = save(folder, "old", chain("Tanh", "MatMul", "Relu", "MatMul", "Tanh"), **WEIGHTS)
    new = save(folder, "new", chain(*changed, prefix="new_"), **WEIGHTS)
    assert rows(folder, old, new)[1].first_wrong_node == first


@pytest.mark.long
def test_one_changed_weight_of_a_pytorch_model_is_traced_to_its_node(folder, tiny):
    model = tiny_models.build("bert")
    model.encoder.layer[1].intermediate.dense.weight.data[3, 5] += 1
    tiny_models.save("bert", folder.path / "edited", model)
    _, pr = rows(folder, tiny("bert"), "./edited")
    assert pr.first_wrong_node.endswith("layer.1/intermediate/dense/MatMul")


@pytest.mark.long
def test_a_tighter_tolerance_finds_the_cause_and_outdates_no_heat(folder):
    graph = save(folder, "g", chain("Tanh", "MatMul"), **WEIGHTS)
    seen = []
    for tolerance in (0.9, None):
        models = [{"id": graph, "tolerance": tolerance}]
        project = direct.build(folder, models, gate.TIMED, branches=planted(folder, "MatMul1"))
        with contextlib.chdir(folder.path):
            cell = project.plan.cells[1]
            version = project.store.artifact(cell.verify).outcome.version
            seen.append((gate.row_of(project, cell).first_wrong_node, version))
    assert seen == [("", version), ("MatMul1", version)]
