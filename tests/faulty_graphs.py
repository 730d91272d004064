"""Graphs on which real releases of ONNX Runtime are at fault."""

import numpy as np
from onnx import TensorProto as Type
from onnx.helper import make_node as node

from tests.graphs import tensor
from tests.workflow.test_wrong_answers import save


def releases(*versions):
    return [{"name": version, "pip": [f"onnxruntime=={version}"]} for version in versions]


def pool(folder):
    """From 1.20 on, the zeros of the Pad are lost as it is fused into the MaxPool."""
    nodes = [node("Tanh", ["x"], ["a"], "before"), node("Pad", ["a", "pads"], ["file"], "pad")]
    nodes.append(node("MaxPool", ["file"], ["c"], "pool", kernel_shape=[2, 2]))
    nodes.append(node("Tanh", ["c"], ["y"], "after"))
    return save(folder, "pool", nodes, [tensor("x", [1, 4, 8, 8])], opset=18, pads=[0, 0, 1, 1] * 2)


def casts(folder, times=1):
    """Release 1.23.2 leaves out a cast to an integer that a cast to bool follows."""
    nodes, value = [], "x"
    for n in range(times):
        nodes.append(node("Sub", [value, "half"], [f"a{n}"]))
        nodes.append(node("Cast", [f"a{n}"], [f"whole{n}"], to=Type.INT32))
        nodes.append(node("Cast", [f"whole{n}"], [f"large{n}"], to=Type.BOOL))
        nodes.append(node("Where", [f"large{n}", f"a{n}", "zero"], [value := f"kept{n}"]))
    nodes.append(node("Neg", [value], ["y"], "last"))
    return save(folder, "casts", nodes, opset=18, half=np.float32(0.5), zero=np.float32(0))


def average(folder):
    """Release 1.28.0 counts what a last window has past the padding, and 1.29.0 mends that."""
    how = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4, "count_include_pad": 1}
    nodes = [
        node("Tanh", ["x"], ["a"]),
        node("AveragePool", ["a"], ["b"], "pool", ceil_mode=1, **how),
    ]
    # PyTorch is not asked about this one, which it has no counterpart of.
    nodes.append(node("Shrink", ["b"], ["y"], lambd=0.0))
    return save(folder, "average", nodes, [tensor("x", [1, 8, 32, 32])], opset=18)


def relu_clip(folder):
    """The optimiser cannot fuse these two in double precision, and fails the load."""
    nodes = [node("Neg", ["x"], ["a"]), node("Relu", ["a"], ["b"])]
    nodes += [node("Clip", ["b", "low", "high"], ["c"]), node("Neg", ["c"], ["y"])]
    ends = [[tensor(name, [4, 8], Type.DOUBLE)] for name in "xy"]
    return save(folder, "clip", nodes, *ends, opset=18, low=-1.0, high=0.5)


def lrn(folder):
    """Release 1.21.0 takes several times as long for an LRN as those before it."""
    nodes = [node("Relu", ["x"], ["a"]), node("LRN", ["a"], ["b"], "lrn", size=5)]
    nodes += [node("Neg", ["b"], ["c"]), node("Abs", ["c"], ["y"])]
    return save(folder, "lrn", nodes, [tensor("x", [1, 32, 55, 55])], opset=18)
