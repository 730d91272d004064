"""The reference and verify stages: what a model should answer, and what a cell does answer."""

import dataclasses
from pathlib import Path

import numpy as np

from paceline.errors import PacelineError
from paceline.measure.accuracy import accuracy, token_agreement
from paceline.measure.stack import compiled_file, stack_of
from paceline.plan.jobs import Run
from paceline.plan.stages import REFERENCE_DEVICE
from paceline.records import Facts, VerifyFacts
from paceline.store import EXPECTED, INPUTS, MODEL, Artifact, files_under
from paceline.worker.arrays import load_arrays

OUTPUTS = "outputs.npz"


def reference(artifact: Artifact[Run], folder: Path) -> Facts:
    """A ready graph has no PyTorch model, so its unoptimised run is the truth."""
    _run_unoptimised(artifact, artifact, folder / EXPECTED)
    return Facts()


def verify(artifact: Artifact[Run], folder: Path) -> VerifyFacts:
    spec, compiled = artifact.spec, artifact.need("compile")
    inputs = artifact.need("inputs").folder / INPUTS
    products = list(files_under(compiled.folder))
    with stack_of(compiled).start(spec.timeout_s) as worker:
        identity = worker.load(spec.device, compiled_file(compiled), str(inputs), None, spec.phase)
        worker.save_outputs(str(folder / OUTPUTS))
        peak, on_device = worker.peak_memory(), worker.device_memory()
    for setting in ("threads", "precision"):
        if (took := dict(identity)[setting]) != (asked := dict(spec.device)[setting]):
            raise PacelineError(f"the runtime took {setting} {took}, not {asked}")
    if list(files_under(compiled.folder)) != products:
        raise PacelineError("the runtime compiled the model again, so its cache does not serve")
    expected, warnings = _expected(artifact, folder)
    outputs, fed = load_arrays(folder / OUTPUTS), load_arrays(inputs)
    agreement = None
    if spec.phase:
        expected = {name: expected[name] for name in outputs}
        agreement = token_agreement(outputs, expected)
    # A decoder's outputs are not at the positions of its mask.
    mask = None if spec.phase or "decoder_input_ids" in fed else fed.get("attention_mask")
    return VerifyFacts(
        **dataclasses.asdict(accuracy(outputs, expected, mask)),
        **dict(identity),
        peak_memory_bytes=peak,
        device_memory_bytes=on_device,
        token_agreement=agreement,
        warnings=warnings,
    )


def _expected(artifact: Artifact[Run], folder: Path) -> tuple[dict[str, np.ndarray], list[str]]:
    truth = artifact.need("reference")
    if not (failure := truth.outcome.failure):
        return load_arrays(truth.folder / EXPECTED), []
    if artifact.spec.device["runtime"] != REFERENCE_DEVICE.runtime:
        raise PacelineError(f"ONNX Runtime gave no reference to check it against: {failure.reason}")
    _run_unoptimised(artifact, artifact.need("compile"), folder / EXPECTED)
    warning = "the baseline cannot run, so it was checked against its own unoptimised run"
    return load_arrays(folder / EXPECTED), [warning]


def _run_unoptimised(artifact: Artifact[Run], stack: Artifact[Run], outputs: Path) -> None:
    """`stack` is whichever job needs the environment and the export."""
    with stack_of(stack).start(artifact.spec.timeout_s) as worker:
        graph, inputs = stack.need("export").folder / MODEL, artifact.need("inputs").folder / INPUTS
        worker.load(REFERENCE_DEVICE.settings(), str(graph), str(inputs), None)
        worker.save_outputs(str(outputs))
