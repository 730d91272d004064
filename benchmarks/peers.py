"""The previous release and pyperf, on the same two sides as a heat."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from paceline.measure.sides import Side
from paceline.support.arrays import load_arrays

ROOT = Path(__file__).parent.parent
RELEASE, PYPERF = "31e2ab6", "pyperf==2.11.0"
PROCESSES = 3
SETUP = """
import numpy, onnxruntime as ort
options = ort.SessionOptions()
options.intra_op_num_threads = {threads}
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
session, feeds = ort.InferenceSession({model!r}, options), dict(numpy.load({inputs!r}))
"""


class Answer(NamedTuple):
    verdict: str
    seconds: float
    ratio: float
    low: float | None = None
    high: float | None = None


def _described(side: Side) -> dict[str, object]:
    paths = {"model": side.model, "inputs": side.inputs, "python": side.stack.python}
    whole = {name: os.path.abspath(path) for name, path in paths.items()}
    return whole | {"index": side.index, "threads": side.device["threads"]}


class PreviousRelease:
    def __init__(self) -> None:
        (folder := Path("previous").absolute()).mkdir(exist_ok=True)
        files = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
        subprocess.run(["tar", "--extract"], input=files, cwd=folder, check=True)
        self._process = subprocess.Popen(
            [sys.executable, "-P", ROOT / "benchmarks/previous_release.py"],
            env=os.environ | {"PYTHONPATH": f"{folder}/scripts:{folder}", "PACELINE_CACHE": ""},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def compare(self, sides: list[Side], **timing: float) -> Answer:
        print(
            json.dumps([list(map(_described, sides)), timing]), file=self._process.stdin, flush=True
        )
        return Answer(*json.loads(self._process.stdout.readline()))


class Pyperf:
    """It times one side and then the other, in a few processes each, and then runs `compare_to`."""

    def __init__(self) -> None:
        install = ["-m", "uv", "pip", "install", "--quiet", "--target", "pyperf-packages", PYPERF]
        subprocess.run([sys.executable, *install, "--python", sys.executable], check=True)
        self._variables = os.environ | {"PYTHONPATH": os.path.abspath("pyperf-packages")}

    def compare(self, sides: list[Side], calls: int, threshold: float) -> Answer:
        began, means = time.monotonic(), []
        for side in sides:
            (file := Path(f"pyperf-{side.index}.json")).unlink(missing_ok=True)
            counts = f"-p{PROCESSES}", f"-n{max(2, calls // PROCESSES)}", "-w1", "-l1"
            np.savez(inputs := "pyperf-inputs.npz", **load_arrays(side.inputs))
            code = SETUP.format(**_described(side) | {"inputs": inputs})
            setup = "--inherit-environ", "PYTHONPATH", "-s", code
            self._run(side, "timeit", *counts, *setup, "-o", file, "session.run(None, feeds)")
            runs = json.loads(file.read_text())["benchmarks"][0]["runs"]
            values = [value for run in runs for value in run["values"]]
            means.append(sum(values) / len(values))
        files = "pyperf-0.json", "pyperf-1.json"
        said = self._run(sides[0], "compare_to", f"--min-speed={100 * threshold:g}", *files)
        change = re.search(r"x (slower|faster)", said)
        return Answer(
            change[1] if change else "same", time.monotonic() - began, means[1] / means[0]
        )

    def _run(self, side: Side, *arguments: str | Path) -> str:
        command = [side.stack.python, "-m", "pyperf", *arguments]
        return subprocess.check_output(command, env=self._variables, text=True)
