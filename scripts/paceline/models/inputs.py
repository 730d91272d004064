"""The inputs stage: what every branch is fed and, for a PyTorch model, what it should answer."""

from pathlib import Path

import numpy as np

from paceline.errors import PacelineError
from paceline.models import user_files
from paceline.models.download import FILES
from paceline.models.graph_inputs import concrete_shapes, seeded_input
from paceline.plan.jobs import Inputs
from paceline.records import ExportFacts, InputFacts
from paceline.store import EXPECTED, INPUTS, MODEL, Artifact
from paceline.worker.arrays import load_arrays, save_arrays
from paceline.worker.protocol import NEXT_TOKENS, PAST

Arrays = dict[str, np.ndarray]


def inputs(artifact: Artifact[Inputs], folder: Path) -> InputFacts:
    is_graph = "export" in artifact.job.needs
    arrays = _for_graph(artifact) if is_graph else _for_pytorch(artifact, folder)
    save_arrays(folder / INPUTS, arrays)
    return InputFacts(
        shapes={n: list(array.shape) for n, array in arrays.items() if not n.startswith(PAST)},
        decode_steps=arrays[NEXT_TOKENS].shape[1] if NEXT_TOKENS in arrays else 0,
    )


def _for_pytorch(artifact: Artifact[Inputs], folder: Path) -> Arrays:
    from paceline.models.tasks import Decoder, Text, load_task

    download, spec = artifact.need("download"), artifact.spec
    task = load_task(str(spec.task), download.folder / FILES, download.spec, spec.names)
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
    arrays, expected = task.with_answers(arrays, spec.shape)
    save_arrays(folder / EXPECTED, expected)
    return arrays


def _for_graph(artifact: Artifact[Inputs]) -> Arrays:
    from paceline.models.graphs import lookup_table_sizes, read_graph

    export = artifact.need("export")
    tensors = export.facts(ExportFacts).inputs
    if artifact.spec.file:
        return user_files.arrays_for(
            artifact.spec.file, {t.name: np.dtype(t.dtype) for t in tensors}
        )
    shapes = concrete_shapes(tensors, artifact.spec.shape)
    tables = lookup_table_sizes(read_graph(export.folder / MODEL))
    arrays = {t.name: seeded_input(t, shapes[t.name], tables.get(t.name)) for t in tensors}
    if "like" in artifact.job.needs and artifact.need("like").ok:
        # A branch with a graph of its own still gets the baseline's values.
        baseline = load_arrays(artifact.need("like").folder / INPUTS)
        if len(baseline) == len(arrays) and baseline.keys() != arrays.keys():
            baseline = dict(zip(arrays, baseline.values(), strict=True))
        for name in arrays.keys() & baseline.keys():
            if baseline[name].shape == arrays[name].shape:
                arrays[name] = baseline[name].astype(arrays[name].dtype)
    return arrays
