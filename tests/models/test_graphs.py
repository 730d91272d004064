import gzip
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from onnx import TensorProto, helper

from paceline.config.keys import Model
from paceline.kinds.checkpoint.files import needed_files
from paceline.kinds.graph.sizes import concrete_shapes
from paceline.prepare.models import graphs
from paceline.store.records import TensorInfo
from paceline.support.errors import PacelineError
from tests.graphs import model, tensor


@pytest.mark.parametrize(
    ("opset", "dtype", "ir_version", "lowered"),
    [
        (18, TensorProto.FLOAT, 13, 8),
        (21, TensorProto.FLOAT, 13, 10),
        (18, TensorProto.INT4, 13, 10),
        (11, TensorProto.FLOAT, 6, 6),
    ],
)
def test_the_ir_goes_down_only_as_far_as_is_lossless(opset, dtype, ir_version, lowered):
    nodes = [helper.make_node("Identity", ["x"], ["y"])]
    values = [[tensor(name, [1], dtype)] for name in "xy"]
    assert (
        graphs.lowest_lossless_ir(model(nodes, *values, opset=opset, ir_version=ir_version))
        == lowered
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"GGUF\3\0\0\0", "the ending .gguf"),
        (b"PK\3\4\0\0", "a zip archive"),
        (pickle.dumps({"weight": 1}), "a Python pickle"),
        (safetensors.numpy.save({"weight": np.ones(2)}), "a safetensors file"),
        (gzip.compress(b"graph"), "gzip"),
        (b"<!DOCTYPE html>\n<html>", "a web page"),
        (b"\x08\x08\x3a\xff\x7f\x0a", "cut short"),
    ],
)
def test_a_file_that_is_no_graph_is_named_for_what_it_is(tmp_path, content, cause):
    (tmp_path / "g.onnx").write_bytes(content)
    with pytest.raises(PacelineError, match=f"is not an ONNX model: .*{cause}"):
        graphs.read_graph(tmp_path / "g.onnx")


def sizes(dims, shape):
    return concrete_shapes([TensorInfo(name="x", dtype="float32", dims=dims)], shape)["x"]


@pytest.mark.parametrize(
    ("dims", "shape", "expected"),
    [
        (["batch_size", "sequence_length"], {"batch": 2, "sequence": 9}, [2, 9]),
        (["seq", "batch"], {"batch": 2, "sequence": 9}, [9, 2]),
        (["N", 3, "height", ""], {"batch": 2, "height": 5, "x:3": 7}, [2, 3, 5, 7]),
        ([1, 8], {"batch": 1}, [1, 8]),
    ],
)
def test_sizes_land_on_the_right_axes(dims, shape, expected):
    assert sizes(dims, shape) == expected


@pytest.mark.parametrize(
    ("dims", "shape", "message"),
    [
        ([1, 8], {"batch": 4}, "no axis of the graph can take batch = 4"),
        (["N", "", "h", "w"], {"batch": 1, "sequence": 3}, "a size for `x:1`"),
        (["N", 8], {}, "a size for `batch`"),
        (["N", 3, "height"], {"batch": 1}, "a size for `height`"),
    ],
)
def test_a_shape_that_does_not_fit_the_graphs_axes_is_refused(dims, shape, message):
    with pytest.raises(PacelineError, match=message):
        sizes(dims, shape)


def test_only_needed_files_are_taken_safetensors_first_and_code_only_if_trusted():
    names = ["config.json", "vocab.txt", "model.safetensors", "pytorch_model.bin", "tf_model.h5"]
    names += ["modeling.py", "onnx/config.json"]
    plain = ["config.json", "model.safetensors", "vocab.txt"]
    assert needed_files(Model(id="a/b"), names, Path) == plain
    assert set(needed_files(Model(id="a/b", trust_remote_code=True), names, Path)) == {
        *plain,
        "modeling.py",
    }
    names.remove("model.safetensors")
    assert "pytorch_model.bin" in needed_files(Model(id="a/b"), names, Path)


def test_shards_are_those_that_the_index_names(tmp_path):
    index = tmp_path / "model.safetensors.index.json"
    index.write_text('{"weight_map": {"a": "part1.safetensors", "b": "part2.safetensors"}}')
    needed = ["config.json", index.name, "part1.safetensors", "part2.safetensors", "source.spm"]
    assert (
        needed_files(Model(id="a/b"), [*needed, "model-x.safetensors"], tmp_path.joinpath) == needed
    )
    with pytest.raises(PacelineError, match=r"lacks part2\.safetensors"):
        needed_files(Model(id="a/b"), needed[:3], tmp_path.joinpath)


@pytest.mark.parametrize(
    ("operator", "attributes", "is_used", "label"),
    [
        ("MatMulNBits", {"bits": 4}, True, "int4"),
        ("MatMulNBits", {"bits": 8}, True, "int8"),
        ("Cast", {"to": TensorProto.FLOAT8E4M3FN}, True, "fp8"),
        ("QuantizeLinear", {}, False, "fp32"),
    ],
)
def test_the_precision_is_of_what_reaches_an_output(operator, attributes, is_used, label):
    nodes = [helper.make_node(operator, ["x"], ["a"], **attributes)]
    nodes.append(helper.make_node("Identity", ["a" if is_used else "x"], ["y"]))
    assert graphs.precision_of(model(nodes, [tensor("x", [1])], [tensor("y", [1])])) == label


def test_inputs_are_seeded_real_text_with_padding(tiny_bert):
    from paceline.kinds.checkpoint.tasks import load_task
    from paceline.plugins.requests import Source

    task = load_task("feature-extraction", tiny_bert, Source(""))
    first, second = (task.inputs({"batch": 3, "sequence": 16}) for _ in range(2))
    assert all(np.array_equal(first[name], second[name]) for name in first)
    assert first["attention_mask"].sum(axis=1).tolist() == [16, 14, 12]
    text = task.tokenizer.decode(first["input_ids"][2])
    assert text.startswith("[CLS]")
    assert text.endswith("[SEP] [PAD] [PAD] [PAD] [PAD]")
