"""Say why a cell is inaccurate. docs/wrong-answers.md gives the method."""

import contextlib
import dataclasses
import tempfile
import time
import traceback
from pathlib import Path

from paceline.measure.faults.locating import ROUNDING, Located, Locator, Opinion
from paceline.measure.faults.parting import Parting, find_parting
from paceline.measure.faults.runners import Evaluator
from paceline.measure.faults.suspects import Suspect, outline_of
from paceline.measure.faults.trials import OutOfTime, Trials
from paceline.measure.references import at_each_shape, corrected_file
from paceline.measure.stack import compiled_file, scenario_of
from paceline.models.pieces import Outline
from paceline.plan.jobs import BASELINE_EXPORT, Export, Run
from paceline.plugins.precisions import TOLERANCES
from paceline.plugins.scenario import Arrays
from paceline.store.artifacts import EXPECTED, INPUTS, Artifact
from paceline.store.records import Diagnosis, ExportFacts
from paceline.support.arrays import load_arrays, save_arrays
from paceline.support.errors import PacelineError

LONGEST_S = 300
SHOWN_NODES = 5


def diagnose(verified: Artifact[Run], folder: Path, tolerance: float, is_own: bool) -> Diagnosis:
    """`is_own` says that the cell is wrong against its own source, not only the baseline's."""
    deadline, found = time.monotonic() + LONGEST_S, Diagnosis()
    try:
        for shape in at_each_shape(verified):
            with (
                tempfile.TemporaryDirectory(dir=folder) as scratch,
                contextlib.closing(Suspect(shape, Path(scratch).absolute())) as suspect,
            ):
                if is_own:
                    here = _of_runtime(suspect, folder, tolerance, deadline)
                else:
                    here = _of_model(suspect, tolerance, deadline)
            if here and not here.overrules:
                return here
            found = here or found
    except OutOfTime:
        return Diagnosis(cause=f"no node was found in {LONGEST_S} s; `paceline reduce` goes on")
    # The cell's verdict stands without its cause, so nothing here may fail the job.
    except Exception as error:
        if not isinstance(error, PacelineError):
            print(traceback.format_exc())
        return Diagnosis(cause=f"no node was found: {' '.join(str(error).split())[:300]}")
    if found.cause:
        return found
    return Diagnosis(
        cause="no node was found: a single call is right, so the fault needs the scenario's "
        "other calls, or does not always show"
    )


def _of_runtime(
    suspect: Suspect, folder: Path, tolerance: float, deadline: float
) -> Diagnosis | None:
    verified, graph = suspect.verified, suspect.graph
    obstacle, shared = None, ""
    for reference in suspect.references():
        try:
            trials = suspect.trials(reference, deadline)
            expected = whole_outputs(trials)
        except PacelineError as error:
            obstacle = obstacle or error
            continue
        loaded = dataclasses.replace(suspect.runtime(), compiles_as=None)
        with contextlib.closing(loaded):
            feeds = {name: trials.values[name] for name in graph.inputs}
            outputs = loaded.run(Path(compiled_file(suspect.compiled)), feeds, suspect.scratch)
        if trials.error(expected, sources_outputs(suspect)) > tolerance:
            shared = shared or reference.name
        elif (error_of_whole := trials.error(outputs, expected)) > tolerance:
            precisions = (
                verified.spec.device["precision"],
                suspect.export.facts(ExportFacts).precision,
            )
            precision = max(precisions, key=list(TOLERANCES).index)
            locator = Locator(trials, suspect.runtime(), precision, error_of_whole)
            return _judged(suspect, locator, outputs, folder, tolerance)
        else:
            return None
    if shared:
        return Diagnosis(
            cause=f"the exported graph differs from PyTorch on {shared} too, so suspect the export"
        )
    raise obstacle or PacelineError("no reference can run the graph")


def whole_outputs(trials: Trials) -> Arrays:
    return trials.prepare(trials.graph.piece(trials.graph.steps)).expected


def sources_outputs(suspect: Suspect) -> Arrays:
    """Give PyTorch's outputs of the call that is searched. A ready graph has no such source."""
    if suspect.is_ready_graph:
        return {}
    scenario = scenario_of(suspect.verified)
    wanted = scenario.expected(load_arrays(suspect.verified.need("reference").folder / EXPECTED))
    return {"logits": next(iter(wanted.values()))} if scenario.decodes else wanted


def _judged(
    suspect: Suspect, locator: Locator, outputs: Arrays, folder: Path, tolerance: float
) -> Diagnosis:
    """Go from fault to fault for as long as it is the reference that is wrong."""
    trials, graph = locator.trials, suspect.graph
    nodes, overruled = graph.steps, list[Located]()
    while nodes and (not overruled or locator.shows(nodes)):
        if not (found := locator.locate(nodes)).nodes:
            return Diagnosis(cause=_build_up(graph, found.shares))
        is_asked = suspect.is_ready_graph and not isinstance(trials.reference, Evaluator)
        opinion = locator.ask_evaluator(found.nodes) if is_asked else None
        if not (opinion and opinion.agrees_with_runtime):
            clauses = [_fault(graph, found), _unoptimised(suspect, locator, found, tolerance)]
            clauses += [_objection(opinion, trials.reference.name)] if opinion else []
            return _at(graph, found.nodes[-1], "; ".join(filter(None, clauses)))
        overruled.append(found)
        trials.forget_from(found.nodes[-1])
        trials.values |= opinion.outputs
        locator.error_of.cache_clear()
        nodes = [index for index in nodes if index > found.nodes[-1]]
    trials.forget_from(overruled[-1].nodes[-1] + 1)
    corrected, first = trials.real([n for n in graph.outputs if n in graph.makers]), overruled[0]
    wrong = f"{trials.reference.name} is wrong at {_place(graph, first.nodes)}"
    cause = f"{wrong}, where {Evaluator.name} agrees with {locator.runtime.name}"
    if trials.error(outputs, corrected) > tolerance or not suspect.verified.need("reference").ok:
        return _at(graph, first.nodes[-1], f"{cause}; but that does not explain all of the error")
    reference = suspect.verified.need("reference")
    save_arrays(
        corrected_file(folder, reference), load_arrays(reference.folder / EXPECTED) | corrected
    )
    return _at(graph, first.nodes[-1], cause).model_copy(update={"overrules": True})


