"""Planning and reporting at 100 and 1,000 cells. The reports are of made-up measurements."""

import contextlib
import json
import os
import random
import sys
from pathlib import Path
from typing import Any

import onnx

from benchmarks import planted, rig
from benchmarks.pipeline import PACELINE, fresh, measure
from paceline.config.validation import validate
from paceline.prepare.lock import Lock
from paceline.store.artifacts import SAMPLES, Artifact, Project, profile_file, write_whole
from paceline.store.records import Node, Outcome, Profile, Samples, WorkerSamples
from paceline.workflow.loading import plan_project

CELLS_A_MODEL = 20
OPERATORS = {"MatMul": 48, "Attention": 12, "SkipLayerNormalization": 24, "BiasGelu": 12, "Add": 30}
PAIRS, ROUNDS = 12, 25
BARE = """
rule all:
    input: expand("out/{{job}}", job=range({jobs}))

rule job:
    output: "out/{{job}}"
    shell: "touch {{output}}"
"""
REPORT = """
import gc; gc.set_threshold(100_000)  # as the command line does
from pathlib import Path
from paceline.workflow import steps
from paceline.workflow.loading import Lock, load_config, plan_project
project = plan_project(load_config([], {}), Lock(), save=False)
steps.compare(project)
steps.report()
"""
LOAD = """
import csv, json, pathlib
for path in pathlib.Path("results").glob("*.csv"):
    list(csv.reader(path.open()))
for path in pathlib.Path("results/measured").glob("*/*/*/*.json"):
    json.loads(path.read_bytes())
"""


def configure(models: int) -> dict[str, Any]:
    entries, overrides = [], {}
    for index in range(models):
        for side in "ab":
            graph = onnx.load(planted.chain(Path(f"{side}{index}.onnx"), 1))
            graph.doc_string = f"{side}{index}"
            for value in (*graph.graph.input, *graph.graph.output):
                value.type.tensor_type.shape.dim[0].dim_param = "batch"
            onnx.save(graph, f"{side}{index}.onnx")
        name = f"model-{index}"
        entries.append(
            {"id": f"a{index}.onnx", "name": name, "shapes": {"batch": [1, 2, 4, 8, 16]}}
        )
        overrides[name] = {"id": f"b{index}.onnx"}
    config = {
        "models": entries,
        "branches": [{"name": "main"}, {"name": "next", "models": overrides}],
        "devices": [{"name": f"cpu-{threads}", "threads": threads} for threads in (1, 2)],
        "timing": {"budget_s": 1},
    }
    write_whole(Path("config/config.yaml"), json.dumps(config))
    return config


def real_outcomes() -> dict[str, Outcome]:
    """Return one outcome for each stage, taken from a small real run."""
    with contextlib.chdir(fresh("scale-seed")):
        config = configure(1)
        config["models"][0]["shapes"], config["devices"] = {"batch": 1}, config["devices"][:1]
        write_whole(Path("config/config.yaml"), json.dumps(config))
        measure(*PACELINE, "run", folder=Path())
        project = plan_project(validate(config), Lock(), save=False)
        return {
            job.stage: project.store.artifact(job).outcome for job in project.plan.jobs.values()
        }


def make_up(project: Project, outcomes: dict[str, Outcome]) -> None:
    rng = random.Random(0)
    factors: dict[object, float] = {}
    for cell in project.plan.cells:
        change = rng.choices([1, 1.08, 0.93], [94, 4, 2])[0] if cell.baseline else 1
        factors[cell.verify] = change * (1 + cell.shape["batch"]) / cell.device.threads**0.8
    for job in project.plan.jobs.values():
        outcome = outcomes[job.stage].model_copy(deep=True)
        outcome.facts |= {"id": job.digest} if job.stage == "heat" else {}
        artifact = project.store.artifact(job)
        write_whole(artifact.outcome_path, outcome.model_dump_json())
        if job.stage in ("heat", "profile"):
            make_up_heat(artifact, [factors[need] for need in job.needs.values()], rng)


def make_up_heat(artifact: Artifact[Any], factors: list[float], rng: random.Random) -> None:
    def samples(factor: float) -> WorkerSamples:
        turns = [
            [int(5e6 * factor * rng.lognormvariate(0, 0.02)) for _ in "ab"] for _ in range(ROUNDS)
        ]
        return WorkerSamples(warmup=turns[0], lead_in=1, turns=turns, peak_memory_bytes=500 << 20)

    if artifact.job.stage == "heat":
        pairs = [dict(enumerate(map(samples, factors))) for _ in range(PAIRS)]
        write_whole(artifact.folder / SAMPLES, Samples(pairs=pairs).model_dump_json())
        return
    names = [
        (operator, f"{operator}_{n}") for operator, count in OPERATORS.items() for n in range(count)
    ]
    nodes = [Node(name=name, operator=op, provider="", calls=1) for op, name in names]
    for side, factor in enumerate(factors):
        times = [
            [[round(40 * factor * rng.gauss(1, 0.02), 2) for _ in nodes] for _ in range(10)]
        ] * 3
        profile = Profile(nodes=nodes, self_us=times, outside_us=[[5.0] * 10] * 3)
        write_whole(artifact.folder / profile_file(side), profile.model_dump_json())


def costs_at(cells: int, outcomes: dict[str, Outcome]) -> dict[str, tuple[float, float]]:
    here = Path()
    with contextlib.chdir(fresh(f"scale-{cells}")):
        project = plan_project(validate(configure(cells // CELLS_A_MODEL)), Lock(), save=True)
        jobs, bare = len(project.plan.jobs), fresh("bare")
        (bare / "Snakefile").write_text(BARE.format(jobs=jobs))
        commands = [(*PACELINE, "run", "-n"), (sys.executable, "-m", "snakemake", "-n")]
        tries = [
            [measure(*c, folder=f) for c, f in zip(commands, (here, bare), strict=True)]
            for _ in range(3)
        ]
        costs = dict(
            zip(["dry run", "bare Snakefile"], map(min, zip(*tries, strict=True)), strict=True)
        )
        make_up(project, outcomes)
        costs["tables, history and reports"] = measure(sys.executable, "-c", REPORT, folder=here)
        costs["loading them"] = measure(sys.executable, "-c", LOAD, folder=here)
        size = os.path.getsize("results/report.html") / 1e6
    print(f"{len(project.plan.cells)} cells, {jobs} jobs, report.html of {size:.1f} MB")
    for what, (seconds, peak) in costs.items():
        print(f"  {what}: {seconds:.1f} s, {peak / 1e6:.0f} MB")
    return costs


def main() -> None:
    rig.enter_work_folder()
    outcomes = real_outcomes()
    small, large = (costs_at(cells, outcomes) for cells in (100, 1000))
    for what in ("dry run", "tables, history and reports"):
        seconds, memory = (b / a for a, b in zip(small[what], large[what], strict=True))
        print(f"{what} grows {seconds:.1f} times in time, and {memory:.1f} in memory")


if __name__ == "__main__":
    main()
