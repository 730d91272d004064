"""Compare a branch's weights with the baseline's, given what the checked inputs reach."""

import contextlib
import itertools
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from paceline.analysis.weights import Weight, unchecked
from paceline.measure.faults.runners import OnWorker
from paceline.measure.stack import stack_of
from paceline.models.download import FILES
from paceline.models.export import run_own_code, venv_of
from paceline.models.further_inputs import IN_RANGE, SETS
from paceline.models.lent import import_timm, library_folder
from paceline.models.weights.handover import Request, load_weights
from paceline.plan.jobs import WEIGHED_SIDES, Environment, Export, Source, Weights
from paceline.store.artifacts import EXPECTED, INPUTS, MODEL, Artifact
from paceline.store.records import WeightFacts
from paceline.support.errors import PacelineError

MOST_KEPT = 50
LIST_WEIGHTS = "from paceline.models.weights.module import main"
# These are the jobs that hold one side's inputs, with the answers to them.
Truths = list[Artifact[Any]]


def compare_weights(artifact: Artifact[Weights], folder: Path) -> WeightFacts:
    sides = [_truths(artifact, side) for side in WEIGHED_SIDES]
    # It has to be there before either side imports transformers.
    for truths in sides:
        import_timm(library_folder(truths[0]))
    with tempfile.TemporaryDirectory(dir=folder.absolute()) as scratch:
        old, new = (_weights(truths, Path(tempfile.mkdtemp(dir=scratch))) for truths in sides)
        has_names = not any(truths[0].job.stage == "reference" for truths in sides)
        found = unchecked(old, new, has_names)
    return WeightFacts(unchecked=dict(itertools.islice(found.items(), MOST_KEPT)))


def _truths(artifact: Artifact[Weights], side: str) -> Truths:
    needs = (artifact.need(role) for role in artifact.job.needs if role.startswith(side))
    if not (truths := [need for need in needs if need.ok]):
        raise PacelineError(f"the {side}'s model cannot run")
    return truths


def _checked_inputs(truths: Truths) -> list[Path]:
    """Count only the sets that a cell is checked on at every precision."""
    further = (truth.folder / SETS / name for truth in truths for name in IN_RANGE)
    folders = [*(truth.folder for truth in truths), *further]
    return [folder.absolute() / INPUTS for folder in folders if (folder / EXPECTED).exists()]


def _weights(truths: Truths, scratch: Path) -> list[Weight]:
    if truths[0].job.stage == "reference":
        return _of_graph(truths, scratch)
    if "export" in truths[0].job.needs:
        return _of_factory(truths, scratch)
    return _of_checkpoint(truths)


def _of_graph(truths: Truths, scratch: Path) -> list[Weight]:
    from paceline.measure.weights.graph import weights_of

    first = truths[0]
    runner = OnWorker("the reference", stack_of(first), first.spec.device, first.spec.timeout_s)
    with contextlib.closing(runner):
        graph = first.need("export").folder / MODEL
        return weights_of(graph, _checked_inputs(truths), runner, scratch)


def _of_factory(truths: Truths, scratch: Path) -> list[Weight]:
    export = truths[0].need("export", Export)
    code, inputs = export.need("exporter", Environment), _checked_inputs(truths)
    request = Request(
        factory=export.spec.factory, venv=venv_of(code), inputs=inputs, folder=scratch
    )
    run_own_code(code, LIST_WEIGHTS, request)
    return load_weights(scratch)


def _of_checkpoint(truths: Truths) -> list[Weight]:
    from paceline.models.weights.checkpoint import weights_of

    inputs: dict[str, list[Path]] = defaultdict(list)
    for truth in truths:
        inputs[truth.spec.task] += _checked_inputs([truth])
    download = truths[0].need("download", Source)
    return weights_of(download.folder / FILES, download.spec, inputs)
