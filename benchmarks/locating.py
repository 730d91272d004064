"""Plant one wrong node at a random place in a real model, and see whether it is named."""

import argparse
import contextlib
import random
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import onnx
import psutil

from benchmarks import gate, rig, wrong_runtime
from paceline.diagnose.pieces import Outline
from paceline.plugins.records import MODEL
from paceline.store.artifacts import Project
from paceline.store.job_files import document_of, job_file, write
from tests import plants

MODELS = {"bert": "bert-base-cased", "resnet": "resnet-50"}
SHAPES = {"bert": [{"batch": 1, "sequence": 128}], "resnet": [{"batch": 1}]}
FAULTS = [("Mul", 1.01), ("Mul", 1.3), ("Mul", -1.0), ("Add", 0.02), ("Max", 0.0)]


def timed_verify(project: Project) -> tuple[float, int]:
    """Run the last cell's verify job afresh. Give its seconds, and its processes' peak together."""
    for job in project.plan.jobs.values():
        write(job_file(job), document_of(job, project.store))
    command = [sys.executable, "-m", "paceline", "job", job_file(project.plan.cells[-1].verify)]
    began, peak = time.monotonic(), 0
    with open("jobs.log", "a") as log:
        process = psutil.Popen([*command, "--afresh"], stdout=log, stderr=subprocess.STDOUT)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(each.memory_info().rss for each in family))
        time.sleep(0.02)
    return time.monotonic() - began, peak


def branch_for(where: str, graph: Path, name: str, fault: tuple[str, float]) -> dict[str, Any]:
    if where != "graph":
        return plants.wrong_at(Path("plant").absolute(), name, *fault)
    shutil.copytree(graph.parent, "changed", dirs_exist_ok=True)
    wrong_runtime.plant(model := onnx.load(graph, load_external_data=False), name, *fault)
    next(node for node in model.graph.node if "by" in node.input).name = f"after {name}"
    onnx.save(model, Path("changed", MODEL))
    return {"models": {"m": {"id": f"changed/{MODEL}"}}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--where", choices=("runtime", "fused", "graph"), default="runtime")
    parser.add_argument("--trials", type=int, default=20)
    options = parser.parse_args()
    rig.enter_work_folder()
    model = {"id": MODELS[options.model], "name": "m", "shapes": SHAPES[options.model]}
    healthy = gate.verify({"models": [model]})
    row = gate.row_of(healthy, healthy.plan.cells[0])
    graph, outline = Path(row.onnx_path), Outline(Path(row.onnx_path))
    names = [
        outline.name_of(i) for i in outline.steps if i not in outline.static | outline.of_shapes
    ]
    if options.where == "fused":
        fused = Outline(Path(row.compiled_path))
        names = sorted({node.name for node in fused.nodes}.intersection(names))
    else:
        healthy = gate.verify({"models": [model := model | {"id": str(graph)}]})
    weights, rng = Path(f"{graph}.data").stat().st_size, random.Random(0)
    results, harmless = [], 0
    while len(results) < options.trials:
        name, fault = rng.choice(names), rng.choice(FAULTS)
        branches = [{"name": "a"}, {"name": "b", **branch_for(options.where, graph, name, fault)}]
        project = gate.verify({"models": [model], "branches": branches}, skipped=("verify",))
        seconds, peak = timed_verify(project)
        row = gate.row_of(project, project.plan.cells[-1])
        if row.status == "inaccurate":
            is_named = row.first_wrong_node == (
                f"after {name}" if options.where == "graph" else name
            )
            results.append((is_named, seconds, peak / weights))
            print(f"{is_named} {name} {fault} {seconds:.0f} s {peak / weights:.2f}: {row.cause}")
        else:
            harmless += 1
            print(f"{name} {fault}: {row.status} {row.reason[:100]}")
        sys.stdout.flush()
        gate.discard(project, healthy)
    named, seconds, memory = zip(*results, strict=True)
    print(f"{vars(options)}: {sum(named)} of {len(named)} named; {harmless} more were drawn again")
    print(f"seconds: median {statistics.median(seconds):.0f}, most {max(seconds):.0f}")
    print(f"memory over the weights' {weights >> 20} MiB: at most {max(memory):.2f}")


if __name__ == "__main__":
    main()
