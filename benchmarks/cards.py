"""MiniLM on WebGPU and Vulkan: our p50 beside a bare loop's, and whether planted faults block."""

import argparse
import contextlib
import json
import shutil
import statistics
import subprocess
from pathlib import Path

import numpy as np
import onnx

from benchmarks import gate, planted, rig
from paceline.commands.card_test.trial import BARE_LOOP
from paceline.measure.sides import sides_of
from paceline.support.arrays import load_arrays
from paceline.support.commands import worker_variables

MODEL = {"id": "sentence-transformers/all-MiniLM-L6-v2", "shapes": [{"batch": 1, "sequence": 16}]}
DEVICES = {"webgpu": "onnxruntime", "vulkan": "iree"}
HIDDEN_SIZE = 384
# So many square products have as many weights as all of the model's layers.
DOUBLING_STEPS = 72


def compare(target: str, trials: int) -> None:
    device = {"name": target, "runtime": DEVICES[target], "target": target}
    timing = {"budget_s": 3, "soak_s": 0.01}
    project = gate.verify({"models": [MODEL], "devices": [device], "timing": timing})
    [cell], ours, bare = project.plan.cells, [], []
    [side] = sides_of(project.store.artifact(cell.heats[0].job))
    source = Path(side.model)
    if target == "vulkan":
        source = Path(gate.row_of(project, cell).onnx_path)
    for file in source.parent.glob(f"{source.name}*"):
        shutil.copyfile(file, file.name)
    np.savez("inputs.npz", **load_arrays(side.inputs))
    script = BARE_LOOP.format(script=cell.device.plugin.script(side.device))
    command = [side.stack.python, "-I", "-c", script, source.name, "inputs.npz"]
    for _ in range(trials):
        ours.append(gate.timed(project).result.cells[0].summary.p50_ms)
        done = subprocess.run(command, env=worker_variables(), capture_output=True, check=True)
        bare.append(statistics.median(json.loads(done.stdout.splitlines()[-1])))
        print(f"  {ours[-1]:.1f} ms against {bare[-1]:.1f} ms")
    logs = np.log(np.divide(ours, bare))
    print(f"{target}: {np.exp(logs.mean()):.3f} ± {logs.std(ddof=1) / np.sqrt(trials):.3f}")


def plant(target: str, trials: int) -> None:
    exported = gate.verify({"models": [MODEL]})
    right = Path(gate.row_of(exported, exported.plan.cells[0]).onnx_path)
    identity = np.eye(HIDDEN_SIZE, dtype="f")
    slower = planted.with_last_steps(right, Path("slower.onnx"), "MatMul", identity, DOUBLING_STEPS)
    model = onnx.load(right)
    weight = next(each for each in model.graph.initializer if each.dims == [HIDDEN_SIZE] * 2)
    transposed = onnx.numpy_helper.to_array(weight).T.copy()
    weight.CopyFrom(onnx.numpy_helper.from_array(transposed, weight.name))
    onnx.save(model, wrong := Path("wrong.onnx"))
    changed = [{"name": g.stem, "models": {"minilm": {"id": str(g)}}} for g in (slower, wrong)]
    config = {
        "models": [MODEL | {"id": str(right), "name": "minilm"}],
        "branches": [{"name": "right"}, *changed],
        "devices": [{"name": target, "runtime": DEVICES[target], "target": target}],
    }
    project = gate.verify(config)
    for _ in range(trials):
        print(f"{target}:", *gate.timed(project).objections, sep="\n  ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--planted", action="store_true", help="twice the work, and a wrong weight")
    options = parser.parse_args()
    rig.enter_work_folder()
    for target in DEVICES:
        Path(target).mkdir(exist_ok=True)
        with contextlib.chdir(target):
            (plant if options.planted else compare)(target, options.trials)


if __name__ == "__main__":
    main()
