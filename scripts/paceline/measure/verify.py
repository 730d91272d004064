"""The reference and verify stages: what a model should answer, and what a cell does answer."""

import dataclasses
from pathlib import Path

from paceline.branches.environment import interpreter
from paceline.errors import PacelineError
from paceline.measure.accuracy import accuracy
from paceline.measure.process import Worker
from paceline.plan.jobs import Run
from paceline.records import CompileFacts, Facts, VerifyFacts
from paceline.store import EXPECTED, INPUTS, MODEL, Artifact
from paceline.worker.arrays import load_arrays

OUTPUTS = "outputs.npz"


def reference(artifact: Artifact[Run], folder: Path) -> Facts:
    """A ready graph has no PyTorch model, so its unoptimised run is the truth."""
    _run_unoptimised(artifact, artifact, folder / EXPECTED)
    return Facts()


def verify(artifact: Artifact[Run], folder: Path) -> VerifyFacts:
    spec, compiled = artifact.spec, artifact.need("compile")
    inputs = artifact.need("inputs").folder / INPUTS
    with Worker(interpreter(compiled.need("environment")), spec.timeout_s) as worker:
        model = compiled.folder / compiled.facts(CompileFacts).file
        identity = worker.load(spec.device, str(model), str(inputs), None)
        worker.save_outputs(str(folder / OUTPUTS))
        peak = worker.peak_memory()
    if identity["threads"] != spec.device["threads"]:
        raise PacelineError(
            f"the runtime took {identity['threads']} threads, not {spec.device['threads']}"
        )
    warnings = []
    expected = artifact.need("reference").folder / EXPECTED
    if not artifact.need("reference").ok:
        expected = folder / EXPECTED
        _run_unoptimised(artifact, compiled, expected)
        warnings.append(
            "the baseline cannot run, so it was checked against its own unoptimised run"
        )
    mask = load_arrays(inputs).get("attention_mask")
    found = accuracy(load_arrays(folder / OUTPUTS), load_arrays(expected), mask)
    return VerifyFacts(
        **dataclasses.asdict(found), **identity, peak_memory_bytes=peak, warnings=warnings
    )


def _run_unoptimised(artifact: Artifact[Run], stack: Artifact[Run], outputs: Path) -> None:
    """`stack` is whichever job needs the environment and the export."""
    with Worker(interpreter(stack.need("environment")), artifact.spec.timeout_s) as worker:
        graph, inputs = stack.need("export").folder / MODEL, artifact.need("inputs").folder / INPUTS
        worker.load(artifact.spec.device, str(graph), str(inputs), None)
        worker.save_outputs(str(outputs))
