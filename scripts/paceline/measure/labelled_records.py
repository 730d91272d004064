"""The records stage: a labelled file in tokens, and a checkpoint's own answers to it."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from paceline.config.tasks import DEFAULT_TASK
from paceline.plan.jobs import Records
from paceline.plugins import Refusal
from paceline.plugins.requests import Source
from paceline.plugins.scoring import MASK, batch_of, vectors_of
from paceline.prepare.models.download import model_path
from paceline.prepare.models.labelled import Labelled, read_labelled
from paceline.prepare.models.user_files import unchanged
from paceline.store.artifacts import RECORDS, VECTORS, Artifact
from paceline.store.records import LabelledRecords, RecordFacts
from paceline.support.errors import PacelineError

TASKS = ("text-classification", DEFAULT_TASK)


def records(artifact: Artifact[Records], folder: Path) -> RecordFacts:
    spec, download = artifact.spec, artifact.need("download", Source)
    labelled = read_labelled(unchanged(spec.file), list(spec.texts), spec.label)
    task = spec.task or download.spec.task
    if spec.task and task not in TASKS:
        raise PacelineError(f"`evaluate` is for the tasks {' and '.join(TASKS)}, and not {task}")
    if spec.task == DEFAULT_TASK and len(spec.texts) < 2:
        raise PacelineError("an embedding is scored by two texts' similarity: name a `text_pair`")
    pooling = spec.pooling if task == DEFAULT_TASK and spec.texts[1:] else ""
    tokenizer, config = _open(model_path(download), download.spec)
    limit = spec.sequence or min(tokenizer.model_max_length, 512)
    rows, cut = _tokenised(labelled, tokenizer, limit, are_apart=bool(pooling))
    made = LabelledRecords(
        lines=[record.line for record in labelled],
        labels=[record.label for record in labelled],
        rows=rows,
    )
    (folder / RECORDS).write_text(made.model_dump_json(), encoding="utf-8")
    if spec.task:
        np.save(folder / VECTORS, _answers(spec, download, rows, pooling))
    was_cut = f"{cut} texts of {spec.file.path} were cut to the sequence of {limit} tokens"
    return RecordFacts(
        classes=[str(name) for _, name in sorted((int(i), n) for i, n in config.items())],
        pooling=pooling,
        padding=tokenizer.pad_token_id or 0,
        warnings=[was_cut] if cut else [],
    )


def _open(folder: Path, source: Source) -> tuple[Any, dict[str, str]]:
    """Give the tokenizer, and the config's name for each class."""
    import transformers

    from paceline.kinds.checkpoint.files import TOKENIZER_FILES, matching

    if not matching(source.files, TOKENIZER_FILES):
        raise PacelineError(f"{source.location} has no tokenizer, which `evaluate` needs")
    transformers.logging.set_verbosity_error()
    local = {"trust_remote_code": source.trust_remote_code, "local_files_only": True}
    names = json.loads((folder / "config.json").read_bytes()).get("id2label") or {}
    return transformers.AutoTokenizer.from_pretrained(folder, **local), names


def _tokenised(
    labelled: list[Labelled], tokenizer: Any, limit: int, are_apart: bool
) -> tuple[list[dict[str, list[int]]], int]:
    """Two texts that are embedded give a row each."""
    every = [[t] for r in labelled for t in r.texts] if are_apart else [r.texts for r in labelled]
    rows, cut = [], 0
    for texts in every:
        row = tokenizer(*texts, truncation=True, max_length=limit, return_token_type_ids=True)
        ids = row["input_ids"]
        cut += len(ids) == limit and len(tokenizer(*texts)["input_ids"]) > limit
        rows.append(
            {"input_ids": ids, "token_type_ids": row["token_type_ids"], MASK: [1] * len(ids)}
        )
    return rows, cut


def _answers(
    spec: Records, download: Artifact[Source], rows: list[dict[str, list[int]]], pooling: str
) -> np.ndarray:
    from paceline.kinds.checkpoint.tasks import load_task

    task = load_task(spec.task, model_path(download), download.spec)
    like, found = dict.fromkeys(task.names, np.zeros(0, np.int64)), []
    try:
        for row in rows:
            outputs = {name: t.numpy() for name, t in task.run(batch_of([row], like, 0, 0)).items()}
            found += vectors_of(outputs, [len(row[MASK])], pooling)
    except Refusal as refusal:
        raise PacelineError(str(refusal)) from None
    return np.array(found, np.float32)
