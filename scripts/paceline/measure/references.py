"""The reference stage: inputs on which a ready graph works, and its unoptimised answers to them."""

import dataclasses
import enum
import itertools
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from paceline.analysis.accuracy import tensors_in
from paceline.measure.engine_reference import engine_reference
from paceline.measure.further_references import (
    FEW_VALUES,
    Unoptimised,
    has_few_values,
    write_further_sets,
)
from paceline.measure.process import WorkerError, WorkerHung
from paceline.measure.stack import runtime_of, scenario_of
from paceline.measure.training import training_reference
from paceline.plan.jobs import Run, role_at
from paceline.plugins.records import DECODER_IDS, EXPECTED, INPUTS
from paceline.prepare.models.made_up import Style, made_up, narrowed, styles_for
from paceline.store.artifacts import Artifact
from paceline.store.records import InputFacts, ReferenceFacts
from paceline.support.arrays import load_arrays, save_arrays
from paceline.support.errors import PacelineError

GIVE_INPUTS = "give the model an `input_file`"
SHAPE_ROLES = ("inputs", "reference", "baseline")


class Fault(enum.IntEnum):
    """What is wrong with a set of inputs, from the least to the most serious."""

    NONE = enum.auto()
    THIN = enum.auto()
    INFINITE = enum.auto()
    SOME_NAN = enum.auto()
    UNUSABLE = enum.auto()
    HUNG = enum.auto()


def reference(artifact: Artifact[Run], folder: Path) -> ReferenceFacts:
    """Run a ready graph unoptimised. It has no PyTorch model, so that run is the truth."""
    if scenario_of(artifact).trains:
        return training_reference(artifact, folder)
    if runtime_of(artifact).serves:
        return engine_reference(artifact, folder)
    return run_unoptimised(artifact, artifact, folder)


def at_each_shape(verified: Artifact[Run]) -> list[Artifact[Run]]:
    """View a cell's verification as one for each of its shapes, with that shape's needs."""
    needs, views = verified.job.needs, []
    for index in itertools.takewhile(lambda i: role_at("inputs", i) in needs, itertools.count()):
        own = {r: needs[role_at(r, index)] for r in SHAPE_ROLES if role_at(r, index) in needs}
        views.append(verified.store.artifact(dataclasses.replace(verified.job, needs=needs | own)))
    return views


def fed_inputs(verified: Artifact[Run]) -> Path:
    """Return the path of a cell's inputs, which are the ones that its reference ran on."""
    truth = verified.need("reference")
    return (truth if truth.ok else verified.need("inputs")).folder / INPUTS


def compared_positions(verified: Artifact[Run], fed: Mapping[str, Any]) -> np.ndarray | None:
    """Give the attention mask, unless the outputs are a decoder's, which do not line up with it."""
    is_decoder = scenario_of(verified).decodes or DECODER_IDS in fed
    return None if is_decoder else fed.get("attention_mask")


def run_unoptimised(artifact: Artifact[Run], stack: Artifact[Run], folder: Path) -> ReferenceFacts:
    """Store each set of inputs and its outputs. `stack` gives the environment and export."""
    inputs, graph = artifact.need("inputs"), Unoptimised(stack, folder, artifact.spec.timeout_s)
    first, free = load_arrays(inputs.folder / INPUTS), inputs.facts(InputFacts).made_up

    def run(style: Style) -> tuple[Fault, str]:
        """Try one style of inputs in a fresh process, since a division by zero can kill it."""
        save_arrays(folder / INPUTS, first | made_up(free, style))
        with closing(graph):
            worker = graph.load(folder / INPUTS)
            try:
                worker.save_outputs(str(folder / EXPECTED))
            except WorkerError as error:
                if not free:
                    raise
                reason = " ".join(str(error).split())[-300:]
                return Fault.HUNG if isinstance(error, WorkerHung) else Fault.UNUSABLE, reason
        return _fault_of(load_arrays(folder / EXPECTED)) if free else (Fault.NONE, "")

    faults: dict[Style, tuple[Fault, str]] = {}
    # A cell that makes its own reference is fed the first inputs, so it may try no others.
    for style in styles_for(free)[: None if stack is artifact else 1]:
        faults[style] = run(style)
        if faults[style][0] in (Fault.NONE, Fault.HUNG):
            break
    best = min(faults, key=lambda style: faults[style][0])
    if faults[best][0] >= Fault.UNUSABLE:
        raise PacelineError(
            f"it does not work on made-up inputs: {GIVE_INPUTS} ({faults[best][1]})"
        )
    if best != style:
        run(best)
    warnings = [f"input `{name}` is fed only 0 or 1" for name in narrowed(free, best)]
    if faults[best][0] is Fault.SOME_NAN:
        warnings.append(faults[best][1])
    if free and has_few_values(load_arrays(folder / EXPECTED)):
        warnings.append(f"made-up inputs give no more than {FEW_VALUES} values to compare")
    warnings = [f"{warning}, so a wrong answer could hide: {GIVE_INPUTS}" for warning in warnings]
    with closing(graph):
        return ReferenceFacts(warnings=warnings, is_random=write_further_sets(graph, inputs, best))


def thin_outputs(expected: Mapping[str, Any]) -> list[str]:
    """List the outputs that are empty, or that only repeat one value."""
    values = {name: [t.ravel() for t in tensors_in(value)] for name, value in expected.items()}
    return [
        name
        for name, tensors in values.items()
        if sum(t.size for t in tensors) != 1 and _is_uniform([t for t in tensors if t.size])
    ]


def _is_uniform(tensors: list[np.ndarray]) -> bool:
    return all((tensor == tensors[0][0]).all() for tensor in tensors)


def _fault_of(outputs: Mapping[str, Any]) -> tuple[Fault, str]:
    faults = [(Fault.THIN if len(thin_outputs(outputs)) == len(outputs) else Fault.NONE, "")]
    for name, value in outputs.items():
        for tensor in (t for t in tensors_in(value) if t.dtype.kind in "fc"):
            if np.isnan(tensor).any():
                fault = Fault.UNUSABLE if np.isnan(tensor).all() else Fault.SOME_NAN
                faults.append((fault, f"the inputs make NaN in output `{name}`"))
            # Masked logits are infinite for any inputs. All styles then tie, and the first wins.
            elif np.isinf(tensor).any():
                faults.append((Fault.INFINITE, ""))
    return max(faults)
