"""Tiny ONNX graphs."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def tensor(name, dims, dtype=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, dtype, dims)


def model(nodes, inputs, outputs, weights=(), opset=18, **fields):
    graph = helper.make_graph(nodes, "graph", inputs, outputs, list(weights))
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], **fields)


def unary(path, operator="Relu", dims=(4, 8), **fields):
    nodes = [helper.make_node(operator, ["x"], ["y"])]
    onnx.save(model(nodes, [tensor("x", dims)], [tensor("y", dims)], **fields), path)
    return str(path)


def with_external_weights(path, width=64):
    weights = numpy_helper.from_array(np.eye(64, width, dtype="f"), "w")
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    made = model(nodes, [tensor("x", [2, 64])], [tensor("y", [2, width])], [weights])
    onnx.save(made, path, save_as_external_data=True, location="weights.bin")
    return str(path)


def with_odd_input_types(path):
    types = {"half": TensorProto.FLOAT16, "whole": TensorProto.INT32, "flag": TensorProto.BOOL}
    nodes = [helper.make_node("Cast", [n], [f"{n}_f"], to=TensorProto.FLOAT) for n in types]
    nodes.append(helper.make_node("Sum", [f"{name}_f" for name in types], ["y"]))
    inputs = [tensor(name, [2, 8], dtype) for name, dtype in types.items()]
    onnx.save(model(nodes, inputs, [tensor("y", [2, 8])]), path)
    return str(path)
