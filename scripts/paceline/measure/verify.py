"""The verify stage: what a cell answers, against its own source and the baseline's model."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from paceline.errors import PacelineError
from paceline.measure.accuracy import accuracy, token_agreement
from paceline.measure.references import fed_inputs, reference, run_unoptimised, thin_outputs
from paceline.measure.stack import compiled_file, stack_of
from paceline.plan.jobs import Run
from paceline.plan.stages import REFERENCE_DEVICE
from paceline.records import Agreement, VerifyFacts
from paceline.store import EXPECTED, INPUTS, MANIFEST, Artifact, file_stamp, files_under
from paceline.worker.arrays import load_arrays

__all__ = ["OUTPUTS", "reference", "verify"]

OUTPUTS = "outputs.npz"


def verify(artifact: Artifact[Run], folder: Path) -> VerifyFacts:
    spec, compiled, inputs = artifact.spec, artifact.need("compile"), fed_inputs(artifact)
    expected, warnings = _expected(artifact, folder)
    products = _stamps(compiled.folder)
    with stack_of(compiled).start(spec.timeout_s) as worker:
        worker.seed(spec.device)
        identity = worker.load(spec.device, compiled_file(compiled), str(inputs), None, spec.phase)
        worker.save_outputs(str(folder / OUTPUTS))
        peak, on_device = worker.peak_memory(), worker.device_memory()
    for setting in ("threads", "precision"):
        if (took := dict(identity)[setting]) != (asked := dict(spec.device)[setting]):
            raise PacelineError(f"the runtime took {setting} {took}, not {asked}")
    if _stamps(compiled.folder) != products:
        raise PacelineError("the runtime compiled the model again, so its cache does not serve")
    outputs, fed = load_arrays(folder / OUTPUTS), load_arrays(inputs)
    wanted = _of_phase(load_arrays(expected), spec.phase)
    # A decoder's outputs are not at the positions of its mask.
    mask = None if spec.phase or "decoder_input_ids" in fed else fed.get("attention_mask")
    facts = VerifyFacts(
        **dataclasses.asdict(accuracy(outputs, wanted, mask)),
        **dict(identity),
        peak_memory_bytes=peak,
        device_memory_bytes=on_device,
        token_agreement=token_agreement(outputs, wanted) if spec.phase else None,
        thin=thin_outputs(wanted),
        warnings=warnings,
    )
    if "baseline" in artifact.job.needs and (baseline := artifact.need("baseline")).ok:
        wanted = _of_phase(load_arrays(baseline.folder / EXPECTED), spec.phase)
        facts.baseline = Agreement(
            **dataclasses.asdict(accuracy(outputs, wanted, mask)),
            had_other_inputs=_differ(fed, load_arrays(baseline.folder / INPUTS)),
        )
    elif "baseline" in artifact.job.needs:
        warnings = ["the baseline's model cannot run, so it was not compared with that"]
        facts.warnings += warnings
    return facts


def _expected(artifact: Artifact[Run], folder: Path) -> tuple[Path, list[str]]:
    truth = artifact.need("reference")
    if not (failure := truth.outcome.failure):
        return truth.folder / EXPECTED, []
    if artifact.spec.device["runtime"] != REFERENCE_DEVICE.runtime:
        raise PacelineError(f"ONNX Runtime gave no reference to check it against: {failure.reason}")
    run_unoptimised(artifact, artifact.need("compile"), folder)
    warning = "the baseline cannot run, so it was checked against its own unoptimised run"
    return folder / EXPECTED, [warning]


def _stamps(folder: Path) -> dict[str, list[int]]:
    """An engine that is built again keeps its name."""
    return {name: file_stamp(folder / name) for name in files_under(folder) if name != MANIFEST}


def _of_phase(expected: dict[str, Any], phase: str) -> dict[str, Any]:
    """A decoder's reference has the prompt's logits, and then those of each step."""
    names = {"prefill": list(expected)[:1], "decode": list(expected)[1:]}.get(phase)
    return {name: expected[name] for name in names or expected}


def _differ(fed: dict[str, Any], others: dict[str, Any]) -> bool:
    common = [n for n in fed.keys() & others.keys() if isinstance(fed[n], np.ndarray)]
    return any(fed[n].dtype.kind in "iu" and not np.array_equal(fed[n], others[n]) for n in common)
