"""The error of honest int8, bf16 and fp16 models, with huge values set apart and without."""

import argparse
import math
import os
from unittest import mock

from benchmarks import gate, rig
from paceline.analysis import accuracy
from paceline.measure.references import fed_inputs
from paceline.measure.verify import OUTPUTS
from paceline.plan.cells import Cell
from paceline.store.artifacts import EXPECTED, Project
from paceline.support.arrays import load_arrays

MODELS = [
    "bert-base-cased",
    "minilm",
    "dinov2-small",
    "resnet-50",
    "whisper-tiny",
    "t5-small",
    "distilgpt2",
]
DEVICES = [
    {"name": "int8", "precision": "int8"},
    {"name": "bf16", "runtime": "torch", "precision": "bf16"},
    {"name": "fp16", "runtime": "torch", "precision": "fp16"},
]


def plain_error(project: Project, cell: Cell) -> float:
    verified = project.store.artifact(cell.verify)
    outputs, fed = load_arrays(verified.folder / OUTPUTS), load_arrays(fed_inputs(verified))
    expected = load_arrays(verified.need("reference").folder / EXPECTED)
    mask = None if cell.phase or "decoder_input_ids" in fed else fed.get("attention_mask")
    with mock.patch.object(accuracy, "NEVER_HUGE", math.inf):
        return accuracy.accuracy(
            outputs, {name: expected[name] for name in outputs}, mask
        ).rel_error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    models = parser.parse_args().models
    for model in models:
        rig.enter_work_folder()
        os.makedirs(f"honest/{model}", exist_ok=True)
        os.chdir(f"honest/{model}")
        project = gate.verify(
            {"models": [{"id": model}], "devices": DEVICES, "timing": {"timeout_s": 600}}
        )
        for cell in project.plan.cells:
            row = gate.row_of(project, cell)
            found = row.reason[:150]
            if row.status != "failed":
                found = f"{row.rel_error:.3g}; plain {plain_error(project, cell):.3g}"
            print(f"{row.title}: {row.status}, {found}", flush=True)
        gate.discard(project)


if __name__ == "__main__":
    main()
