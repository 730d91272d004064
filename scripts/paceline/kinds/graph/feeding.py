"""A ready graph's inputs: the user's, the baseline's, or made-up ones."""

import numpy as np

from paceline.kinds.graph.roles import Roles
from paceline.kinds.graph.sizes import concrete_shapes
from paceline.plugins.records import INPUTS, MODEL
from paceline.plugins.requests import Request
from paceline.plugins.scenario import Arrays
from paceline.prepare.models import further_inputs as further
from paceline.prepare.models import user_files
from paceline.prepare.models.graphs import read_graph
from paceline.prepare.models.made_up import Style, dtype_of, is_whole, made_up
from paceline.store.records import ExportFacts, MadeUp
from paceline.support.arrays import foreign_type, save_arrays

SEQUENCE_ITEMS = 3


def feed(request: Request) -> dict[str, MadeUp]:
    """Store the inputs, and describe each one that may still get other values."""
    assert request.export
    spec, folder = request.spec, request.folder
    tensors = ExportFacts.model_validate(request.facts).inputs
    if spec.file:
        save_arrays(folder / INPUTS, user_files.values_for(spec.file, tensors))
        return {}
    shapes = concrete_shapes(tensors, spec.shape)
    roles = Roles(read_graph(request.export / MODEL), shapes)
    free = {
        tensor.name: MadeUp(
            dtype=tensor.dtype,
            shape=shapes[tensor.name],
            items=SEQUENCE_ITEMS if tensor.is_sequence else 0,
            limit=roles.limit(tensor.name, tensor.dtype) if is_whole(tensor.dtype) else 0,
            values=roles.setting(tensor.name),
        )
        for tensor in tensors
    }
    arrays = made_up(free, Style())
    # A branch with a graph of its own still gets the baseline's values.
    for name, baseline in further.inputs_in(request.baseline).items():
        taken = _taken_from(baseline, arrays)
        if name:
            (own := folder / further.SETS / name).mkdir(parents=True)
            save_arrays(own / INPUTS, taken)
        else:
            arrays, free = arrays | taken, {n: how for n, how in free.items() if n not in taken}
    save_arrays(folder / INPUTS, arrays)
    return free


def _taken_from(baseline: Arrays, arrays: Arrays) -> Arrays:
    """Give the baseline's values for those of these inputs that can take them."""
    new, gone = [n for n in arrays if n not in baseline], [n for n in baseline if n not in arrays]
    renamed, taken = dict(zip(new, gone, strict=True)) if len(new) == len(gone) else {}, Arrays()
    for name, own in arrays.items():
        given = baseline.get(renamed.get(name, name))
        if isinstance(given, list) and isinstance(own, list):
            taken[name] = given
        elif isinstance(given, np.ndarray) and given.shape == getattr(own, "shape", None):
            taken[name] = _converted(given, own.dtype)
    return taken


def _converted(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    array = array.view(dtype_of(name)) if (name := foreign_type(array)) else array
    # A text's type holds its length.
    return array if array.dtype.kind == dtype.kind == "U" else array.astype(dtype)
