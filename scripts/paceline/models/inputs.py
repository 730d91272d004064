"""The inputs stage: what every branch is fed and, for a PyTorch model, what it should answer."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from paceline.models import further_inputs as further
from paceline.models import user_files
from paceline.models.download import FILES
from paceline.models.graph_inputs import concrete_shapes
from paceline.models.lent import import_timm, library_folder
from paceline.models.made_up import Style, dtype_of, is_whole, made_up
from paceline.plan.jobs import Export, Inputs, Source
from paceline.plan.tasks import generates
from paceline.plugins.interference import shifted
from paceline.plugins.records import CROSS, NEXT_TOKENS, PAST
from paceline.store.artifacts import EXAMPLE, EXPECTED, INPUTS, MODEL, Artifact
from paceline.store.records import ExportFacts, InputFacts, MadeUp
from paceline.support.arrays import foreign_type, load_arrays, save_arrays
from paceline.support.errors import PacelineError

if TYPE_CHECKING:
    from paceline.models.tasks.base import Task

Arrays = dict[str, Any]
SEQUENCE_ITEMS = 3
SEEDS = {further.RESEEDED: 10, further.RESEEDED_AGAIN: 20, further.ANY_TOKENS: 30}


def inputs(artifact: Artifact[Inputs], folder: Path) -> InputFacts:
    free: dict[str, MadeUp] = {}
    if "export" not in artifact.job.needs:
        arrays = _for_pytorch(artifact, folder)
    elif (export := artifact.need("export", Export)).spec.factory:
        if cause := export.facts(ExportFacts).not_callable:
            raise PacelineError(f"{cause}, and only a callable runs on the runtime `python`")
        arrays = load_arrays(export.folder / EXAMPLE / INPUTS)
        shutil.copytree(export.folder / EXAMPLE, folder, dirs_exist_ok=True)
    else:
        arrays, free = _for_graph(artifact, folder)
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
        sets = {further.SHIFTED: shifted(arrays)}
        if isinstance(task, Decoder):
            if not arrays["attention_mask"][:, -1].all():
                raise PacelineError(f"{spec.file.path}: a decoder's padding goes on the left")
            arrays = task.prompt(*arrays.values())
            sets = {name: task.prompt(*other.values()) for name, other in sets.items()}
    else:
        sets = _further_for(task, spec, arrays)
    baselines = _of_baseline(artifact)

    def answer(name: str, arrays: Arrays) -> tuple[Arrays, Arrays]:
        if isinstance(task, Decoder | Generating):
            # Take the baseline's tokens: this model's greedy ones would part at the first near tie.
            tokens = baselines.get(name, {}).get(NEXT_TOKENS)
            task.tokens = tokens if tokens is not None and tokens.max() < task.vocabulary else None
        return task.with_answers(arrays, spec.shape)

    arrays, expected = answer("", arrays)
    save_arrays(folder / EXPECTED, expected)
    further.write_sets(folder, sets, answer, expected)
    return arrays


def _further_for(task: "Task", spec: Inputs, first: Arrays) -> dict[str, Arrays]:
    """A model that generates gets more texts, since its distributions need many positions."""
    from paceline.models.tasks import Text

    names, sets = [further.RESEEDED], {}
    if generates(str(spec.task)):
        names.append(further.RESEEDED_AGAIN)
    else:
        sets = further.scaled(first, ("wide",))
    if isinstance(task, Text) and not spec.file:
        names.append(further.ANY_TOKENS)
    for name in names:
        task.seed = SEEDS[name]
        if isinstance(task, Text):
            task.has_any_tokens = name == further.ANY_TOKENS
        sets[name] = task.inputs(spec.shape)
    return sets


def _for_graph(artifact: Artifact[Inputs], folder: Path) -> tuple[Arrays, dict[str, MadeUp]]:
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
    for name, baseline in _of_baseline(artifact).items():
        taken = _taken_from(baseline, arrays)
        if name:
            (own := folder / further.SETS / name).mkdir(parents=True)
            save_arrays(own / INPUTS, taken)
        else:
            arrays, free = arrays | taken, {n: spec for n, spec in free.items() if n not in taken}
    return arrays, free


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


def _of_baseline(artifact: Artifact[Inputs]) -> dict[str, Arrays]:
    """Give the baseline's sets of inputs by name. The timed one has none."""
    if "like" not in artifact.job.needs or not (like := artifact.need("like")).ok:
        return {}
    folders = {"": like.folder, **further.folders_of_sets(like.folder)}
    return {name: load_arrays(folder / INPUTS) for name, folder in folders.items()}


def _converted(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    array = array.view(dtype_of(name)) if (name := foreign_type(array)) else array
    # A text's type holds its length.
    return array if array.dtype.kind == dtype.kind == "U" else array.astype(dtype)
