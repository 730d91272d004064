"""Where the values of two graphs part, however their nodes are named."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from paceline.analysis.accuracy import tensors_in
from paceline.diagnose.faults.trials import Trials
from paceline.diagnose.pieces import Outline

SKETCH_SIZE = 64
# A sketch stands for a tensor: the distance between two sketches estimates that of their tensors.
Sketch = tuple[tuple[Any, ...], np.ndarray]


@dataclass(frozen=True)
class Parting:
    """Each graph's first node with values that the other lacks, if it has such a node."""

    ours: int | None
    theirs: int | None


def find_parting(ours: Trials, theirs: Trials, outputs: list[str], limit: float) -> Parting:
    """`outputs` are the ones that disagree. Tensors within `limit` of each other count as equal."""
    sides = ours, theirs
    sketches = [_sketches(side) for side in sides]
    lone = [_unmatched(one, other, limit) for one, other in (sketches, sketches[::-1])]
    own, other = (
        _first(side.graph, unmatched | set(outputs), outputs)
        for side, unmatched in zip(sides, lone, strict=True)
    )
    if own is not None and other is not None:
        # A node that now passes its input on gives values that the baseline has too, earlier.
        lost = theirs.graph.made_by(other)
        same_name = (ours.graph.makers.get(name) for name in lost if name in ours.graph.reads[own])
        own = next((index for index in same_name if index is not None), own)
    return Parting(own, other)


def _sketches(trials: Trials) -> dict[str, Sketch]:
    graph = trials.graph
    found = {name: _sketch(value) for name, value in trials.real(graph.inputs).items()}
    for swept, run in trials.sweep():
        made = (name for index in run for name in graph.made_by(index) if graph.is_read(name))
        found |= {name: _sketch(swept.values[name]) for name in made}
    return found


def _sketch(value: Any) -> Sketch:
    tensors = list(tensors_in(value))
    flat = np.concatenate([tensor.ravel() for tensor in tensors] or [np.empty(0)])
    if flat.dtype.kind == "U":
        flat = np.frombuffer("\0".join(flat).encode(), np.uint8)
    # The values are compressed, or a masked position's -1e38 would hide all the others.
    values = np.arcsinh(np.nan_to_num(flat.real.astype("f4"), nan=-1e30, posinf=1e30, neginf=-1e30))
    values = np.pad(values, (0, -len(values) % SKETCH_SIZE))
    values *= np.random.default_rng(0).integers(2, size=len(values), dtype=np.int8) * 2 - 1
    shapes = tuple(tensor.shape for tensor in tensors)
    return shapes, values.reshape(-1, SKETCH_SIZE).sum(axis=0, dtype=np.float64)


def _unmatched(ours: dict[str, Sketch], theirs: dict[str, Sketch], limit: float) -> set[str]:
    alike = defaultdict(list)
    for shapes, sketch in theirs.values():
        alike[shapes].append(sketch)
    stacked = {shapes: np.array(sketches) for shapes, sketches in alike.items()}
    return {
        name
        for name, (shapes, sketch) in ours.items()
        if shapes not in stacked
        or np.linalg.norm(stacked[shapes] - sketch, axis=1).min() > limit * np.linalg.norm(sketch)
    }


def _first(graph: Outline, unmatched: set[str], outputs: list[str]) -> int | None:
    """Walk back from the wrong outputs, for as long as the other graph lacks the values."""
    data = set(graph.steps) - graph.static - graph.of_shapes

    def is_lone(name: str) -> bool:
        return name in unmatched and graph.makers[name] in data

    suspects = graph.upstream(outputs, is_lone)
    # What leads to values that both graphs have is only another way to get there.
    agreeing = (i for i in data if unmatched.isdisjoint(graph.made_by(i)))
    detours = set(graph.upstream((name for i in agreeing for name in graph.reads[i]), is_lone))
    return min(suspects, key=lambda index: (index in detours, index), default=None)
