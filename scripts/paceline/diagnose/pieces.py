"""Cut pieces out of an ONNX graph, without ever holding its weights in memory."""

import copy
import heapq
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.external_data_helper import ExternalDataInfo

from paceline.prepare.models.graphs import messages_in, read_graph
from paceline.store.records import RANDOM_OPERATORS
from paceline.support.arrays import foreign_type
from paceline.support.errors import PacelineError

COPIED_AT_ONCE = 8 << 20
PAGE = 4096
SIZE_OPERATORS = ("Shape", "Size")
# Arithmetic on shapes gives a few integers. Anything else that is made from shapes is data.
MOST_SIZES = 16
# In a piece whose nodes are detached from each other, each output's name ends with this.
OWN = "#own"


@dataclass(frozen=True)
class Piece:
    """Its nodes are given by their place in the graph's order."""

    nodes: list[int]
    inputs: list[str]
    outputs: list[str]
    # Each node reads the piece's inputs alone, so it inherits no error from another.
    is_detached: bool = False


class Outline:
    """A graph's nodes, in an order in which they can run."""

    def __init__(self, path: Path, edited: onnx.ModelProto | None = None) -> None:
        """An edited model stands for the file's, and shares its external weights."""
        self.path, self.model = path, edited or read_graph(path)
        graph = self.model.graph
        self.dense = {tensor.name: tensor for tensor in graph.initializer}
        self.weights = {*self.dense, *(sparse.values.name for sparse in graph.sparse_initializer)}
        self.inputs = [value.name for value in graph.input if value.name not in self.weights]
        self.outputs = [value.name for value in graph.output]
        known = {*self.weights, *self.inputs, *(n for node in graph.node for n in node.output)}
        reads = [[name for name in _names_read(node) if name in known] for node in graph.node]
        order = _in_running_order(list(graph.node), reads)
        self.nodes, self.reads = [graph.node[i] for i in order], [reads[i] for i in order]
        self.makers = {name: i for i in range(len(order)) for name in self.made_by(i)}
        # These nodes depend on weights alone, and those on weights and shapes alone.
        self.static, self.of_shapes = set[int](), set[int]()
        live = self.upstream(self.outputs, lambda _: True)
        self.readers: dict[str, set[int]] = defaultdict(set)
        for index in live:
            self._classify(index)
        # A fault is searched for among these. The others only name a weight.
        self.steps = [
            index
            for index in live
            if not (index in self.static and self.nodes[index].op_type in ("Constant", "Identity"))
        ]

    def made_by(self, index: int) -> list[str]:
        return list(filter(None, self.nodes[index].output))

    def name_of(self, index: int) -> str:
        """A node with no name goes by that of its first output."""
        return self.nodes[index].name or self.made_by(index)[0]

    def label(self, index: int) -> str:
        return f"`{self.name_of(index)}` ({self.nodes[index].op_type})"

    def upstream(self, names: Iterable[str], goes_through: Callable[[str], bool]) -> list[int]:
        """List the nodes that make these tensors, and whatever those read in turn."""
        found, waiting = set[int](), list(names)
        while waiting:
            index = self.makers.get(name := waiting.pop())
            if index is not None and index not in found and goes_through(name):
                found.add(index)
                waiting += self.reads[index]
        return sorted(found)

    def downstream(self, nodes: Iterable[int]) -> list[int]:
        """List these nodes, and all that depend on them."""
        found = set(nodes)
        for index in self.steps:
            if any(self.makers.get(name) in found for name in self.reads[index]):
                found.add(index)
        return sorted(found)

    def weight(self, name: str) -> np.ndarray:
        tensor, folder = self.dense[name], self.path.parent
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        if not (tensor.external_data and dtype.kind in "fiu" and all(tensor.dims)):
            # Reading fills the tensor in, so it is copied first.
            return numpy_helper.to_array(copy.deepcopy(tensor), str(folder))
        where = ExternalDataInfo(tensor)
        return np.memmap(folder / where.location, dtype, "r", where.offset or 0, tuple(tensor.dims))

    def piece(self, chosen: Iterable[int], outputs: list[str] | None = None) -> Piece:
        """Cut these nodes out, with the constants that they need, since fusions look for those."""
        inside = set(chosen)
        if outputs is None:
            made = (name for index in sorted(inside) for name in self.made_by(index))
            outputs = [n for n in made if n in self.outputs or self.readers[n] - inside]
        inside |= self.static
        return self._piece(self.upstream(outputs, lambda n: self.makers[n] in inside), outputs)

    def piece_for(self, outputs: list[str], known: Container[str]) -> Piece:
        """Cut out what it takes to get from the known tensors to these."""

        def is_needed(name: str) -> bool:
            return name not in known or self.makers[name] in self.static

        return self._piece(self.upstream(outputs, is_needed), outputs)

    def detached(self, chosen: list[int]) -> Piece:
        reads = list(dict.fromkeys(name for index in chosen for name in self.reads[index]))
        constants = self.upstream(reads, lambda name: self.makers[name] in self.static)
        given = self.weights | {name for index in constants for name in self.made_by(index)}
        outputs = [n for index in chosen for n in self.made_by(index) if self.is_read(n)]
        return Piece([*constants, *chosen], [n for n in reads if n not in given], outputs, True)

    def is_read(self, name: str) -> bool:
        return bool(self.readers[name]) or name in self.outputs

    def is_sizes(self, name: str, value: Any) -> bool:
        is_small = isinstance(value, np.ndarray) and value.size <= MOST_SIZES
        return is_small and self.makers.get(name) in self.of_shapes and value.dtype.kind == "i"

    def _piece(self, nodes: list[int], outputs: list[str]) -> Piece:
        given = self.weights | {name for index in nodes for name in self.made_by(index)}
        reads = dict.fromkeys(name for index in nodes for name in self.reads[index])
        return Piece(nodes, [name for name in reads if name not in given], outputs)

    def _classify(self, index: int) -> None:
        for name in self.reads[index]:
            self.readers[name].add(index)
        operator = self.nodes[index].op_type
        makers = {self.makers.get(name) for name in self.reads[index] if name not in self.weights}
        if operator.startswith(RANDOM_OPERATORS):
            return
        if makers <= self.static:
            self.static.add(index)
        elif operator in SIZE_OPERATORS or makers - self.static <= self.of_shapes:
            self.of_shapes.add(index)


