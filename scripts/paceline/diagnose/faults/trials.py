"""Run pieces of a graph, each fed the tensors that a reference gives at its cut."""

import dataclasses
import math
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from paceline.analysis.accuracy import accuracy
from paceline.diagnose.faults.runners import Runner
from paceline.diagnose.pieces import OWN, Outline, Piece, PieceFile
from paceline.plugins.records import MODEL
from paceline.plugins.scenario import Arrays
from paceline.support.errors import PacelineError

# A sweep shows every tensor, so it takes the nodes in runs whose tensors have about this size.
SWEPT_BYTES = 48 << 20
FIRST_SWEPT, MOST_SWEPT = 8, 128


class OutOfTime(Exception):
    """It is no PacelineError, since those only mean that one piece could not be run."""


@dataclass(frozen=True)
class Trial:
    """A piece on disk, with the reference's outputs of it. The next trial replaces its files."""

    file: PieceFile
    expected: Arrays


@dataclass
class Trials:
    graph: Outline
    reference: Runner
    # It starts with the graph's inputs, and gains the tensors at each cut.
    values: Arrays
    scratch: Path
    # As for the whole graph, the positions that this leaves out are not compared.
    mask: np.ndarray | None = None
    deadline: float = math.inf

    def real(self, names: list[str]) -> Arrays:
        stored = {name: self.graph.weight(name) for name in names if name in self.graph.dense}
        if missing := [n for n in dict.fromkeys(names) if n not in stored and n not in self.values]:
            self.prepare(self.graph.piece_for(missing, self.values))
        return {name: stored[name] if name in stored else self.values[name] for name in names}

    def prepare(self, piece: Piece) -> Trial:
        file = self.write(piece)
        expected = self.reference.run(file.path, file.feeds, self.scratch)
        if lacking := [name for name in piece.outputs if name not in expected]:
            raise PacelineError(f"the reference gave no `{lacking[0]}`")
        file.declare(expected)
        self.values = expected | self.values
        return Trial(file, expected)

    def check_time(self) -> None:
        if time.monotonic() > self.deadline:
            raise OutOfTime

    def write(self, piece: Piece) -> PieceFile:
        self.check_time()
        inputs, folder = self.real(piece.inputs), self.scratch / "piece"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        return PieceFile(self.graph, piece, inputs, folder / MODEL)

    def run(self, trial: Trial, runner: Runner) -> Arrays:
        return runner.run(trial.file.path, trial.file.feeds, self.scratch)

    def errors(self, outputs: Arrays, expected: Arrays) -> dict[str, float]:
        """Give each output's error. A NaN that only one side has counts as infinite."""
        found = {}
        for name in (name for name in expected if name in outputs):
            ours, theirs = ({name: self._comparable(name, v[name])} for v in (outputs, expected))
            result = accuracy(ours, theirs, self.mask)
            is_all_nan = result.mismatch.endswith("only NaN") and name not in self.graph.outputs
            error = math.inf if math.isnan(result.error) else result.error
            found[name] = 0.0 if is_all_nan else error
        return found

    def error(self, outputs: Arrays, expected: Arrays) -> float:
        return max(self.errors(outputs, expected).values(), default=0.0)

    def forget_from(self, index: int) -> None:
        """Drop the tensors of this node and all later ones, so that they are computed again."""
        makers = self.graph.makers
        self.values = {n: v for n, v in self.values.items() if makers.get(n, -1) < index}

    def sweep(self) -> Iterator[tuple["Trials", list[int]]]:
        """Go through the graph in runs of nodes. Each comes with all its tensors, for a while."""
        graph, count, start = self.graph, FIRST_SWEPT, 0
        own = dataclasses.replace(self, values={n: self.values[n] for n in graph.inputs})
        steps = [index for index in graph.steps if index not in graph.static]
        while run := steps[start : start + count]:
            made = [name for index in run for name in graph.made_by(index) if graph.is_read(name)]
            trial = own.prepare(graph.piece(run, made))
            yield own, run
            kept = (n for n in own.values if max(graph.readers[n], default=-1) > run[-1])
            own.values = {name: own.values[name] for name in kept}
            size = trial.file.weights_bytes + sum(
                getattr(value, "nbytes", 0) for value in trial.expected.values()
            )
            start += count
            count = max(1, min(2 * count, MOST_SWEPT, count * SWEPT_BYTES // max(size, 1)))

    def own_errors(self, runner: Runner) -> dict[int, float]:
        """Give the error that each node makes by itself, when its inputs are right."""
        graph, found = self.graph, dict[int, float]()
        for swept, run in self.sweep():
            if not (chosen := [index for index in run if index not in graph.of_shapes]):
                continue
            file = swept.write(piece := graph.detached(chosen))
            file.declare(expected := swept.real(piece.outputs))
            outputs = runner.run(file.path, file.feeds, self.scratch)
            named = {name.removesuffix(OWN): value for name, value in outputs.items()}
            for name, error in self.errors(named, expected).items():
                found[graph.makers[name]] = max(error, found.get(graph.makers[name], 0.0))
        return found

    def _comparable(self, name: str, value: Any) -> Any:
        """Quantised values inside a graph may round either way, so they need not match exactly."""
        is_quantised = isinstance(value, np.ndarray) and value.dtype in (np.int8, np.uint8)
        return value.astype("f4") if is_quantised and name not in self.graph.outputs else value
