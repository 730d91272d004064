"""The reference and the verification of a module that is trained."""

import shutil
from pathlib import Path

from paceline.measure.card_checks import require_wait
from paceline.measure.stack import compiled_file, stack_of
from paceline.plan.jobs import Run
from paceline.plugins import Identity
from paceline.plugins.records import INPUTS
from paceline.plugins.training import LOSS, rows_of
from paceline.store.artifacts import LEARNED, Artifact
from paceline.store.records import ExportFacts, TrainingFacts, VerifyFacts
from paceline.support.arrays import load_arrays
from paceline.support.errors import PacelineError


def training_reference(artifact: Artifact[Run], folder: Path) -> TrainingFacts:
    spec, export = artifact.spec, artifact.need("export")
    inputs = shutil.copyfile(artifact.need("inputs").folder / INPUTS, folder / INPUTS)
    description = export.folder / export.facts(ExportFacts).file
    with stack_of(artifact).start(spec.timeout_s) as worker:
        worker.load(spec.device, str(description), str(inputs), None, spec.scenario)
        return TrainingFacts(**worker.save_reference(str(folder)))


def verify_training(artifact: Artifact[Run], folder: Path) -> tuple[Identity, VerifyFacts]:
    """Store what it learns. The tolerance is in no digest, so that is judged with the result."""
    spec, compiled = artifact.spec, artifact.need("compile", Run)
    if failure := artifact.need("reference").outcome.failure:
        raise PacelineError(f"it cannot be trained for its fp64 reference: {failure.reason}")
    inputs = artifact.need("inputs").folder / INPUTS
    with stack_of(compiled, artifact).start(spec.timeout_s) as worker:
        scenario = spec.scenario, spec.scenario_options
        identity = worker.load(spec.device, compiled_file(compiled), str(inputs), None, *scenario)
        worker.save_outputs(str(folder / LEARNED))
        worker.run(2)
        peak, on_device = worker.peak_memory(), worker.device_memory()
        require_wait(artifact, identity, worker)
    batch = load_arrays(inputs)
    tokens = batch["input_ids"].size if "input_ids" in batch else 0
    for mask in filter(batch.__contains__, ("attention_mask", "segment_ids") if tokens else ()):
        tokens = (batch[mask] != 0).sum() if batch[mask].size == tokens else tokens
    return identity, VerifyFacts(
        **identity,
        rel_error=0.0,
        error=0.0,
        worst_output=LOSS,
        peak_memory_bytes=peak,
        device_memory_bytes=on_device,
        rows=rows_of({name: array.shape for name, array in batch.items()}),
        tokens=tokens,
    )
