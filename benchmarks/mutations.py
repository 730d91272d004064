"""Seeded faults and harmless rewrites in real models' graphs, and what the gate makes of them.

The gate gets each as a branch's ready graph, with its own made-up inputs. The judge is bare ONNX
Runtime and a formula of its own, on those inputs and on the text or picture that the model's task
would be fed. The detector needs `pip install timm`.
"""

import argparse
import itertools
import os
import random
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks import gate, rewrites, rig
from benchmarks.bare import Bare
from paceline.measure.references import fed_inputs
from paceline.plugins.records import NEXT_TOKENS
from paceline.support.arrays import load_arrays

TOLERANCE = 1e-4
TEXT = {"batch": 1, "sequence": 32}
# Each entry has the model, the shape for its graph, and the number of changes of each kind.
MODELS: dict[str, tuple[dict[str, Any], dict[str, int], int]] = {
    "detector": (
        {"id": "facebook/detr-resnet-50", "shapes": {"height": 224, "width": 224}},
        {"batch": 1},
        60,
    ),
    "classifier": ({"id": "resnet-50"}, {"batch": 1}, 40),
    "encoder": ({"id": "minilm", "shapes": TEXT}, TEXT, 45),
    "reranker": ({"id": "cross-encoder/ms-marco-MiniLM-L6-v2", "shapes": TEXT}, TEXT, 35),
    "decoder": (
        {"id": "distilgpt2", "shapes": TEXT},
        TEXT | {"past": 4, "total": 36, "logits": 1},
        20,
    ),
}
MUTANT = Path("mutant.onnx")
REAL_INPUTS = "real.npz"


def distance(found: dict[str, np.ndarray], wanted: dict[str, np.ndarray]) -> float:
    """Return the worst output's error, as the docs define it, but with no values left out."""
    errors = [
        np.sqrt(
            np.square(found[name] - value, dtype=float).sum() / np.square(value, dtype=float).sum()
        )
        if found[name].shape == value.shape
        else np.inf
        for name, value in wanted.items()
    ]
    return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max())


def measure(name: str) -> None:
    model, shape, count = MODELS[name]
    exported = gate.verify({"models": [model]})
    cell = exported.plan.cells[0]
    graph = Path(gate.row_of(exported, cell).onnx_path)
    real = load_arrays(fed_inputs(exported.store.artifact(cell.verify)))
    real.pop(NEXT_TOKENS, None)
    config = {"models": [{"id": str(graph), "name": name, "shapes": shape}]}
    baseline, bare = gate.verify(config), Bare(exported)
    feeds = [load_arrays(fed_inputs(baseline.store.artifact(baseline.plan.cells[0].verify))), real]
    wanted = bare.run(graph, feeds)
    assert wanted
    branches = [{"name": "main"}, {"name": "pr", "models": {name: {"id": str(MUTANT)}}}]
    for kind, changes in (("faults", rewrites.FAULTS), ("harmless", rewrites.HARMLESS)):
        rng, tally = random.Random(f"{name} {kind}"), Counter[str]()
        for change in itertools.cycle(changes):
            mutant = onnx.load(graph)
            what = f"{change.__name__} {change(mutant.graph, rng)}"
            onnx.save(mutant, MUTANT)
            # A changed graph that does not run is no test of the gate.
            if (found := bare.run(MUTANT, feeds)) is None:
                assert kind == "faults", what
                continue
            errors = list(map(distance, found, wanted))
            project = gate.verify(config | {"branches": branches})
            row = gate.row_of(project, project.plan.cells[-1])
            gate.discard(project, kept=baseline)
            is_flagged = row.status != "ok"
            tally.update(["all", "flagged"] if is_flagged else ["all"])
            for inputs, error in zip(("its inputs", "real inputs"), errors, strict=True):
                tally[f"wrong on {inputs}"] += error > TOLERANCE
                tally[f"missed, wrong on {inputs}"] += error > TOLERANCE and not is_flagged
            if errors[1] > TOLERANCE and not is_flagged:
                np.savez(REAL_INPUTS, **real)
                fed = [{"id": str(graph), "name": name, "input_file": REAL_INPUTS}]
                project = gate.verify({"models": fed, "branches": branches})
                is_caught = gate.row_of(project, project.plan.cells[-1]).status == "inaccurate"
                tally["missed, and caught with an input_file"] += is_caught
                tally["missed, with a warning"] += any("input_file" in w for w in row.warnings)
            if is_flagged != (max(errors) > TOLERANCE) or row.status == "failed":
                judged = ", ".join(f"{error:.2g}" for error in errors)
                print(
                    f"  {what}: judged {judged}; {row.status} at {row.baseline_error} {row.reason}"
                )
            if tally["all"] == count:
                break
        print(f"{name}, {kind}: {dict(tally)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"default: {' '.join(MODELS)}")
    names = parser.parse_args().models or MODELS
    for name in names:
        rig.enter_work_folder()
        os.makedirs(f"mutations/{name}", exist_ok=True)
        os.chdir(f"mutations/{name}")
        measure(name)


if __name__ == "__main__":
    main()
