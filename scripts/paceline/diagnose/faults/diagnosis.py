"""Say why a cell is inaccurate.

For a runtime's fault, the graph is cut in halves. Each piece is fed the real tensors at its
cut, and is run by both the cell's runtime and a reference. So an error that a node only inherits
does not count. Nothing inside a piece is exposed, and it keeps its constants, so its fusions stay.
If neither half shows the fault, the cut has undone it, and pieces across the cut are tried. At a
precision below fp32, each node is first run by itself, and is the culprit only if its error stands
out from the others'.

The reference is ONNX Runtime with optimisation off, from the baseline if that has it, and
otherwise from the cell's own branch. Failing both, it is ONNX's reference evaluator. For a PyTorch
model, a reference counts only if it agrees with PyTorch.

For a changed model, both graphs run on the reference, a few nodes at a time, and each tensor
is reduced to 64 numbers. Tensors are matched by those values, and not by name. A rewrite that
comes back to the same values is passed over.

PyTorch decides who is right, because ONNX's reference evaluator can share an error with ONNX
Runtime, as it does with 1.28.0 for an AveragePool with `ceil_mode`. One call is searched. Of two
faults, the later may be named if the earlier is a fusion of nodes that lie far apart.
"""

import contextlib
import dataclasses
import time
import traceback
from pathlib import Path

from paceline.diagnose.faults.locating import ROUNDING, Located, Locator
from paceline.diagnose.faults.parting import Parting, find_parting
from paceline.diagnose.faults.suspects import Suspect, suspect_on
from paceline.diagnose.faults.trials import OutOfTime, Trials
from paceline.diagnose.faults.witnesses import Opinions, Side, ask_witnesses
from paceline.diagnose.pieces import Outline
from paceline.measure.input_sets import InputSet
from paceline.measure.stack import compiled_file, scenario_of
from paceline.plugins.precisions import TOLERANCES
from paceline.plugins.scenario import Arrays
from paceline.prepare.models.calling import kind_of
from paceline.store.records import THEY_DISAGREE, Diagnosis, ExportFacts
from paceline.support.arrays import load_arrays, save_arrays
from paceline.support.errors import PacelineError

LONGEST_S = 300
SHOWN_NODES = 5
RIGHT_UNOPTIMISED = "it is right with optimisation off"
NODE_RIGHT_UNOPTIMISED = "that node is right with optimisation off, but others not"


def diagnose(sets: list[InputSet], folder: Path, tolerance: float, is_own: bool) -> Diagnosis:
    """Search the sets that failed, worst first, until one shows a fault of the cell's own.

    `is_own` says that the cell is wrong against its own source, not only the baseline's.
    """
    deadline, overruled = time.monotonic() + LONGEST_S, list[Diagnosis]()
    try:
        for input_set in sets:
            with suspect_on(input_set, folder, deadline) as suspect:
                if is_own:
                    here = _of_runtime(suspect, folder, tolerance)
                else:
                    here = _of_model(suspect, tolerance)
            if here and not here.overrules:
                return here
            overruled += [here] if here else []
    except OutOfTime:
        return Diagnosis(cause=f"no node was found in {LONGEST_S} s; `paceline reduce` goes on")
    # The cell's verdict stands without its cause, so nothing here may fail the job.
    except Exception as error:
        if not isinstance(error, PacelineError):
            print(traceback.format_exc())
        return Diagnosis(cause=f"no node was found: {' '.join(str(error).split())[:300]}")
    if overruled and len(overruled) == len(sets):
        return overruled[0]
    return Diagnosis(
        cause="no node was found: a single call is right, so the fault needs the scenario's "
        "other calls, or does not always show"
    )


def _of_runtime(suspect: Suspect, folder: Path, tolerance: float) -> Diagnosis | None:
    verified, graph = suspect.verified, suspect.graph
    obstacle, shared = None, ""
    for reference in suspect.references():
        try:
            trials = suspect.trials(reference)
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
            built_in = suspect.export.facts(ExportFacts).precision
            precision = max(verified.spec.device["precision"], built_in, key=list(TOLERANCES).index)
            locator = Locator(trials, suspect.runtime(), precision, error_of_whole)
            return _judged(suspect, locator, outputs, folder, tolerance)
        else:
            return None
    if shared:
        source = kind_of(suspect.export.spec.kind).answered_by
        cause = f"the exported graph differs from {source} on {shared} too, so suspect the export"
        return Diagnosis(cause=cause)
    raise obstacle or PacelineError("no reference can run the graph")


def whole_outputs(trials: Trials) -> Arrays:
    return trials.prepare(trials.graph.piece(trials.graph.steps)).expected


