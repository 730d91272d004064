"""The verify stage: check a cell's outputs against its own source and the baseline's model."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from paceline.analysis.accuracy import accuracy, token_agreement
from paceline.measure.references import fed_inputs, run_unoptimised, thin_outputs
from paceline.measure.stack import compiled_file, scenario_of, stack_of
from paceline.plan.builder import REFERENCE_DEVICE
from paceline.plan.jobs import Run
from paceline.store.artifacts import EXPECTED, INPUTS, MANIFEST, Artifact, file_stamp
from paceline.store.records import Agreement, VerifyFacts
from paceline.support.arrays import load_arrays
from paceline.support.errors import PacelineError
from paceline.support.files import files_under

OUTPUTS = "outputs.npz"


def verify(artifact: Artifact[Run], folder: Path) -> VerifyFacts:
    spec, compiled, inputs = artifact.spec, artifact.need("compile", Run), fed_inputs(artifact)
    expected, warnings = _expected(artifact, folder)
    products = _stamps(compiled.folder)
    scenario, model = scenario_of(artifact), compiled_file(compiled)
    with stack_of(compiled, artifact).start(spec.timeout_s) as worker:
        worker.seed(spec.device)
        identity = worker.load(
            spec.device, model, str(inputs), None, spec.scenario, spec.scenario_options
        )
        worker.save_outputs(str(folder / OUTPUTS))
        peak, on_device = worker.peak_memory(), worker.device_memory()
    for setting in ("threads", "precision"):
        if (took := dict(identity)[setting]) != (asked := dict(spec.device)[setting]):
            raise PacelineError(f"the runtime took {setting} {took}, not {asked}")
    if _stamps(compiled.folder) != products:
        raise PacelineError("the runtime compiled the model again, so its cache does not serve")
    outputs, fed = load_arrays(folder / OUTPUTS), load_arrays(inputs)
    wanted = scenario.expected(load_arrays(expected))
    if not wanted:
        raise PacelineError(f"the scenario `{scenario.name}` leaves no output to check")
    # A decoder's outputs do not line up with the attention mask, so no mask is applied.
    mask = None if scenario.decodes or "decoder_input_ids" in fed else fed.get("attention_mask")
    facts = VerifyFacts(
        **dataclasses.asdict(accuracy(outputs, wanted, mask)),
        **dict(identity),
        peak_memory_bytes=peak,
        device_memory_bytes=on_device,
        token_agreement=token_agreement(outputs, wanted) if scenario.decodes else None,
        thin=thin_outputs(wanted),
        warnings=warnings,
    )
    if "baseline" in artifact.job.needs and (baseline := artifact.need("baseline")).ok:
        wanted = scenario.expected(load_arrays(baseline.folder / EXPECTED))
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
    run_unoptimised(artifact, artifact.need("compile", Run), folder)
    warning = "the baseline cannot run, so it was checked against its own unoptimised run"
    return folder / EXPECTED, [warning]


def _stamps(folder: Path) -> dict[str, list[int]]:
    """Stamp each file, because an engine that is built again keeps its name."""
    return {name: file_stamp(folder / name) for name in files_under(folder) if name != MANIFEST}


def _differ(fed: dict[str, Any], others: dict[str, Any]) -> bool:
    common = [n for n in fed.keys() & others.keys() if isinstance(fed[n], np.ndarray)]
    return any(fed[n].dtype.kind in "iu" and not np.array_equal(fed[n], others[n]) for n in common)
