"""What the gate makes of a branch's answers. Nothing here is timed."""

import contextlib
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto as Type
from onnx.helper import make_node as node
from onnx.numpy_helper import from_array

from benchmarks import gate
from tests import direct, graphs, plants, tiny_models
from tests.graphs import tensor

SHAPE = [8, 64]
TABLE = np.random.default_rng(0).standard_normal((1000, 4), "f")


def save(folder, name, nodes, inputs=None, outputs=None, opset=21, **weights):
    constants = [from_array(np.asarray(value), key) for key, value in weights.items()]
    ends = (inputs or [tensor("x", SHAPE)], outputs or [tensor("y", None)])
    onnx.save(graphs.model(nodes, *ends, constants, opset), folder.path / f"{name}.onnx")
    return f"{name}.onnx"


def rows(folder, model, override=None, **sections):
    model = {"id": model} if isinstance(model, str) else model
    if override:
        override = {"id": override} if isinstance(override, str) else override
        sections["branches"] = [{"name": "main"}, {"name": "pr", "models": {"m": override}}]
    project = direct.build(folder, [model | {"name": "m"}], gate.TIMED, **sections)
    with contextlib.chdir(folder.path):
        return [gate.row_of(project, cell) for cell in project.plan.cells]


@pytest.mark.long
def test_a_model_that_lost_its_relu_is_inaccurate_unless_it_may_differ(folder, tiny):
    model = tiny_models.build("bert")
    model.config.hidden_act = "linear"
    tiny_models.save("bert", folder.path / "linear", model)
    main, pr = rows(folder, tiny("bert"), "./linear")
    assert (main.status, main.baseline_error) == ("ok", main.rel_error)
    assert pr.status == "inaccurate"
    assert pr.rel_error < 1e-4 < 0.1 < pr.baseline_error
    assert "against the baseline's model" in pr.reason
    assert "`new_tokens` is not used" in " ".join(pr.warnings)
    _, meant = rows(folder, tiny("bert"), {"id": "./linear", "may_differ": True})
    assert (meant.status, meant.baseline_error) == ("ok", pr.baseline_error)


@pytest.mark.long
def test_a_detectors_head_is_checked_and_a_part_that_is_left_out_is_named(folder, tiny):
    model = tiny_models.build("detector")
    for weight in model.bbox_predictor.parameters():
        weight.data.normal_()
    tiny_models.save("detector", folder.path / "scrambled", model)
    main, pr = rows(folder, tiny("detector", shapes=None), "./scrambled")
    assert (main.status, main.shape, main.left_out) == ("ok", "b1", [])
    assert (pr.status, "`pred_boxes`" in pr.reason) == ("inaccurate", True)
    [bare] = rows(folder, tiny("detector", shapes=None, task="image-feature-extraction"))
    assert bare.left_out == ["bbox_predictor", "class_labels_classifier"]


@pytest.mark.parametrize(
    "decoy",
    [
        [node("Cast", ["x"], ["h"], to=Type.FLOAT16), node("Cast", ["h"], ["d"], to=Type.FLOAT)],
        [node("QuantizeLinear", ["x", "k"], ["q"]), node("DequantizeLinear", ["q", "k"], ["d"])],
    ],
)
def test_a_branch_cannot_loosen_its_own_tolerance(folder, decoy):
    old = save(folder, "old", [node("Identity", ["x"], ["y"])])
    nodes = [*decoy, node("Mul", ["d", "zero"], ["z"]), node("Mul", ["x", "k"], ["u"])]
    nodes.append(node("Add", ["u", "z"], ["y"]))
    new = save(folder, "new", nodes, k=np.float32(1.01), zero=np.float32(0))
    _, pr = rows(folder, old, new)
    assert (pr.status, pr.tolerance) == ("inaccurate", 1e-4)
    assert "built in, which the baseline's has not" in pr.reason


def test_ids_reach_every_part_of_a_table_that_lies_behind_a_cast(folder):
    nodes = [node("Cast", ["ids"], ["wide"], to=Type.INT64), node("Gather", ["t", "wide"], ["y"])]
    ids = [tensor("ids", [64], Type.INT32)]
    old = save(folder, "old", nodes, ids, t=TABLE)
    new = save(folder, "new", nodes, ids, t=TABLE * (np.arange(1000) < 900)[:, None])
    assert [row.status for row in rows(folder, old, new)] == ["ok", "inaccurate"]


def test_outputs_that_show_nothing_are_named(folder):
    nodes = [node("Slice", ["x", "zero", "zero"], ["y"])]
    [row] = rows(folder, save(folder, "empty", nodes, zero=[0]))
    assert "show almost nothing of output `y`" in row.warnings[0]
    [row] = rows(folder, save(folder, "score", [node("ReduceMax", ["x"], ["y"])]))
    assert "no more than 3 values to compare" in row.warnings[-1]


