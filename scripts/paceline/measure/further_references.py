"""A ready graph's further sets of inputs, and its unoptimised answers to them."""

import contextlib
import shutil
import tempfile
from pathlib import Path
from typing import Any

from paceline.analysis.accuracy import tensors_in
from paceline.measure.process import Worker, WorkerError
from paceline.measure.stack import stack_of
from paceline.plan.builder import REFERENCE_DEVICE
from paceline.plan.jobs import Run
from paceline.plugins.interference import distance, shifted
from paceline.plugins.records import EXPECTED, INPUTS, MODEL
from paceline.prepare.models import further_inputs as further
from paceline.prepare.models.further_inputs import Arrays
from paceline.prepare.models.made_up import Style, made_up
from paceline.store.artifacts import Artifact
from paceline.store.records import RANDOM_OPERATORS, ExportFacts, InputFacts
from paceline.support.arrays import load_arrays, save_arrays

# Dropout draws numbers only in training mode.
MAY_BE_RANDOM = (*RANDOM_OPERATORS, "Dropout")
# This few values prove little: a saturated score, such as a reranker's, hardly moves with a fault.
# So such a graph gets more sets.
FEW_VALUES, MORE_SEEDS = 3, 16


def write_further_sets(
    inputs: Artifact[Any], stack: Artifact[Run], style: Style, folder: Path, timeout_s: float
) -> bool:
    """Return True, and leave no set, if the graph draws random numbers."""
    first, expected = load_arrays(folder / INPUTS), load_arrays(folder / EXPECTED)
    sets, operators = (
        _sets(inputs, first, expected, style),
        stack.need("export").facts(ExportFacts).operators,
    )
    with (
        tempfile.TemporaryDirectory(dir=folder) as scratch,
        contextlib.closing(_Unoptimised(stack, Path(scratch), timeout_s)) as graph,
    ):
        further.write_sets(folder, sets, graph.answer, expected)
        if graph.still_gives(first, expected) and graph.still_gives(first, expected):
            return False
        shutil.rmtree(folder / further.SETS, ignore_errors=True)
        if any(name.startswith(MAY_BE_RANDOM) for name in operators):
            return True
        # This runtime goes wrong as it is used, so only a process's first answer is the truth.
        graph.is_fresh_each_time = True
        further.write_sets(folder, sets, graph.answer, expected)
    return False


def _sets(
    inputs: Artifact[Any], first: Arrays, expected: Arrays, style: Style
) -> dict[str, Arrays]:
    if inputs.spec.file:
        # The user's values may have to stay in their range.
        return {further.SHIFTED: shifted(first)}
    free = inputs.facts(InputFacts).made_up
    values = {name: first[name] for name, spec in free.items() if spec.values is None}
    own = {further.RESEEDED: made_up(free, style, seed=1), **further.scaled(values)}
    if 0 < sum(t.size for value in expected.values() for t in tensors_in(value)) <= FEW_VALUES:
        own |= {f"seed-{seed}": made_up(free, style, seed) for seed in range(2, 2 + MORE_SEEDS)}
    # A branch with a graph of its own gets the baseline's sets.
    folders = further.folders_of_sets(inputs.folder)
    taken = {name: load_arrays(path / INPUTS) for name, path in folders.items()}
    names = taken or (own if values else {})
    return {name: first | own.get(name, {}) | taken.get(name, {}) for name in names}


class _Unoptimised:
    def __init__(self, stack: Artifact[Run], scratch: Path, timeout_s: float) -> None:
        self._stack, self._scratch, self._timeout_s = stack, scratch, timeout_s
        self._worker: Worker | None = None
        self.is_fresh_each_time = False

    def answer(self, _: str, inputs: Arrays) -> tuple[Arrays, Arrays]:
        save_arrays(fed := self._scratch / INPUTS, inputs)
        if self.is_fresh_each_time:
            self.close()
        try:
            if self._worker:
                self._worker.feed([str(fed)])
            else:
                self._worker = stack_of(self._stack).start(self._timeout_s)
                graph = self._stack.need("export").folder / MODEL
                self._worker.seed(REFERENCE_DEVICE.settings())
                self._worker.load(REFERENCE_DEVICE.settings(), str(graph), str(fed), None)
            self._worker.save_outputs(str(self._scratch / EXPECTED))
        except WorkerError:
            self.close()
            raise
        return inputs, load_arrays(self._scratch / EXPECTED)

    def still_gives(self, inputs: Arrays, expected: Arrays) -> bool:
        try:
            return not distance(self.answer("", inputs)[1], expected)
        except WorkerError:
            return False

    def close(self) -> None:
        if worker := self._worker:
            self._worker = None
            worker.__exit__()