class PieceFile:
    """A piece as a graph of its own, with a copy of only those weights that it reads."""

    def __init__(self, graph: Outline, piece: Piece, values: Mapping[str, Any], path: Path) -> None:
        self.path, self._graph, self._piece = path, graph, piece
        # Sizes are built in, as they would be for a compiler that knows the inputs' shapes.
        sizes = [name for name in piece.inputs if graph.is_sizes(name, values[name])]
        self.feeds = {name: values[name] for name in piece.inputs if name not in sizes}
        whole, self.model = graph.model, onnx.ModelProto(ir_version=max(graph.model.ir_version, 4))
        self.model.opset_import.extend(whole.opset_import)
        self.model.functions.extend(whole.functions)
        own = self.model.graph
        own.name = "piece"
        own.node.extend(graph.nodes[index] for index in piece.nodes)
        for index, node in zip(piece.nodes, own.node, strict=True):
            if piece.is_detached and index not in graph.static:
                node.output[:] = [name and name + OWN for name in node.output]
        read = {name for index in piece.nodes for name in graph.reads[index]}
        own.initializer.extend(w for w in whole.graph.initializer if w.name in read)
        own.initializer.extend(numpy_helper.from_array(values[name], name) for name in sizes)
        sparse = whole.graph.sparse_initializer
        own.sparse_initializer.extend(w for w in sparse if w.values.name in read)
        # From IR 4 on, a weight that is also an input is no constant, and so is not folded.
        given = self.feeds.keys() | (read & graph.weights if whole.ir_version > 3 else set())
        own.input.extend(value for value in whole.graph.input if value.name in given)
        own.input.extend(_info(n, v) for n, v in self.feeds.items() if n not in graph.inputs)
        inner = {name for node in own.node for name in node.output} - set(piece.outputs)
        own.value_info.extend(value for value in whole.graph.value_info if value.name in inner)
        self.weights_bytes = _copy_weights(self.model, graph.path.parent, Path(f"{path}.data"))
        self.declare({})

    def declare(self, outputs: Mapping[str, Any]) -> None:
        """Save the graph. Most runtimes need the outputs' types, which these values then give."""
        ending, own = OWN * self._piece.is_detached, self.model.graph
        declared = {value.name: value for value in self._graph.model.graph.output}
        del own.output[:]
        for name in self._piece.outputs:
            if name in declared and not ending and (declared[name].type.ListFields()):
                own.output.append(declared[name])
            elif name in outputs:
                own.output.append(_info(name + ending, outputs[name]))
            else:
                own.output.add(name=name + ending)
        onnx.save(self.model, self.path)


