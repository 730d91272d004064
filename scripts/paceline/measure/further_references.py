"""A ready graph's further sets of inputs, and its unoptimised answers to them."""

import shutil
import tempfile
from dataclasses import dataclass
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


@dataclass
class Unoptimised:
    """A ready graph in a worker. `stack` gives the environment and export."""

    stack: Artifact[Run]
    folder: Path
    timeout_s: float
    is_fresh_each_time: bool = False
    _worker: Worker | None = None

    def load(self, inputs: Path) -> Worker:
        """Start a fresh process, in place of any earlier one."""
        self.close()
        worker = self._worker = stack_of(self.stack).start(self.timeout_s)
        worker.seed(device := REFERENCE_DEVICE.settings())
        worker.load(device, str(self.stack.need("export").folder / MODEL), str(inputs), None)
        return worker

    def answer(self, _: str, inputs: Arrays) -> tuple[Arrays, Arrays]:
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            save_arrays(fed := Path(scratch, INPUTS), inputs)
            try:
                if (worker := self._worker) and not self.is_fresh_each_time:
                    worker.feed([str(fed)])
                else:
                    worker = self.load(fed)
                worker.save_outputs(outputs := str(Path(scratch, EXPECTED)))
            except WorkerError:
                self.close()
                raise
            return inputs, load_arrays(outputs)

    def still_gives(self, inputs: Arrays, expected: Arrays) -> bool:
        try:
            return not distance(self.answer("", inputs)[1], expected)
        except WorkerError:
            return False

    def close(self) -> None:
        if worker := self._worker:
            self._worker = None
            worker.__exit__()


def write_further_sets(graph: Unoptimised, inputs: Artifact[Any], style: Style) -> bool:
    """Return True, and leave no set, if the graph draws random numbers."""
    folder, operators = graph.folder, graph.stack.need("export").facts(ExportFacts).operators
    first, expected = load_arrays(folder / INPUTS), load_arrays(folder / EXPECTED)
    sets = _sets(inputs, first, expected, style)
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


def has_few_values(outputs: Arrays) -> bool:
    return 0 < sum(t.size for value in outputs.values() for t in tensors_in(value)) <= FEW_VALUES


def _sets(
    inputs: Artifact[Any], first: Arrays, expected: Arrays, style: Style
) -> dict[str, Arrays]:
    if inputs.spec.file:
        # The user's values may have to stay in their range.
        return {further.SHIFTED: shifted(first)}
    free = inputs.facts(InputFacts).made_up
    values = {name: first[name] for name, spec in free.items() if spec.values is None}
    own = {further.RESEEDED: made_up(free, style, seed=1), **further.scaled(values)}
    if has_few_values(expected):
        own |= {f"seed-{seed}": made_up(free, style, seed) for seed in range(2, 2 + MORE_SEEDS)}
    # A branch with a graph of its own gets the baseline's sets.
    folders = further.folders_of_sets(inputs.folder)
    taken = {name: load_arrays(path / INPUTS) for name, path in folders.items()}
    names = taken or (own if values else {})
    return {name: first | own.get(name, {}) | taken.get(name, {}) for name in names}