def sources_outputs(suspect: Suspect) -> Arrays:
    """Give PyTorch's outputs of the call that is searched. A ready graph has no such source."""
    if suspect.is_ready_graph or not suspect.input_set.expected:
        return {}
    scenario = scenario_of(suspect.verified)
    wanted = scenario.expected(load_arrays(suspect.input_set.expected))
    return {"logits": next(iter(wanted.values()))} if scenario.decodes else wanted


def _judged(
    suspect: Suspect, locator: Locator, outputs: Arrays, folder: Path, tolerance: float
) -> Diagnosis:
    """Go from fault to fault for as long as it is the reference that is wrong."""
    trials, graph = locator.trials, suspect.graph
    nodes, overruled = graph.steps, list[tuple[list[int], Opinions]]()
    while nodes and (not overruled or locator.shows(nodes)):
        if not (found := locator.locate(nodes)).nodes:
            return Diagnosis(cause=_build_up(graph, found.shares))
        # An exported model's reference has already agreed with PyTorch.
        opinions = None
        if suspect.is_ready_graph:
            opinions = ask_witnesses(trials, locator.runtime, found.nodes, locator.limit)
        if not (opinions and opinions.right_side() is Side.RUNTIME):
            return _at(graph, found.nodes[-1], _cause(suspect, locator, found, opinions, tolerance))
        overruled.append((found.nodes, opinions))
        trials.forget_from(found.nodes[-1])
        trials.values |= opinions.pytorch.outputs
        locator.error_of.cache_clear()
        nodes = [index for index in nodes if index > found.nodes[-1]]
    trials.forget_from(overruled[-1][0][-1] + 1)
    corrected = trials.real([name for name in graph.outputs if name in graph.makers])
    (first, opinions), expected = overruled[0], suspect.input_set.expected
    cause = f"{trials.reference.name} is wrong at {_place(graph, first)}, where {opinions.words}"
    if trials.error(outputs, corrected) > tolerance or not expected:
        return _at(graph, first[-1], f"{cause}; but that does not explain all of the error")
    save_arrays(suspect.input_set.corrected_file(folder), load_arrays(expected) | corrected)
    return _at(graph, first[-1], cause).model_copy(update={"overrules": True})


def _cause(
    suspect: Suspect, locator: Locator, found: Located, opinions: Opinions | None, tolerance: float
) -> str:
    """Call the cell's node wrong only if that is settled."""
    place, reference = _place(suspect.graph, found.nodes), locator.trials.reference.name
    place += f", by {found.error:.2g}" if found.error < float("inf") else ""
    plain = _unoptimised(suspect, locator, found, tolerance)
    if opinions and not opinions.right_side(plain in (RIGHT_UNOPTIMISED, NODE_RIGHT_UNOPTIMISED)):
        sides = f"{locator.runtime.name} or {reference}"
        doubt = f"nothing settles whether {sides} is right"
        return f"{THEY_DISAGREE} at {place}, and {doubt}: {opinions.words}"
    clauses = [f"the first wrong node is {place}", plain, opinions.words if opinions else ""]
    return "; ".join(filter(None, clauses))


def _at(graph: Outline, index: int, cause: str) -> Diagnosis:
    return Diagnosis(node=graph.name_of(index), operator=graph.nodes[index].op_type, cause=cause)


def _place(graph: Outline, nodes: list[int]) -> str:
    *before, last = nodes
    more = f" and {len(before) - SHOWN_NODES} more" if before[SHOWN_NODES:] else ""
    others = ", ".join(map(graph.label, before[-SHOWN_NODES:])) + more
    return graph.label(last) + (f", only together with {others}" if before else "")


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
        (trials.graph.steps, tolerance, NODE_RIGHT_UNOPTIMISED),
    ):
        try:
            trial = trials.prepare(trials.graph.piece(nodes))
            if trials.error(trials.run(trial, plain), trial.expected) > limit:
                return words
        except PacelineError:
            return "it does not run with optimisation off"
    return RIGHT_UNOPTIMISED


def _of_model(suspect: Suspect, tolerance: float) -> Diagnosis | None:
    if not (parted := parted_graphs(suspect, tolerance)):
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


def parted_graphs(suspect: Suspect, tolerance: float) -> tuple[Trials, Trials, Parting] | None:
    """Run the branch's graph and the baseline's on one reference, and find where they part."""
    obstacle = PacelineError("no reference can run the graphs")
    for reference in suspect.references():
        try:
            theirs, ours = suspect.baselines_trials(reference), suspect.trials(reference)
            if scenario_of(suspect.verified).decodes:
                theirs.values |= ours.values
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
