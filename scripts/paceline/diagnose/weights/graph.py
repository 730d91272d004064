"""The weights of a ready graph, and which of their rows its inputs reach."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from paceline.analysis.weights import Weight, as_rows
from paceline.diagnose.faults.runners import Runner
from paceline.diagnose.faults.trials import Trials
from paceline.diagnose.pieces import MOST_SIZES, SIZE_OPERATORS, Outline, as_native, subgraphs
from paceline.diagnose.weights.flattening import take_branches, with_weights_on_top
from paceline.diagnose.weights.lookups import BLOCK_QUANTISED, Lookup, lookups_of
from paceline.plugins.scenario import Arrays
from paceline.prepare.models.graphs import messages_in, read_graph
from paceline.support.arrays import load_arrays

# These choose tokens by their values, so an expert that follows them may be given none.
ROUTERS = {"NonZero", "Compress"}


def weights_of(path: Path, inputs: list[Path], runner: Runner, scratch: Path) -> list[Weight]:
    probe, whole = _Probe(runner, scratch), Outline(path, with_weights_on_top(read_graph(path)))
    # No input can take the other branch of a constant condition.
    whole = probe.without_branches(whole, load_arrays(inputs[0]), _is_static)
    reach = _Reach(probe, {name: whole.weight(name) for name in whole.dense if whole.is_read(name)})
    for feeds in map(load_arrays, inputs):
        reach.add(probe.without_branches(whole, feeds, lambda *_: True), feeds)
    return reach.weights()


@dataclass
class _Probe:
    """It runs only as much of a graph as the tensors that are asked for need."""

    runner: Runner
    scratch: Path

    def values(self, graph: Outline, names: Iterable[str], feeds: Arrays) -> Arrays:
        trials = Trials(graph, self.runner, dict.fromkeys(graph.inputs) | feeds, self.scratch)
        return {name: as_native(value) for name, value in trials.real(list(names)).items()}

    def without_branches(
        self, graph: Outline, feeds: Arrays, is_chosen: Callable[[Outline, str], bool]
    ) -> Outline:
        ifs = (graph.nodes[i] for i in graph.steps if graph.nodes[i].op_type == "If")
        if not (names := [node.input[0] for node in ifs if is_chosen(graph, node.input[0])]):
            return graph
        model, found = copy.deepcopy(graph.model), self.values(graph, names, feeds)
        take_branches(model, {name: bool(value.item()) for name, value in found.items()})
        return self.without_branches(Outline(graph.path, model), feeds, is_chosen)


@dataclass
class _Reach:
    probe: _Probe
    # These are the stored weights, and the tables that the graph makes of them.
    tensors: Arrays
    read_whole: set[str] = field(default_factory=set)
    # For each table, this has the rows that were looked up along each axis.
    rows: dict[str, dict[int, np.ndarray]] = field(default_factory=lambda: defaultdict(dict))
    # An optimiser may fold a table away, unless the values of an input choose its rows.
    by_value: set[str] = field(default_factory=set)

    def add(self, graph: Outline, feeds: Arrays) -> None:
        """Note what one set of inputs reaches, in a graph that has no If left."""
        live = graph.upstream(graph.outputs, lambda _: True)
        lookups: list[Lookup] = []
        read = set(graph.outputs)
        for index in self._given_tokens(graph, live, feeds):
            node = graph.nodes[index]
            own = [] if index in graph.static else self._lookups(graph, node)
            if node.op_type not in SIZE_OPERATORS:
                tables = {lookup.table for lookup in own} | _looked_up_in_loop(node)
                read |= set(graph.reads[index]) - tables
            if own and not (index in graph.of_shapes or node.op_type == "Slice"):
                self.by_value |= {lookup.table for lookup in own}
            lookups += own
        self.read_whole |= read
        lookups = [lookup for lookup in lookups if lookup.table not in self.read_whole]
        made = (lookup.table for lookup in lookups if lookup.table not in self.tensors)
        self.tensors |= self.probe.values(graph, made, feeds)
        values = self.probe.values(graph, (key for each in lookups for key in each.keys), feeds)
        for lookup in lookups:
            shape = self.tensors[lookup.table].shape
            if not (chosen := lookup.rows(values, len(shape))):
                self.read_whole.add(lookup.table)
                continue
            axis, rows = chosen
            self.rows[lookup.table].setdefault(axis, np.zeros(shape[axis], bool))[rows] = True

    def weights(self) -> list[Weight]:
        found = []
        for name, values in self.tensors.items():
            axes = self.rows.get(name, {})
            if not values.size or values.dtype.kind in "OSUc":
                continue
            if len(axes) == 1 and name not in self.read_whole:
                [(axis, reached)] = axes.items()
                table = np.moveaxis(values, axis, 0).reshape(len(reached), -1)
                found.append(Weight(name, table, reached, name not in self.by_value))
            # A few integers are sizes or axes, which an optimiser is free to rewrite.
            elif values.dtype.kind not in "iub" or values.size > MOST_SIZES:
                matrix, is_read = as_rows(values), bool(axes) or name in self.read_whole
                found.append(Weight(name, matrix, np.full(len(matrix), is_read)))
        return found

    def _lookups(self, graph: Outline, node: onnx.NodeProto) -> list[Lookup]:
        found = [lookup for lookup in lookups_of(node) if _is_static(graph, lookup.table)]
        if found and node.op_type == BLOCK_QUANTISED and found[0].table not in self.rows:
            self._unpack(graph, node)
        return found

    def _unpack(self, graph: Outline, node: onnx.NodeProto) -> None:
        """Replace a packed table by its values, which the runtime gives if asked for every row."""
        table, every = node.input[0], copy.deepcopy(node)
        axis = next((each.i for each in node.attribute if each.name == "gather_axis"), 0)
        packed = self.probe.values(graph, [table], {})[table]
        rows = numpy_helper.from_array(np.arange(packed.shape[axis]))
        every.input[1], every.output[0] = f"{node.output[0]}#rows", f"{node.output[0]}#all"
        nodes = [helper.make_node("Constant", [], [every.input[1]], value=rows), every]
        found = self.probe.values(_with_nodes(graph, nodes), every.output, {})
        self.tensors[table] = found[every.output[0]]
        for name in node.input[2:]:
            self.tensors.pop(name, None)

    def _given_tokens(self, graph: Outline, live: list[int], feeds: Arrays) -> list[int]:
        """Leave out the nodes whose outputs are empty, and the constants that only they read."""
        routed: set[int] = set()
        for index in live:
            makers = (graph.makers.get(name) for name in graph.reads[index])
            if graph.nodes[index].op_type in ROUTERS or not routed.isdisjoint(makers):
                routed.add(index)
        weighted = [
            graph.made_by(index)[0]
            for index in routed
            if "Sequence" not in graph.nodes[index].op_type
            and any(_is_static(graph, name) for name in graph.reads[index])
        ]
        if not weighted:
            return live
        nodes = [helper.make_node("Size", [name], [f"{name}#size"]) for name in weighted]
        sizes = (node.output[0] for node in nodes)
        found = self.probe.values(_with_nodes(graph, nodes), sizes, feeds)
        idle = {graph.makers[name] for name in weighted if not found[f"{name}#size"]}
        busy = [index for index in live if index not in idle and index not in graph.static]
        needed = [*graph.outputs, *(name for index in busy for name in graph.reads[index])]
        return busy + graph.upstream(needed, lambda name: _is_static(graph, name))


def _with_nodes(graph: Outline, nodes: list[onnx.NodeProto]) -> Outline:
    model = copy.deepcopy(graph.model)
    model.graph.node.extend(nodes)
    return Outline(graph.path, model)


def _is_static(graph: Outline, name: str) -> bool:
    return name in graph.weights or graph.makers.get(name) in graph.static


def _looked_up_in_loop(node: onnx.NodeProto) -> set[str]:
    """The rows that a loop's body looks up cannot be watched, so none of them counts."""
    parts = (part for graph in subgraphs(node) for part in messages_in(graph))
    nodes = (p for p in parts if isinstance(p, onnx.NodeProto) and p.op_type.startswith("Gather"))
    return {inner.input[0] for inner in nodes}
