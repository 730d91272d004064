"""Faults from ONNX Runtime's public tracker, each among sound nodes, through the command line."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto
from onnx.helper import make_node as node
from onnx.numpy_helper import from_array

from benchmarks import gate, rig
from tests import graphs

WIDE = np.random.default_rng(0).standard_normal((16, 16)).astype("f")


def among_sound_nodes(nodes: list, dims: tuple = (16, 16), kind: int = 1, **weights: object) -> str:
    """The faulty nodes read `a` and write `b`."""
    around = [node("Tanh", ["x"], ["a"], "before"), *nodes, node("Tanh", ["b"], ["y"], "after")]
    constants = [from_array(np.asarray(value), name) for name, value in weights.items()]
    ends = [graphs.tensor("x", dims, kind)], [graphs.tensor("y", [None] * len(dims), kind)]
    onnx.save(graphs.model(around, *ends, constants, opset=17), "fault.onnx")
    return "fault.onnx"


def identity_transpose() -> str:
    nodes = [node("Transpose", ["a"], ["t"], "keep", perm=[0, 1])]
    nodes += [node("MatMul", ["t", "w"], ["p"], "product"), node("Add", ["p", "c"], ["b"], "bias")]
    return among_sound_nodes(nodes, w=WIDE / 4, c=WIDE[0])


def scale_after_norm() -> str:
    nodes = [node("Pow", ["a", "two"], ["s"], "square")]
    nodes += [node("ReduceMean", ["s"], ["v"], "mean", axes=[-1])]
    nodes += [node("Add", ["v", "epsilon"], ["e"], "guard"), node("Sqrt", ["e"], ["d"], "root")]
    nodes += [node("Div", ["a", "d"], ["n"], "norm"), node("Mul", ["scale", "n"], ["b"], "widen")]
    constants = {"two": np.float32(2), "epsilon": np.float32(1e-5), "scale": WIDE[0, :2]}
    return among_sound_nodes(nodes, (16, 1), **constants)


def relu_clip_in_double() -> str:
    nodes = [node("Relu", ["a"], ["r"], "relu"), node("Clip", ["r", "low", "high"], ["b"], "clip")]
    return among_sound_nodes(nodes, kind=TensorProto.DOUBLE, low=-1.0, high=0.5)


def lrn_in_resnet() -> str:
    project = gate.verify({"models": [{"id": "resnet-50"}]})
    model = onnx.load(gate.row_of(project, project.plan.cells[0]).onnx_path)
    index, pool = next(pair for pair in enumerate(model.graph.node) if pair[1].op_type == "MaxPool")
    output, pool.output[0] = pool.output[0], "pooled"
    model.graph.node.insert(index + 1, node("LRN", ["pooled"], [output], "planted", size=5))
    onnx.save(model, "fault.onnx")
    return "fault.onnx"


# Each report's number maps to its graph, and to the two releases that are compared.
REPORTS = {
    "32228": (identity_transpose, ["1.20.1", "1.32.0"]),
    "31980": (scale_after_norm, ["1.20.1", "1.32.0"]),
    "11836": (relu_clip_in_double, ["1.20.1", "1.32.0"]),
    "26293": (lrn_in_resnet, ["1.20.1", "1.21.0"]),
}


def paceline(*arguments: str) -> None:
    done = subprocess.run(
        [sys.executable, "-m", "paceline", *arguments], capture_output=True, text=True
    )
    print(f"$ paceline {' '.join(arguments)}: status {done.returncode}")
    print(done.stdout + done.stderr * (arguments[0] != "run"), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", choices=REPORTS)
    make, releases = REPORTS[parser.parse_args().report]
    rig.enter_work_folder()
    pins = {release: f"onnxruntime=={release}" for release in releases}
    config = {
        "models": [{"id": make(), "shapes": [{"batch": 1}] if make is lrn_in_resnet else None}],
        "branches": [{"name": end, "pip": [pins[end]]} for end in (releases[0], releases[-1])],
        "timing": {"budget_s": 20 if make is lrn_in_resnet else 2},
    }
    Path("config.json").write_text(json.dumps(config))
    paceline("run", "--configfile", "config.json")
    paceline("reduce")


if __name__ == "__main__":
    main()
