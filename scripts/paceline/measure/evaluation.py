"""The evaluate stage: a compiled model's answers to the labelled records.

Each record is answered alone, since a dynamic quantiser takes its scales from the whole batch.
Some are also answered in the cell's own batches, to find a fault that only those have.
"""

import math
from pathlib import Path

import numpy as np

from paceline.measure.stack import compiled_file, stack_of
from paceline.plan.jobs import Run
from paceline.plugins.records import INPUTS
from paceline.plugins.requests import Export
from paceline.plugins.scoring import MASK
from paceline.store.artifacts import IN_BATCHES, RECORDS, VECTORS, Artifact
from paceline.store.records import ExportFacts, Facts, LabelledRecords, RecordFacts
from paceline.support.arrays import load_arrays
from paceline.support.errors import PacelineError

# At least this many rows are also answered in the cell's own batches.
ROWS_IN_BATCHES = 64
# If this many rows get the very same answers alone, no row depends on the others of its batch.
ROWS_TO_TELL = 4


def evaluate(artifact: Artifact[Run], folder: Path) -> Facts:
    """Each record is answered alone: a dynamic quantiser takes its scales from the whole batch."""
    spec, records = artifact.spec, artifact.need("records")
    stack = artifact.need("compile", Run) if "compile" in artifact.job.needs else artifact
    export, facts = stack.need("export", Export), records.facts(RecordFacts)
    rows = LabelledRecords.model_validate_json((records.folder / RECORDS).read_bytes()).rows
    fed = load_arrays(inputs := artifact.need("inputs").folder / INPUTS)
    if "input_ids" not in fed:
        raise PacelineError(f"`evaluate` needs a model that takes input_ids, not {', '.join(fed)}")
    size, width = fed["input_ids"].shape
    is_fixed = stack is not artifact and "inputs" in stack.job.needs
    has_size, has_width = (is_fixed or not is_free for is_free in _free_axes(export))
    if has_width and (MASK not in fed or any(len(row[MASK]) > width for row in rows)):
        raise PacelineError(f"its {width} tokens are fixed: it needs that `sequence`, and a mask")
    file = str(export.folder / export.facts(ExportFacts).file)
    with stack_of(stack).start(spec.timeout_s) as worker:
        model = file if stack is artifact else compiled_file(stack)
        worker.load(spec.device, model, str(inputs), None)

        def answers(chosen: list[int]) -> list[list[float]]:
            own = [rows[index % len(rows)] for index in chosen]
            return worker.answers_to(own, width * has_width, facts.padding, facts.pooling)

        def alone(count: int) -> list[list[float]]:
            return [answers([index] * (size if has_size else 1))[0] for index in range(count)]

        def in_batches(count: int) -> list[list[float]]:
            starts = range(0, math.ceil(count / size) * size, size)
            return [v for at in starts for v in answers(list(range(at, at + size)))][:count]

        has_mates = size > 1 and MASK in fed and (has_size or stack is not artifact)
        together = in_batches(min(len(rows), max(size, ROWS_IN_BATCHES))) if has_mates else []
        few = min(len(rows), ROWS_TO_TELL)
        is_apart = has_size and together and alone(few) == together[:few]
        found = in_batches(len(rows)) if is_apart else alone(len(rows))
    np.save(folder / VECTORS, np.array(found, np.float32))
    np.save(folder / IN_BATCHES, np.array(together, np.float32))
    return Facts()


def _free_axes(export: Artifact[Export]) -> list[bool]:
    """Say whether it takes any batch, and any sequence."""
    for tensor in export.facts(ExportFacts).inputs:
        if tensor.name == "input_ids":
            return [isinstance(size, str) for size in tensor.dims or ["", ""]]
    return [axis in export.spec.dynamic_axes for axis in ("batch", "sequence")]
