"""A real int8 classifier, judged on labelled sentences at two batch sizes and with swapped labels.

The sentences are Pang and Lee's sentence polarity data set, as NLTK's `sentence_polarity` has it.
"""

import argparse
import csv
import json
import os
import random
import shutil
from pathlib import Path

from huggingface_hub import snapshot_download

from benchmarks import gate, rig
from paceline.gate.objections import decide
from paceline.judge.collect import collect

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
FILES = ["config.json", "vocab.txt", "tokenizer_config.json", "model.safetensors"]


def write_records(corpus: Path, count: int) -> None:
    with open("dev.csv", "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["sentence", "label"])
        for label, ending in enumerate(("neg", "pos")):
            lines = (corpus / f"rt-polarity.{ending}").read_text("utf-8", "replace").splitlines()
            writer.writerows((line, label) for line in random.Random(0).sample(lines, count // 2))


def swapped() -> str:
    folder = Path("swapped")
    shutil.copytree(snapshot_download(MODEL, allow_patterns=FILES), folder, dirs_exist_ok=True)
    config = json.loads((folder / "config.json").read_bytes())
    config["id2label"] = dict(enumerate(reversed(config["id2label"].values())))
    (folder / "config.json").write_text(json.dumps(config))
    return f"./{folder}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="the folder with rt-polarity.neg and .pos")
    parser.add_argument("--records", type=int, default=400)
    options = parser.parse_args()
    corpus = options.corpus.absolute()
    rig.enter_work_folder()
    os.makedirs("task-quality", exist_ok=True)
    os.chdir("task-quality")
    write_records(corpus, options.records)
    evaluate = {"data": "dev.csv", "text": "sentence", "metrics": ["accuracy", "f1"]}
    model = {"id": MODEL, "name": "sst", "shapes": {"batch": [1, 40], "sequence": 64}}
    other = {"name": "swapped", "models": {"sst": {"id": swapped()}}, "devices": ["int8"]}
    int8, dynamic = (
        {"precision": "int8"},
        {"name": "dynamic", "options": {"quantization": "dynamic"}},
    )
    config = {
        "models": [model | {"evaluate": evaluate}],
        "branches": [{"name": "main"}, other],
        "devices": [{"name": "fp32"}, int8 | {"name": "int8"}, int8 | dynamic],
        "timing": {"budget_s": 3, "threshold": 0.3},
    }
    project = gate.verify(config)
    gate.run_again(project, "heat")
    decision = decide(collect(project))
    for cell in decision.result.cells:
        print(
            f"{cell.summary.title}: {cell.summary.status}, rel_error {cell.summary.rel_error:.2g}"
        )
        print(*(f"  {row.verdict}: {row.finding}" for row in cell.evaluation), sep="\n")
    print("recommended:", *(row.title for row in decision.result.ranking if row.recommended))
    print(*decision.objections, sep="\n")


if __name__ == "__main__":
    main()