@pytest.mark.long
def test_made_up_inputs_stay_in_each_operators_domain_or_take_the_blame(folder):
    nodes = [node("Sqrt", ["x"], ["y"]), node("Div", ["n", "n"], ["q"])]
    nodes.append(node("Reshape", ["x", "shape"], ["r"]))
    inputs = [tensor("x", SHAPE), tensor("n", SHAPE, Type.INT32), tensor("shape", [2], Type.INT64)]
    outputs = [tensor("y", SHAPE), tensor("q", SHAPE, Type.INT32), tensor("r", [16, 32])]
    [row] = rows(folder, save(folder, "picky", nodes, inputs, outputs))
    assert row.status == "ok"
    nodes = [node("Sub", ["x", "far"], ["a"]), node("Log", ["a"], ["y"])]
    [row] = rows(folder, save(folder, "hopeless", nodes, far=np.float32(99)))
    assert (row.status, "`input_file`" in row.reason) == ("failed", True)


@pytest.mark.long
def test_random_operators_are_seeded_or_get_a_hint(folder):
    noise = [node("RandomNormalLike", ["x"], ["y"])]
    other = [node("RandomNormalLike", ["x"], ["y"], seed=5.0)]
    main, pr = rows(folder, save(folder, "old", noise), save(folder, "new", other))
    assert (main.status, pr.status) == ("ok", "inaccurate")
    assert "draws random numbers (RandomNormalLike)" in pr.reason


@pytest.mark.parametrize(("element", "label"), [(Type.BFLOAT16, "bf16"), (Type.INT4, "int4")])
def test_outputs_of_types_that_numpy_lacks_are_compared(folder, element, label):
    cast = node("Cast", ["a"], ["y"], to=element)
    old, new = (
        save(folder, op, [node(op, ["x"], ["a"]), cast], outputs=[tensor("y", SHAPE, element)])
        for op in ("Abs", "Neg")
    )
    main, pr = rows(folder, old, new)
    assert (main.status, main.precision, pr.status) == ("ok", label, "inaccurate")


def test_a_sequence_and_text_can_be_given(folder):
    sequence = onnx.helper.make_tensor_sequence_value_info("s", Type.FLOAT, None)
    nodes = [node("ConcatFromSequence", ["s"], ["y"], axis=0), node("Identity", ["t"], ["u"])]
    words = [tensor(name, [2], Type.STRING) for name in "tu"]
    graph = save(folder, "odd", nodes, [sequence, words[0]], [tensor("y", [5]), words[1]])
    np.savez(folder.path / "in.npz", **{"s/0": [1, 2], "s/1": [3, 4, 5], "t": ["é", "b"]})
    [row] = rows(folder, {"id": graph, "input_file": "in.npz"})
    assert row.status == "ok"


def test_a_classic_cnn_whose_weights_are_listed_as_inputs_runs(folder):
    graph = Path(onnx.__file__).parent / "backend/test/data/light/light_squeezenet.onnx"
    assert rows(folder, str(graph))[0].status == "ok"


@pytest.mark.parametrize("options", [{}, {"fusion": True}])
def test_weights_inside_an_if_load_on_an_older_runtime(folder, options):
    def arm(name):
        product = node("MatMul", ["x", f"{name}w"], [name])
        weight = from_array(np.eye(64, 512, dtype="f"), f"{name}w")
        return onnx.helper.make_graph([product], name, [], [tensor(name, None)], [weight])

    nodes = [node("ReduceMax", ["x"], ["top"], keepdims=0), node("Less", ["top", "k"], ["low"])]
    nodes.append(node("If", ["low"], ["y"], then_branch=arm("p"), else_branch=arm("q")))
    branches = [{"name": "old", "pip": ["onnxruntime==1.21.0"]}]
    devices = [{"name": "cpu", "options": options}]
    graph = save(folder, "choice", nodes, k=np.float32(0))
    assert rows(folder, graph, branches=branches, devices=devices)[0].status == "ok"


def test_a_ready_encoder_is_fused_only_if_the_config_asks(folder, tiny):
    [exported] = rows(folder, tiny("bert"))
    ready = {"id": exported.onnx_path, "shapes": {"batch": 2, "sequence": 12}}
    devices = [{"name": "plain"}, {"name": "fused", "options": {"fusion": True}}]
    plain, fused = rows(folder, ready, devices=devices)
    assert (plain.status, fused.status) == ("ok", "ok")
    assert b"com.microsoft" in Path(fused.compiled_path).read_bytes()
    assert Path(plain.compiled_path).read_bytes() == Path(plain.onnx_path).read_bytes()


@pytest.mark.long
@pytest.mark.parametrize(
    ("pip", "precision"),
    [(["onnxruntime==1.17.3", "numpy<2"], "fp32"), (["onnxruntime==1.23.2"], "int8")],
)
def test_an_older_runtimes_tools_work_on_a_transformer(folder, tiny, pip, precision):
    devices = [{"name": "cpu", "precision": precision, "tolerance": 0.2}]
    [row] = rows(folder, tiny("bert"), branches=[{"name": "old", "pip": pip}], devices=devices)
    assert (row.status, row.precision) == ("ok", precision), row.reason


def test_an_environment_whose_runtime_cannot_be_imported_fails_as_it_is_made(folder):
    package = plants.package(folder.path / "plant", plants.HARMLESS)
    (folder.path / "plant/plant.py").write_text("import sys; sys.modules['numpy'] = None")
    graph = graphs.unary(folder.path / "g.onnx")
    [row] = rows(folder, graph, branches=[{"name": "broken", "pip": [package]}])
    assert row.reason.startswith("environment: onnxruntime cannot be imported")
