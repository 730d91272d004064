"""Chains of matrix products. Their inputs and outputs are tiny, so that copies take no time."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

LAYERS = 8
RIGHT, SLOWER, WRONG = "right", "slower", "wrong"


def write_graphs(folder: Path, size: int) -> dict[str, Path]:
    """Write the graph, a twin that does twice the work, and one with a wrong weight."""
    random = np.random.default_rng(0)
    # It keeps the values' size, and its transpose undoes it.
    turn = np.linalg.qr(random.standard_normal((size, size)))[0].astype(np.float32)
    weights = {"turn": turn, "back": turn.T.copy(), "spoilt": np.roll(turn, 1, axis=1)}
    weights["rows"] = random.standard_normal((size, size), np.float32)
    chains = {
        RIGHT: ["turn"] * LAYERS,
        SLOWER: ["turn", "back", "turn", "turn"] * (LAYERS // 2),
        WRONG: ["turn"] * (LAYERS - 1) + ["spoilt"],
    }
    for name, chain in chains.items():
        onnx.save(_model(chain, weights, size), folder / f"{name}.onnx")
    return {name: folder / f"{name}.onnx" for name in chains}


def _model(chain: list[str], weights: dict[str, np.ndarray], size: int) -> onnx.ModelProto:
    nodes = [helper.make_node("Mul", ["x", "rows"], ["t0"], "spread")]
    for index, weight in enumerate(chain):
        ends = [f"t{index}", weight], [f"t{index + 1}"]
        nodes.append(helper.make_node("MatMul", *ends, f"product{index}"))
    nodes.append(helper.make_node("MatMul", ["x", f"t{len(chain)}"], ["y"], "gather"))
    x, y = (helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [1, size]) for n in "xy")
    used = [numpy_helper.from_array(weights[name], name) for name in sorted({"rows", *chain})]
    graph = helper.make_graph(nodes, "chain", [x], [y], used)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
