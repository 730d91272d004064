"""How far honest low precision is from the reference, and what the gate makes of it."""

import argparse
import os

from benchmarks import gate, rig
from paceline.judge.collect import verified_rows
from paceline.plan.cells import Cell
from paceline.store.artifacts import Project
from paceline.store.records import VerifyFacts

DECODERS = ["distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
MODELS = ["bert-base-cased", "minilm", "dinov2-small", "resnet-50", "whisper-tiny", "t5-small"]
DEVICES = {
    "fp32": {},
    "int8": {"precision": "int8"},
    "int8-dynamic": {"precision": "int8", "options": {"quantization": "dynamic"}},
    "int4": {"precision": "int4"},
    "bf16": {"runtime": "torch", "precision": "bf16"},
    "fp16": {"runtime": "torch", "precision": "fp16"},
}


def figures(project: Project, cell: Cell) -> str:
    if not (verified := project.store.artifact(cell.verify)).ok:
        return ""
    facts = verified.facts(VerifyFacts)
    found = f"rel_error {facts.rel_error:.3g} {facts.worst_set}; {facts.outliers or 'no outlier'}"
    if tokens := facts.distributions:
        same = f"{tokens.same_top} ({tokens.near_top} near) of {tokens.positions}"
        found += f"; KL {tokens.kl_divergence:.3g}, same top {same}"
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[*MODELS, *DECODERS])
    parser.add_argument("--devices", nargs="+", choices=DEVICES, default=["int8", "bf16", "fp16"])
    options = parser.parse_args()
    devices = [{"name": name, **DEVICES[name]} for name in options.devices]
    rig.enter_work_folder()
    os.makedirs("honest", exist_ok=True)
    os.chdir("honest")
    for model in options.models:
        config = {"models": [{"id": model}], "devices": devices, "timing": {"timeout_s": 600}}
        project = gate.verify(config, with_losses=True)
        for cell, row in verified_rows(project).items():
            loss = f"; loss {row.loss / row.reference_loss - 1:+.2%}" if row.loss else ""
            found = f"{figures(project, cell)}{loss}"
            print(f"{row.title}: {row.status}, {found} {row.reason[:150]}", flush=True)
        gate.discard(project)


if __name__ == "__main__":
    main()
