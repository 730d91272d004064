"""The verify stage: check a cell's outputs against its own source and the baseline's model."""

import dataclasses
import itertools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from paceline.analysis.accuracy import accuracy, token_agreement
from paceline.measure.references import (
    at_each_shape,
    compared_positions,
    fed_inputs,
    run_unoptimised,
    thin_outputs,
)
from paceline.measure.stack import compiled_file, scenario_of, stack_of
from paceline.measure.tolerance import failed_checks
from paceline.plan.builder import REFERENCE_DEVICE
from paceline.plan.jobs import BASELINE_EXPORT, Run
from paceline.plugins.records import CROSS, ENCODED, PRESENT
from paceline.store.artifacts import EXPECTED, INPUTS, MANIFEST, Artifact, file_stamp
from paceline.store.records import Agreement, ExportFacts, VerifyFacts
from paceline.support.arrays import load_arrays
from paceline.support.errors import PacelineError
from paceline.support.files import files_under

OUTPUTS, OUTPUTS_AGAIN = "outputs.npz", "outputs-again.npz"
FOUND_BY_CHECKING = ("rel_error", "worst_output", "mismatch", "token_agreement", "thin")


def verify(artifact: Artifact[Run], folder: Path) -> VerifyFacts:
    spec, compiled, shapes = artifact.spec, artifact.need("compile", Run), at_each_shape(artifact)
    folders = _shape_folders(folder, len(shapes))
    for own in folders[1:]:
        own.mkdir()
    truths = list(map(_expected, shapes, folders))
    products, inputs = _stamps(compiled.folder), [str(fed_inputs(shape)) for shape in shapes]
    names = _passes(len(shapes))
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
    facts = _worst(
        [
            _checked(shape, own / name, expected, known | {"warnings": warnings})
            for shape, own, (expected, warnings) in zip(shapes, folders, truths, strict=True)
            for name in names
        ]
    )
    facts.built_in = _built_in_precisions(artifact)
    own_limit, baselines_limit = failed_checks(facts, spec.held_to)
    if tolerance := own_limit or baselines_limit:
        from paceline.measure.faults.diagnosis import diagnose

        facts.diagnosis = diagnose(artifact, folder, tolerance, is_own=bool(own_limit))
    return facts


def checked_again(artifact: Artifact[Run], corrected: Mapping[str, Path]) -> VerifyFacts:
    """Compare the stored outputs again. `corrected` replaces references, by their sets' keys."""
    shapes, facts, checks = at_each_shape(artifact), artifact.facts(VerifyFacts), []
    known = facts.model_dump(exclude=set(FOUND_BY_CHECKING))
    for shape, own in zip(shapes, _shape_folders(artifact.folder, len(shapes)), strict=True):
        truth = shape.need("reference")
        expected = corrected.get(truth.job.digest, (truth.folder if truth.ok else own) / EXPECTED)
        checks += [_checked(shape, own / name, expected, known) for name in _passes(len(shapes))]
    return _worst(checks)


def _shape_folders(folder: Path, shapes: int) -> list[Path]:
    return [folder, *(folder / f"shape-{index}" for index in range(1, shapes))]


def _passes(shapes: int) -> list[str]:
    """A second pass finds a runtime that goes wrong when a shape comes back."""
    return [OUTPUTS, OUTPUTS_AGAIN] if shapes > 1 else [OUTPUTS]


def _built_in_precisions(artifact: Artifact[Run]) -> tuple[str, str]:
    own = theirs = artifact.need("compile").need("export")
    if BASELINE_EXPORT in artifact.job.needs and artifact.need(BASELINE_EXPORT).ok:
        theirs = artifact.need(BASELINE_EXPORT)
    return own.facts(ExportFacts).precision, theirs.facts(ExportFacts).precision


def _checked(
    artifact: Artifact[Run], saved: Path, expected: Path, known: dict[str, Any]
) -> VerifyFacts:
    scenario = scenario_of(artifact)
    outputs, fed = load_arrays(saved), load_arrays(fed_inputs(artifact))
    wanted = scenario.expected(load_arrays(expected))
    if not wanted:
        raise PacelineError(f"the scenario `{scenario.name}` leaves no output to check")
    mask = compared_positions(artifact, fed)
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
