"""Training steps under the gate, and our step time beside a bare loop's."""

import argparse
import json
import os
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import gate, learners, rig
from benchmarks.defaults import describe
from paceline.measure.sides import sides_of
from paceline.store.artifacts import Project

MODEL = {"name": "lm", "factory": "learner:build", "loss": "learner:loss"}
BARE_STEPS = 6
# It is what a person would write, at a real learning rate, and imports nothing of Paceline's.
BARE_LOOP = """
import json, sys, time, numpy, torch, transformers
torch.set_num_threads(1)
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1], use_cache=False).train()
stored, times = numpy.load(sys.argv[2]), []
batch = {name: torch.from_numpy(stored[f"arr_{i}"]) for i, name in enumerate(stored["names"])}
del batch["loss_weights"]
optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)
for _ in range(2 + int(sys.argv[3])):
    began = time.perf_counter()
    model(**batch).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    times.append(1e3 * (time.perf_counter() - began))
print(json.dumps(times[2:]))
"""


def against_main(name: str, edits: list[tuple[str, str]]) -> Project:
    sources = {"main": learners.source([], 128, 64), name: learners.source(edits, 128, 64)}
    branches = [{"name": n, "pip": [learners.package(Path(n), s)]} for n, s in sources.items()]
    model = MODEL | {"scenarios": [{"name": "train", "accumulate": 2}]}
    devices = [{"name": "eager", "runtime": "torch"}]
    return gate.verify({"models": [model], "branches": branches, "devices": devices})


def faults(_: argparse.Namespace) -> None:
    for name, edits in learners.FAULTS.items():
        project = against_main(name.replace(" ", "-"), edits)
        row = gate.row_of(project, project.plan.cells[-1])
        print(f"{name}: {row.status}; {row.first_wrong_parameter}; {row.reason}; {row.cause}")


def slower(options: argparse.Namespace) -> None:
    project = against_main("slower", learners.slower_backward(options.repeats))
    gate.run_again(project, "profile")
    for _ in range(options.trials):
        decision = gate.timed(project)
        times = (m for m in decision.result.cells[-1].metrics if m.metric.endswith("_time"))
        print(describe(decision), *(f"{m.metric} {m.verdict} {m.ratio:.3f};" for m in times))


def harmless(options: argparse.Namespace) -> None:
    project, passed = against_main("harmless", learners.HARMLESS), 0
    for _ in range(options.trials):
        passed += not (decision := gate.timed(project)).objections
        print(f"  {describe(decision)}")
    print(f"{passed} of {options.trials} pass")


def bare(options: argparse.Namespace) -> None:
    """Our worker and the bare loop take turns, each in a fresh process."""
    model = {"id": "distilgpt2", "shapes": [{"batch": 2, "sequence": 64}], "scenarios": ["train"]}
    config: dict[str, Any] = {"models": [model], "devices": [{"name": "eager", "runtime": "torch"}]}
    project = gate.verify(config | {"timing": {"budget_s": 15}})
    [side], ours, theirs = (
        sides_of(project.store.artifact(project.plan.cells[0].heats[0].job)),
        [],
        [],
    )
    given = Path(side.model).with_name("checkpoint"), side.inputs, str(BARE_STEPS)
    for _ in range(options.trials):
        ours.append(gate.timed(project).result.cells[0].summary.p50_ms)
        done = subprocess.run([side.stack.python, "-c", BARE_LOOP, *given], capture_output=True)
        theirs.append(np.median(json.loads(done.stdout)))
        print(f"  {ours[-1]:.0f} ms against {theirs[-1]:.0f} ms")
    logs = np.log(np.divide(ours, theirs))
    print(f"ratio {np.exp(logs.mean()):.3f} ± {logs.std(ddof=1) / np.sqrt(len(logs)):.3f}")


def main() -> None:
    kinds = {each.__name__: each for each in (faults, slower, harmless, bare)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=kinds)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--repeats", type=int, default=4, help="the size of the slowdown")
    options = parser.parse_args()
    rig.enter_work_folder()
    os.makedirs("training", exist_ok=True)
    os.chdir("training")
    kinds[options.kind](options)


if __name__ == "__main__":
    main()
