"""Our p50 on WebGPU and Vulkan, beside a bare loop that waits for its outputs."""

import argparse
import contextlib
import json
import shutil
import statistics
import subprocess
from pathlib import Path

import numpy as np

from benchmarks import gate, rig
from paceline.commands.card_test.trial import BARE_LOOP
from paceline.measure.sides import sides_of
from paceline.support.arrays import load_arrays
from paceline.support.commands import worker_variables

MODEL = {"id": "sentence-transformers/all-MiniLM-L6-v2", "shapes": [{"batch": 1, "sequence": 16}]}
DEVICES = {"webgpu": "onnxruntime", "vulkan": "iree"}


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5)
    trials = parser.parse_args().trials
    rig.enter_work_folder()
    for target in DEVICES:
        Path(target).mkdir(exist_ok=True)
        with contextlib.chdir(target):
            compare(target, trials)


if __name__ == "__main__":
    main()
