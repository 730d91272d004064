"""The verify stage: check a cell's outputs against its own source and the baseline's model."""

import dataclasses
import itertools
import math
from pathlib import Path
from typing import Any

import numpy as np

from paceline.analysis.accuracy import accuracy, token_agreement
from paceline.measure.references import at_each_shape, fed_inputs, run_unoptimised, thin_outputs
from paceline.measure.stack import compiled_file, scenario_of, stack_of
from paceline.plan.builder import REFERENCE_DEVICE
from paceline.plan.jobs import Run
from paceline.plugins.records import CROSS, ENCODED, PRESENT
from paceline.store.artifacts import EXPECTED, INPUTS, MANIFEST, Artifact, file_stamp
from paceline.store.records import Agreement, VerifyFacts
from paceline.support.arrays import load_arrays
from paceline.support.errors import PacelineError
from paceline.support.files import files_under

OUTPUTS, OUTPUTS_AGAIN = "outputs.npz", "outputs-again.npz"


def verify(artifact: Artifact[Run], folder: Path) -> VerifyFacts:
    spec, compiled, shapes = artifact.spec, artifact.need("compile", Run), at_each_shape(artifact)
    folders = [folder, *(folder / f"shape-{index}" for index in range(1, len(shapes)))]
    for own in folders[1:]:
        own.mkdir()
    truths = list(map(_expected, shapes, folders))
    products, inputs = _stamps(compiled.folder), [str(fed_inputs(shape)) for shape in shapes]
    # A second pass finds a runtime that goes wrong when a shape comes back.
    names = [OUTPUTS, OUTPUTS_AGAIN] if shapes[1:] else [OUTPUTS]
    with stack_of(compiled, artifact).start(spec.timeout_s) as worker:
        worker.seed(spec.device)
        identity = worker.load(
            spec.device, compiled_file(compiled), inputs, None, spec.scenario, spec.scenario_options
        )
        for name, own in itertools.product(names, folders):
            worker.save_outputs(str(own / name))
        peak, on_device = worker.peak_memory(), worker.device_memory()
    for setting in ("threads", "precision"):
        if (took := dict(identity)[setting]) != (asked := dict(spec.device)[setting]):
            raise PacelineError(f"the runtime took {setting} {took}, not {asked}")
    if _stamps(compiled.folder) != products:
        raise PacelineError("the runtime compiled the model again, so its cache does not serve")
    known = dict(identity) | {"peak_memory_bytes": peak, "device_memory_bytes": on_device}
    return _worst(
        [
            _checked(shape, own / name, expected, known | {"warnings": warnings})
            for shape, own, (expected, warnings) in zip(shapes, folders, truths, strict=True)
            for name in names
        ]
    )


def _checked(
    artifact: Artifact[Run], saved: Path, expected: Path, known: dict[str, Any]
) -> VerifyFacts:
    scenario = scenario_of(artifact)
    outputs, fed = load_arrays(saved), load_arrays(fed_inputs(artifact))
    wanted = scenario.expected(load_arrays(expected))
    if not wanted:
        raise PacelineError(f"the scenario `{scenario.name}` leaves no output to check")
    # A decoder's outputs do not line up with the attention mask, so no mask is applied.
    mask = None if scenario.decodes or "decoder_input_ids" in fed else fed.get("attention_mask")
    facts = VerifyFacts(
        **dataclasses.asdict(accuracy(outputs, wanted, mask)),
        **known,
        token_agreement=token_agreement(outputs, wanted) if scenario.decodes else None,
        thin=thin_outputs(wanted),
    )
    if "baseline" in artifact.job.needs and (baseline := artifact.need("baseline")).ok:
        wanted = scenario.expected(load_arrays(baseline.folder / EXPECTED))
        if scenario.decodes:
            # Another model may lay out its cache in another way, and still give the same answers.
            wanted = {
                n: v for n, v in wanted.items() if not n.startswith((PRESENT, CROSS, ENCODED))
            }
        facts.baseline = Agreement(
            **dataclasses.asdict(accuracy(outputs, wanted, mask)),
            had_other_inputs=_differ(fed, load_arrays(baseline.folder / INPUTS)),
        )
    elif "baseline" in artifact.job.needs:
        facts.warnings += ["the baseline's model cannot run, so it was not compared with that"]
    return facts


def _worst(checks: list[VerifyFacts]) -> VerifyFacts:
    def badness(found: VerifyFacts | Agreement) -> float:
        return math.inf if math.isnan(found.rel_error) else found.rel_error

    agreements = [facts.baseline for facts in checks if facts.baseline]
    together = {
        "baseline": max(agreements, key=badness, default=None),
        "thin": list(dict.fromkeys(name for facts in checks for name in facts.thin)),
        "warnings": list(dict.fromkeys(text for facts in checks for text in facts.warnings)),
    }
    return max(checks, key=badness).model_copy(update=together)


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
