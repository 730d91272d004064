"""Compare a branch's weights with the baseline's, given what the checked inputs reach."""

import contextlib
import itertools
import math
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from paceline.analysis.weights import Weight, unchecked
from paceline.diagnose.faults.runners import OnWorker
from paceline.measure.stack import stack_of
from paceline.plan.jobs import WEIGHED_SIDES, Weights
from paceline.plugins.records import EXPECTED, INPUTS, MODEL, ONNX, SETS
from paceline.prepare.models.calling import call, kind_of
from paceline.prepare.models.further_inputs import IN_RANGE
from paceline.prepare.models.handover import load_weights
from paceline.store.artifacts import Artifact
from paceline.store.records import WeightFacts
from paceline.support.errors import PacelineError

MOST_KEPT = 50
# These are the jobs that hold one side's inputs, with the answers to them.
Truths = list[Artifact[Any]]


def compare_weights(artifact: Artifact[Weights], folder: Path) -> WeightFacts:
    sides = [_truths(artifact, side) for side in WEIGHED_SIDES]
    kinds = [kind_of(_maker(truths[0]).spec.kind) for truths in sides]
    if silent := next((kind for kind in kinds if not kind.lists_weights), None):
        what = f"its files, since the kind `{silent.name}` cannot list their weights"
        return WeightFacts(unchecked={what: math.inf})
    # A library has to be there before either side imports transformers.
    order = sorted((0, 1), key=lambda side: "library" not in sides[side][0].job.needs)
    with tempfile.TemporaryDirectory(dir=folder.absolute()) as scratch:
        listed = {
            side: _weights(sides[side], Path(tempfile.mkdtemp(dir=scratch))) for side in order
        }
        old, new, has_names = listed[0], listed[1], not any(kind.is_ready for kind in kinds)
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


def _maker(truth: Artifact[Any]) -> Artifact[Any]:
    """Give the job in whose environment a side's kind can open its model."""
    return truth.need("export") if "export" in truth.job.needs else truth


def _weights(truths: Truths, scratch: Path) -> list[Weight]:
    if truths[0].job.stage == "reference" and _maker(truths[0]).spec.format == ONNX:
        return _of_graph(truths, scratch)
    checked: dict[str, list[Path]] = defaultdict(list)
    for truth in truths:
        checked[getattr(truth.spec, "task", None) or ""] += _checked_inputs([truth])
    found = call(_maker(truths[0]), "weights", scratch, checked=dict(checked))
    # From another environment, they come as files.
    return load_weights(scratch) if found is None else found


def _of_graph(truths: Truths, scratch: Path) -> list[Weight]:
    from paceline.diagnose.weights.graph import weights_of

    first = truths[0]
    runner = OnWorker("the reference", stack_of(first), first.spec.device, first.spec.timeout_s)
    with contextlib.closing(runner):
        graph = first.need("export").folder / MODEL
        return weights_of(graph, _checked_inputs(truths), runner, scratch)
