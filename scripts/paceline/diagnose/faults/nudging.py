"""Run the end of a graph again, with the scores of its deciding nodes moved a little."""

from collections.abc import Mapping

import ml_dtypes
import numpy as np
import onnx
from onnx import helper

from paceline.analysis.accuracy import largest_ordinary
from paceline.diagnose.faults.deciders import COMPARISONS, WITH_VALUES, Score
from paceline.diagnose.faults.trials import Trials
from paceline.plugins.scenario import Arrays

# A runtime at one of these precisions rounds even the values that it only passes on.
STORED_AS = {"fp16": np.float16, "bf16": ml_dtypes.bfloat16}
# For each score, this has the values to move it towards, and how far each may move.
Nudges = dict[Score, tuple[np.ndarray, np.ndarray]]


class NudgedGraph:
    """Only the deciding node reads a moved score, so outputs change only where a choice does."""

    def __init__(
        self,
        trials: Trials,
        scores: list[Score],
        outputs: list[str],
        tolerance: float,
        precision: str,
    ) -> None:
        self.trials, graph = trials, trials.graph
        piece = graph.piece(graph.downstream(score.node for score in scores), outputs)
        scores = [score for score in scores if score.node in piece.nodes]
        real = trials.real([score.name for score in scores])
        self.values = {s: real[s.name] for s in scores if real[s.name].dtype.kind == "f"}
        self.reach = {score: reach_of(value, tolerance) for score, value in self.values.items()}
        self.stored_as = STORED_AS.get(precision)
        self.file = trials.write(piece)
        nodes: list[onnx.NodeProto] = []
        for index, node in zip(piece.nodes, self.file.model.graph.node, strict=True):
            own = [score for score in self.values if score.node == index]
            nodes += _reading_nudged(node, own) if own else [node]
        own_graph = self.file.model.graph
        del own_graph.node[:]
        own_graph.node.extend(nodes)
        for score, value in self.values.items():
            kind = helper.np_dtype_to_tensor_dtype(value.dtype)
            names = (_name(score, part) for part in ("target", "reach"))
            own_graph.input.extend(helper.make_tensor_value_info(n, kind, None) for n in names)
        self.file.declare({})

    def run(self, nudges: Nudges) -> Arrays:
        self.trials.check_time()
        feeds = dict(self.file.feeds)
        for score, value in self.values.items():
            target, reach = nudges.get(score, (np.zeros(()), np.zeros(())))
            feeds[_name(score, "target")] = np.asarray(target, value.dtype)
            feeds[_name(score, "reach")] = np.asarray(reach, value.dtype)
        return self.trials.reference.run(self.file.path, feeds, self.trials.scratch)

    def towards(self, seen: Mapping[Score, np.ndarray]) -> Nudges:
        """Move the computed scores as near to these as their reach allows."""
        return self._as_stored() | {
            score: (np.nan_to_num(seen[score]), self.reach[score])
            for score, value in self.values.items()
            if score.is_computed and score in seen and seen[score].shape == value.shape
        }

    def at_random(self, seed: int, sign: int) -> Nudges:
        """The two signs of a seed move each score in opposite directions."""
        random, nudges = np.random.default_rng(seed), self._as_stored()
        for score, value in self.values.items():
            if score.is_computed:
                share = sign * random.uniform(-1, 1, value.shape) * ~self._is_exact(score)
                nudges[score] = np.copysign(np.inf, share), np.abs(share) * self.reach[score]
        return nudges

    def _as_stored(self) -> Nudges:
        """Rounding keeps equal values equal, so the rule for exact ties is still checked."""
        if not self.stored_as:
            return {}
        with np.errstate(over="ignore"):
            return {
                score: (value.astype(self.stored_as), self.reach[score])
                for score, value in self.values.items()
                if not score.is_computed
            }

    def _is_exact(self, score: Score) -> np.ndarray:
        """A zero is no accident of rounding, nor is a maximum that is compared with its source."""
        value = self.values[score]
        is_exact = np.asarray(value == 0)
        if self.trials.graph.nodes[score.node].op_type in COMPARISONS:
            for other in self.values:
                if other.node == score.node and other != score and other.is_computed:
                    is_exact = is_exact | np.isin(value, self.values[other])
        return is_exact


def reach_of(values: np.ndarray, tolerance: float) -> np.ndarray:
    """Give the error that each value may have. Masked values add nothing to the others'."""
    sizes = np.where(np.isfinite(values), np.abs(values), 0).astype("f8")
    finite = sizes[np.isfinite(values)]
    ordinary = finite[finite <= largest_ordinary(finite)] if finite.size else finite
    usual = np.sqrt(np.mean(ordinary**2)) if ordinary.size else 0.0
    return tolerance * np.maximum(sizes, usual)


def in_chosen_order(node: onnx.NodeProto, scores: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Part equal scores by the least steps, so that a ranking node must choose these places."""
    how = {attribute.name: attribute.i for attribute in node.attribute}
    axis = how.get("axis", -1 if node.op_type == "TopK" else 0)
    sign = -1 if node.op_type == "ArgMin" or not how.get("largest", 1) else 1
    places = chosen if chosen.ndim == scores.ndim else np.expand_dims(chosen, axis)
    parted, places = np.moveaxis(sign * scores, axis, 0), np.moveaxis(places, axis, 0)
    best, below = np.take_along_axis(parted, places, 0), None
    for rank in reversed(range(len(best))):
        least = np.nextafter(best[rank] if below is None else below, np.inf)
        best[rank] = below = np.maximum(best[rank], least)
    np.put_along_axis(parted, places, best, 0)
    return np.where(scores == 0, scores, sign * np.moveaxis(parted, 0, axis))


def _name(score: Score, part: str) -> str:
    return f"#{part}-{score.node}-{score.slot}"


def _reading_nudged(node: onnx.NodeProto, scores: list[Score]) -> list[onnx.NodeProto]:
    """A score is moved inside the graph, since it may depend on an earlier choice."""
    nodes, decider = [], onnx.NodeProto()
    decider.CopyFrom(node)
    for score in scores:
        target, reach, low, high, raised, moved = (
            _name(score, part) for part in ("target", "reach", "low", "high", "raised", "moved")
        )
        nodes += [
            helper.make_node("Sub", [score.name, reach], [low]),
            helper.make_node("Add", [score.name, reach], [high]),
            helper.make_node("Max", [target, low], [raised]),
            helper.make_node("Min", [raised, high], [moved]),
        ]
        decider.input[score.slot] = moved
    if node.op_type in WITH_VALUES:
        # The values come from the scores as they were, or the noise would excuse errors in them.
        decider.name, decider.output[0] = "", _name(scores[0], "values")
        node.output[1] = _name(scores[0], "indices")
        nodes.append(node)
    return [*nodes, decider]
