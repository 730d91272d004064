"""Each operator that is written in PyTorch gives the answers of ONNX's own test cases."""

import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node as node

from paceline.diagnose.faults.pytorch.graph import OPERATORS, computed
from paceline.support.errors import PacelineError
from tests import graphs

X = np.random.default_rng(0).standard_normal((2, 4, 6, 6), "f")


def run(nodes, opset=21, **feeds):
    inputs = [graphs.tensor(name, None) for name in feeds]
    model = graphs.model(nodes, inputs, [graphs.tensor("y", None)], opset=opset)
    return computed(model, feeds, Path())["y"]


@pytest.mark.long
def test_every_operator_gives_the_answers_of_onnxs_node_cases_or_refuses():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    answered, wrong = set(), []
    for case in cases:
        graph, (inputs, expected) = case.model.graph, case.data_sets[0]
        if any(isinstance(value, TensorProto | list) for value in (*inputs, *expected)):
            continue
        feeds = {each.name: np.asarray(v) for each, v in zip(graph.input, inputs, strict=True)}
        try:
            outputs = computed(case.model, feeds, Path())
        except PacelineError:
            continue
        answered |= {each.op_type for each in graph.node}
        for found, wanted in zip(outputs.values(), map(np.asarray, expected), strict=True):
            slack = 2e-3 if wanted.dtype == np.float16 else 1e-4
            is_alike = (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
            if not (is_alike and np.allclose(found, wanted, case.rtol, slack, equal_nan=True)):
                wrong.append(case.name)
    assert not wrong
    assert answered == {key.partition("@")[0] for key in OPERATORS}


def test_a_last_window_past_the_padding_is_averaged_over_the_padded_input_only():
    how = {"kernel_shape": [3], "strides": [2], "pads": [1, 1], "count_include_pad": 1}
    pool = node("AveragePool", ["x"], ["y"], ceil_mode=1, **how)
    assert run([pool], x=np.full((1, 1, 4), 6, "f")).ravel().tolist() == [4, 6, 3]


def test_the_forms_of_older_opsets_keep_their_meaning():
    rows = run([node("Softmax", ["x"], ["y"])], 11, x=X).reshape(2, -1)
    np.testing.assert_allclose(
        rows, np.exp(run([node("LogSoftmax", ["x"], ["y"])], 11, x=X)).reshape(2, -1), 1e-5
    )
    np.testing.assert_allclose(rows.sum(axis=1), 1, 1e-5)
    assert np.array_equal(run([node("Clip", ["x"], ["y"], min=0.0)], 10, x=X), X.clip(0))
    pad = node("Pad", ["x"], ["y"], pads=[0, 1, 2, 0], value=7.0)
    wanted = np.pad(X[0, 0], [(0, 2), (1, 0)], constant_values=7)
    assert np.array_equal(run([pad], 10, x=X[0, 0]), wanted)


@pytest.mark.parametrize(
    ("refused", "x"),
    [
        (node("Det", ["x"], ["y"]), X),
        (node("Relu", ["x"], ["y"], domain="com.example"), X),
        (node("Softmax", ["x"], ["y"], temperature=2.0), X),
        (node("LRN", ["x"], ["y"], size=2), X),
        (node("AveragePool", ["x"], ["y"], kernel_shape=[2, 2], dilations=[2, 2]), X),
        (node("MaxPool", ["x"], ["y"], kernel_shape=[1, 1], strides=[2, 2], ceil_mode=1), X),
        (node("Cast", ["x"], ["y"], to=TensorProto.INT8), X * 1000),
        (node("ArgMax", ["x"], ["y"]), X * np.nan),
    ],
)
def test_what_pytorch_cannot_express_or_onnx_leaves_undefined_is_refused(refused, x):
    with pytest.raises(PacelineError, match=refused.op_type):
        run([refused], x=x)


def test_the_search_for_causes_and_ties_loads_no_torch_until_there_is_a_dispute():
    modules = "paceline.diagnose.faults.diagnosis, paceline.diagnose.faults.ties"
    code = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