def _at(graph: Outline, index: int, cause: str) -> Diagnosis:
    return Diagnosis(node=graph.name_of(index), operator=graph.nodes[index].op_type, cause=cause)


def _place(graph: Outline, nodes: list[int]) -> str:
    *before, last = nodes
    more = f" and {len(before) - SHOWN_NODES} more" if before[SHOWN_NODES:] else ""
    others = ", ".join(map(graph.label, before[-SHOWN_NODES:])) + more
    return graph.label(last) + (f", only together with {others}" if before else "")


def _fault(graph: Outline, found: Located) -> str:
    size = f", by {found.error:.2g}" if found.error < float("inf") else ""
    return f"the first wrong node is {_place(graph, found.nodes)}{size}"


def _build_up(graph: Outline, errors: dict[int, float]) -> str:
    most = sorted((index for index in errors if errors[index]), key=lambda i: -errors[i])
    listed = ", ".join(f"{graph.label(i)} {errors[i]:.2g}" for i in most[:SHOWN_NODES])
    ending = f"; these add most: {listed}" if most else ", in nodes that are fused"
    return f"no one node is wrong, but the error builds up{ending}"


def _unoptimised(suspect: Suspect, locator: Locator, found: Located, tolerance: float) -> str:
    device, trials = suspect.verified.spec.device, locator.trials
    options = suspect.verified.job.plugins.runtimes[device["runtime"]].unoptimised_options
    if not options or all(device["options"][key] == value for key, value in options.items()):
        return ""
    plain = suspect.runtime(**options)
    for nodes, limit, words in (
        (found.nodes, locator.limit, "it is wrong with optimisation off too"),
        (trials.graph.steps, tolerance, "that node is right with optimisation off, but others not"),
    ):
        try:
            trial = trials.prepare(trials.graph.piece(nodes))
            if trials.error(trials.run(trial, plain), trial.expected) > limit:
                return words
        except PacelineError:
            return "it does not run with optimisation off"
    return "it is right with optimisation off"


def _objection(opinion: Opinion, reference: str) -> str:
    if opinion.obstacle:
        return f"{Evaluator.name} cannot say who is right, as {opinion.obstacle}"
    if opinion.agrees_with_reference:
        return f"{Evaluator.name} agrees with {reference}"
    return f"the references disagree with each other: {Evaluator.name} agrees with neither side"


def _of_model(suspect: Suspect, tolerance: float, deadline: float) -> Diagnosis | None:
    if not (parted := parted_graphs(suspect, tolerance, deadline)):
        return None
    ours, theirs, parting = parted
    lost = "" if parting.theirs is None else theirs.graph.label(parting.theirs)
    if parting.ours is None:
        return Diagnosis(cause="the branch changed the model, whose outputs now have other names")
    label = ours.graph.label(parting.ours)
    cause = f"the branch changed the model, and the two graphs' values first part at {label}"
    where = (
        f"; the baseline's first values that it lacks are those of {lost}"
        if lost not in ("", label)
        else ""
    )
    return _at(ours.graph, parting.ours, cause + where)


def parted_graphs(
    suspect: Suspect, tolerance: float, deadline: float
) -> tuple[Trials, Trials, Parting] | None:
    """Run the branch's graph and the baseline's on one reference, and find where they part."""
    verified, obstacle = suspect.verified, PacelineError("the baseline has no graph to compare")
    if BASELINE_EXPORT not in verified.job.needs or not verified.need(BASELINE_EXPORT).ok:
        raise obstacle
    other = outline_of(verified.need(BASELINE_EXPORT, Export))
    fed = load_arrays(verified.need("baseline").folder / INPUTS)
    for reference in suspect.references():
        try:
            ours = suspect.trials(reference, deadline)
            values = fed | ours.values if scenario_of(verified).decodes else fed
            theirs = dataclasses.replace(ours, graph=other, values=dict(values))
            outputs, expected = whole_outputs(ours), whole_outputs(theirs)
            wrong = [name for name, e in ours.errors(outputs, expected).items() if e > tolerance]
            if not wrong:
                is_renamed = expected.keys() - outputs.keys()
                return (ours, theirs, Parting(None, None)) if is_renamed else None
            limit = ROUNDING * tolerance / TOLERANCES["fp32"]
            return ours, theirs, find_parting(ours, theirs, wrong, limit)
        except PacelineError as error:
            obstacle = error
    raise obstacle