def as_native(value: Any) -> Any:
    """Give a tensor whose type NumPy lacks the type that onnx uses for it."""
    return value.view(getattr(ml_dtypes, kind)) if (kind := foreign_type(value)) else value


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (graph for each in node.attribute for graph in (each.g, *each.graphs) if graph.output)


def _info(name: str, value: Any) -> onnx.ValueInfoProto:
    if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
        return helper.make_tensor_sequence_value_info(name, _element_type(value[0]), None)
    if not isinstance(value, np.ndarray):
        raise PacelineError(f"the graph cannot be cut at `{name}`, which is no tensor")
    return helper.make_tensor_value_info(name, _element_type(value), value.shape)


def _element_type(value: np.ndarray) -> int:
    return helper.np_dtype_to_tensor_dtype(as_native(value).dtype)


def _copy_weights(model: onnx.ModelProto, folder: Path, target: Path) -> int:
    """Copy the model's external weights into one file, point it there, and return the bytes."""
    tensors = (part for part in messages_in(model) if isinstance(part, onnx.TensorProto))
    with target.open("wb") as copied:
        for tensor in (tensor for tensor in tensors if tensor.external_data):
            where = {entry.key: entry.value for entry in tensor.external_data}
            start, length = copied.seek(-copied.tell() % PAGE, 1), int(where["length"])
            with (folder / where["location"]).open("rb") as source:
                source.seek(int(where.get("offset", 0)))
                for done in range(0, length, COPIED_AT_ONCE):
                    copied.write(source.read(min(COPIED_AT_ONCE, length - done)))
            del tensor.external_data[:]
            for key, value in {"location": target.name, "offset": start, "length": length}.items():
                tensor.external_data.add(key=key, value=str(value))
        return copied.tell()


def _names_read(node: onnx.NodeProto) -> list[str]:
    """List a node's inputs, with all that its subgraphs read from outside them."""
    names = list(node.input)
    for graph in subgraphs(node):
        read = [name for inner in graph.node for name in _names_read(inner)]
        read += [value.name for value in graph.output]
        own = {name for inner in graph.node for name in inner.output}
        own |= {part.name for part in (*graph.input, *graph.initializer)}
        names += [name for name in read if name not in own]
    return list(dict.fromkeys(filter(None, names)))


def _in_running_order(nodes: list[onnx.NodeProto], reads: list[list[str]]) -> list[int]:
    """Keep the file's order wherever it is valid. Runtimes also accept files where it is not."""
    made = {name for node in nodes for name in node.output}
    missing, readers = [made.intersection(names) for names in reads], defaultdict(list)
    for index, name in ((i, name) for i, names in enumerate(missing) for name in names):
        readers[name].append(index)
    ready, order = [index for index, names in enumerate(missing) if not names], []
    while ready:
        order.append(index := heapq.heappop(ready))
        for name, reader in ((n, r) for n in nodes[index].output for r in readers.pop(n, [])):
            missing[reader].remove(name)
            if not missing[reader]:
                heapq.heappush(ready, reader)
    return order
