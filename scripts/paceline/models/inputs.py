"""The inputs stage: what every branch is fed and, for a PyTorch model, what it should answer."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np

from paceline.models import user_files
from paceline.models.download import FILES
from paceline.models.graph_inputs import concrete_shapes
from paceline.models.lent import import_timm, library_folder
from paceline.models.made_up import Style, dtype_of, is_whole, made_up
from paceline.plan.jobs import Export, Inputs, Source
from paceline.plugins.records import CROSS, NEXT_TOKENS, PAST
from paceline.store.artifacts import EXAMPLE, EXPECTED, INPUTS, MODEL, Artifact
from paceline.store.records import ExportFacts, InputFacts, MadeUp
from paceline.support.arrays import foreign_type, load_arrays, save_arrays
from paceline.support.errors import PacelineError

Arrays = dict[str, Any]
SEQUENCE_ITEMS = 3


def inputs(artifact: Artifact[Inputs], folder: Path) -> InputFacts:
    free: dict[str, MadeUp] = {}
    if "export" not in artifact.job.needs:
        arrays = _for_pytorch(artifact, folder)
    elif (export := artifact.need("export", Export)).spec.factory:
        arrays = load_arrays(export.folder / EXAMPLE / INPUTS)
        shutil.copyfile(export.folder / EXAMPLE / EXPECTED, folder / EXPECTED)
    else:
        arrays, free = _for_graph(artifact)
    save_arrays(folder / INPUTS, arrays)
    return InputFacts(
        shapes={
            name: [len(value)] if isinstance(value, list) else list(value.shape)
            for name, value in arrays.items()
            if value is not None and not name.startswith((PAST, CROSS))
        },
        made_up=free,
        decode_steps=arrays[NEXT_TOKENS].shape[1] if NEXT_TOKENS in arrays else 0,
    )


def _for_pytorch(artifact: Artifact[Inputs], folder: Path) -> Arrays:
    import_timm(library_folder(artifact))
    from paceline.models.tasks import Decoder, Generating, Text, load_task

    download, spec = artifact.need("download", Source), artifact.spec
    task = load_task(
        str(spec.task), download.folder / FILES, download.spec, spec.names, graph=spec.graph
    )
    has_arrays = spec.file and spec.file.path.lower().endswith(".npz")
    if spec.file and not has_arrays:
        if not isinstance(task, Text):
            raise PacelineError(f"{spec.task} cannot take a text file: give an .npz")
        task.text = user_files.read_text(user_files.unchanged(spec.file))
    arrays = task.inputs(spec.shape)
    if spec.file and has_arrays:
        names = ("input_ids", "attention_mask") if isinstance(task, Decoder) else task.names
        arrays = user_files.arrays_for(spec.file, {name: arrays[name].dtype for name in names})
        if isinstance(task, Decoder):
            if not arrays["attention_mask"][:, -1].all():
                raise PacelineError(f"{spec.file.path}: a decoder's padding goes on the left")
            arrays = task.prompt(*arrays.values())
    # Reuse the baseline's tokens: this model's greedy ones would diverge at the first near tie.
    tokens = _of_baseline(artifact).get(NEXT_TOKENS)
    if (
        tokens is not None
        and isinstance(task, Decoder | Generating)
        and tokens.max() < task.vocabulary
    ):
        task.tokens = tokens
    arrays, expected = task.with_answers(arrays, spec.shape)
    save_arrays(folder / EXPECTED, expected)
    return arrays


def _for_graph(artifact: Artifact[Inputs]) -> tuple[Arrays, dict[str, MadeUp]]:
    """Return the inputs, and a description of each one that may still get other values."""
    from paceline.models.graphs import read_graph
    from paceline.models.input_roles import Roles

    export = artifact.need("export")
    tensors = export.facts(ExportFacts).inputs
    if artifact.spec.file:
        return user_files.values_for(artifact.spec.file, tensors), {}
    shapes = concrete_shapes(tensors, artifact.spec.shape)
    roles = Roles(read_graph(export.folder / MODEL), shapes)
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
    baseline = _of_baseline(artifact)
    new, gone = [n for n in arrays if n not in baseline], [n for n in baseline if n not in arrays]
    renamed = dict(zip(new, gone, strict=True)) if len(new) == len(gone) else {}
    for name, own in arrays.items():
        given = baseline.get(renamed.get(name, name))
        if isinstance(given, list) and isinstance(own, list):
            arrays[name] = given
        elif isinstance(given, np.ndarray) and given.shape == getattr(own, "shape", None):
            arrays[name] = _converted(given, own.dtype)
        else:
            continue
        del free[name]
    return arrays, free


def _of_baseline(artifact: Artifact[Inputs]) -> Arrays:
    has_one = "like" in artifact.job.needs and artifact.need("like").ok
    return load_arrays(artifact.need("like").folder / INPUTS) if has_one else {}


def _converted(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return (array.view(dtype_of(name)) if (name := foreign_type(array)) else array).astype(dtype)
