"""Faults in a runtime under real models, and in the parts of a checkpoint that no cell runs."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import gate
from paceline.store.artifacts import Project
from tests import plants

Trials = Iterator[tuple[bool, str, bool]]
MINILM = {"id": "minilm", "shapes": {"batch": 1, "sequence": 32}}
# The plant reads its fault from this file, which no digest holds, so that only the jobs that try it
# run again.
CHOICE = "chosen-fault"
ANSWERS = ["wrong-from:1", "wrong-from:3", "overwrite:0", "overwrite:2", "remember:0"]
FLIPS = [f"flip:{seed}" for seed in range(19)]
TOKENS = ["other-tokens:1", "other-tokens:777", "noisy-logits:1.5", "noisy-logits:3"]
LATE = [
    *("wrong-from:50", "wrong-from:400", "wrong-every:20", "overwrite:300", "raise-from:400"),
    *("slow-from:200", "slow-from:450", "stall-at:300", "leak:20000", "leak:1000000"),
    *("sleep-in-load:0.5", "sleep-in-first-call:0.5", "memory:200", "cache:0.02"),
]
# The soak test is as long as by default. The heat is short, as none of these needs it.
BRIEF = {"budget_s": 2, "soak_s": 10, "threshold": 0.05}
CHECKPOINT = "distilbert/distilbert-base-uncased"
UNRUN = ["vocab_transform.weight", "vocab_layer_norm.weight", "vocab_projector.bias"]


def planted(model: dict[str, Any], device: dict[str, Any], **sections: Any) -> Project:
    choice, source = Path(CHOICE).absolute(), Path(__file__).with_name("faulty_runtime.py")
    choice.write_text("")
    package = Path(plants.package(Path("faulty"), plants.HARMLESS))
    reading = source.read_text().replace(
        'os.environ.get("PLANT", "")', f"open({str(choice)!r}).read()"
    )
    (package / "plant.py").write_text(reading)
    branches = [{"name": "main"}, {"name": "pr", "pip": ["./faulty"]}]
    devices = [{"name": "cpu", **device}]
    return gate.verify({"models": [model], "branches": branches, "devices": devices, **sections})


def when_verified(project: Project, faults: list[str]) -> Trials:
    """The first trial has no fault, to show that it is the fault that blocks."""
    cells = [cell for cell in project.plan.cells if cell.baseline]
    for fault in ["", *faults]:
        Path(CHOICE).write_text(fault)
        gate.run_again(project, "verify")
        what = f"{fault or 'no fault'} at {cells[0].device.precision}"
        is_blocked = any(gate.is_blocked(project, cell) for cell in cells)
        if fault and not is_blocked:
            is_blocked = "inaccurate" in [each.kind for each in gate.timed(project).objections]
            what += ", once it was timed"
        yield bool(fault), what, is_blocked


def runtime_answers() -> Trials:
    yield from when_verified(planted(MINILM, {}, timing=BRIEF), ANSWERS)
    yield from when_verified(planted({"id": "resnet-50"}, {}, timing=BRIEF), ANSWERS)
    yield from when_verified(planted({"id": "bert-base-cased"}, {"precision": "int8"}), FLIPS)


def runtime_tokens() -> Trials:
    for precision in ("int8", "int4"):
        model = {"id": "distilgpt2", "shapes": {"batch": 1, "sequence": 32}}
        yield from when_verified(planted(model, {"precision": precision}), TOKENS)


def runtime_late() -> Trials:
    project = planted(MINILM, {}, timing=BRIEF)
    for fault in ["", *LATE]:
        Path(CHOICE).write_text(fault)
        kinds = [objection.kind for objection in gate.timed(project).objections]
        # A heat that was only too noisy has not found the fault.
        is_blocked = bool(set(kinds) - {"not shown"} if fault else kinds)
        yield bool(fault), f"{fault or 'no fault'}: {', '.join(kinds)}", is_blocked


def checkpoint() -> Trials:
    """The task is the bare encoder, so no cell runs the head."""
    import torch
    from huggingface_hub import snapshot_download
    from safetensors.torch import load_file, save_file

    files = ["config.json", "tokenizer*.json", "vocab.txt", "model.safetensors"]
    shutil.copytree(snapshot_download(CHECKPOINT, allow_patterns=files), "old", dirs_exist_ok=True)
    model = {"id": "./old", "name": "m", "task": "feature-extraction", "shapes": MINILM["shapes"]}
    baseline = gate.verify({"models": [model]})
    branches = [{"name": "main"}, {"name": "pr", "models": {"m": {"id": "./new"}}}]
    tables = (
        "distilbert.embeddings.word_embeddings.weight",
        "distilbert.embeddings.position_embeddings.weight",
    )
    for name, part in [("", 0), *((n, ...) for n in UNRUN), (tables[0], 20_000), (tables[1], 400)]:
        weights = load_file(Path(shutil.copytree("old", "new", dirs_exist_ok=True), files[-1]))
        if name:
            values = weights[name][part]
            order = torch.randperm(values.numel(), generator=torch.Generator().manual_seed(0))
            weights[name][part] = values.flatten()[order].reshape(values.shape)
        save_file(weights, Path("new", files[-1]), {"format": "pt", "saved": "again"})
        project = gate.verify({"models": [model], "branches": branches})
        is_blocked = gate.is_blocked(project, project.plan.cells[-1])
        gate.discard(project, kept=baseline)
        yield bool(name), f"scrambled {name}[{part}]" if name else "saved again", is_blocked
