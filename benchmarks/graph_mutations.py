"""Seeded faults and harmless rewrites in real models' graphs, each as a branch's ready graph.

The judge is bare ONNX Runtime and a formula of its own. A change is a fault if that finds it wrong
on made-up inputs, on the text or picture that the model's task would be fed, or on inputs that are
chosen to show it. The gate gets only its own made-up inputs.
"""

import itertools
import random
from collections.abc import Iterator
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
# Each entry has the model, the shape for its graph, and its numbers of faults and of rewrites.
MODELS: dict[str, tuple[dict[str, Any], dict[str, int], int, int]] = {
    "encoder": ({"id": "minilm", "shapes": TEXT}, TEXT, 77, 20),
    "reranker": ({"id": "cross-encoder/ms-marco-MiniLM-L6-v2", "shapes": TEXT}, TEXT, 70, 20),
    "classifier": ({"id": "resnet-50"}, {"batch": 1}, 49, 12),
    "detector": (
        {"id": "facebook/detr-resnet-50", "shapes": {"height": 224, "width": 224}},
        {"batch": 1},
        35,
        12,
    ),
    "decoder": (
        {"id": "distilgpt2", "shapes": TEXT},
        TEXT | {"past": 4, "total": 36, "logits": 1},
        14,
        4,
    ),
}
MUTANT = Path("mutant.onnx")
Feeds = dict[str, np.ndarray]


def distance(found: Feeds, wanted: Feeds) -> float:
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


def chosen_for(what: str, real: Feeds) -> list[Feeds]:
    """Give inputs that reach a clip or a row."""
    if " row " in what and "input_ids" in real:
        ids = real["input_ids"].copy()
        ids[:, ids.shape[1] // 2] = int(what.split()[-1])
        return [real | {"input_ids": ids}]
    return [real | {"pixel_values": 20 * real["pixel_values"]}] if "pixel_values at" in what else []


def trials(name: str) -> Iterator[tuple[bool, str, bool]]:
    """Yield for each change whether it is a fault, what it is, and whether the gate blocks it."""
    model, shape, *counts = MODELS[name]
    # In this process, transformers has been imported before the detector's timm could be.
    exported = rig.prepare({"models": [model]})
    cell = exported.plan.cells[0]
    graph = Path(gate.row_of(exported, cell).onnx_path)
    real = load_arrays(fed_inputs(exported.store.artifact(cell.verify)))
    real.pop(NEXT_TOKENS, None)
    config = {"models": [{"id": str(graph), "name": name, "shapes": shape}]}
    baseline, bare = gate.verify(config), Bare(exported)
    usual = [load_arrays(fed_inputs(baseline.store.artifact(baseline.plan.cells[0].verify))), real]
    answers = bare.run(graph, usual)
    assert answers
    branches = [{"name": "main"}, {"name": "pr", "models": {name: {"id": str(MUTANT)}}}]
    for is_fault, left in zip((True, False), counts, strict=True):
        rng = random.Random(f"{name} {'faults' if is_fault else 'harmless'}")
        changes = itertools.cycle(rewrites.FAULTS if is_fault else rewrites.HARMLESS)
        while left:
            mutant, change = onnx.load(graph), next(changes)
            what = f"{change.__name__} {change(mutant.graph, rng)}"
            onnx.save(mutant, MUTANT)
            chosen = chosen_for(what, real)
            wanted = answers + ((chosen and bare.run(graph, chosen)) or [])
            found = bare.run(MUTANT, usual + chosen)
            errors = list(map(distance, found or [], wanted))
            # A change that does not run, or that leaves the answers right, is drawn again.
            if is_fault and max(errors, default=0) <= TOLERANCE:
                continue
            project, left = gate.verify(config | {"branches": branches}), left - 1
            judged = ", ".join(f"{error:.2g}" for error in errors)
            is_blocked = gate.is_blocked(project, project.plan.cells[-1])
            gate.discard(project, kept=baseline)
            yield is_fault, f"{what}, judged {judged}", is_blocked
