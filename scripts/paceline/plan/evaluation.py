"""Plan how a cell is scored on its model's labelled records."""

import dataclasses
import os
from typing import cast

from paceline.config.keys import Model, short_name
from paceline.plan.builder import JobBuilder
from paceline.plan.cells import Cell
from paceline.plan.jobs import AnySpec, Job, Records, Run


def plan_evaluation(builder: JobBuilder, cell: Cell, baseline_model: Model) -> None:
    model, evaluate = cell.model, cell.model.evaluate
    if not (evaluate and cell.verify) or cell.training:
        return
    needs, is_ready = cell.verify.needs, model.kind.is_ready
    source = _tokenizer_of(model, baseline_model) if is_ready else model
    spec = Records(
        builder.pins.user_file(evaluate.data),
        (evaluate.text, *filter(None, [evaluate.text_pair])),
        evaluate.label,
        _sequence_of(cell),
        "" if is_ready else builder.task(model),
        evaluate.pooling,
        builder.pins.host_packages(),
        tuple(builder.pins.user_file(str(file)) for file in evaluate.own_metrics.values()),
    )
    words = [short_name(model.id), os.path.basename(evaluate.data)]
    records = builder.add("records", words, spec, {"download": builder.download(source)})
    fed: dict[str, Job[AnySpec]] = {"records": records, "inputs": needs["inputs"]}
    compiled = cast("Job[Run]", needs["compile"])
    run = dataclasses.replace(compiled.spec, timeout_s=builder.config.timing.timeout_s)
    cell.evaluation = builder.add(
        "evaluate", [cell.verify.stem], run, fed | {"compile": compiled}, device=cell.device
    )
    cell.evaluation_source = records
    if is_ready:
        reference = cast("Job[Run]", needs["reference"])
        cell.evaluation_source = builder.add(
            "evaluate", words, reference.spec, reference.needs | fed, device=cell.device
        )


def _sequence_of(cell: Cell) -> int:
    """A ready graph may call it otherwise. Without it, texts are cut at the tokenizer's limit."""
    shape = cell.shapes[0]
    return next((size for axis, size in shape.items() if axis.lower().startswith("seq")), 0)


def _tokenizer_of(model: Model, baseline_model: Model) -> Model:
    """Give a model with the files of a ready graph's tokenizer, and none of its weights."""
    owner = model if model.tokenizer else baseline_model
    revision = owner.revision if owner.tokenizer == owner.id else None
    return owner.model_copy(
        update={"id": owner.tokenizer, "file": None, "revision": revision, "weights": "random"}
    )
