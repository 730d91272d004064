"""A checkpoint's inputs, and PyTorch's answers to them."""

from paceline.config.tasks import generates
from paceline.kinds._texts import lines_of
from paceline.kinds.checkpoint.tasks import Decoder, Generating, Text, load_task
from paceline.kinds.checkpoint.tasks.base import Task
from paceline.plugins.interference import shifted
from paceline.plugins.records import (
    ANY_TOKENS,
    EXPECTED,
    INPUTS,
    NEXT_TOKENS,
    RESEEDED,
    RESEEDED_AGAIN,
    SHIFTED,
)
from paceline.plugins.requests import Inputs, Request
from paceline.plugins.scenario import Arrays
from paceline.prepare.models import further_inputs as further
from paceline.prepare.models import user_files
from paceline.support.arrays import save_arrays
from paceline.support.errors import PacelineError

SEEDS = {RESEEDED: 10, RESEEDED_AGAIN: 20, ANY_TOKENS: 30}


def feed(request: Request) -> None:
    spec, folder = request.spec, request.folder
    task = load_task(str(spec.task), request.model, request.source, spec.names, graph=spec.graph)
    if isinstance(task, Text):
        task.is_padded = spec.is_padded
    has_arrays = spec.file and spec.file.path.lower().endswith(".npz")
    if spec.file and not has_arrays:
        if not isinstance(task, Text):
            raise PacelineError(f"{spec.task} cannot take a text file: give an .npz")
        task.lines = lines_of(user_files.read_text(user_files.unchanged(spec.file)))
    arrays = task.inputs(spec.shape)
    if spec.file and has_arrays:
        names = ("input_ids", "attention_mask") if isinstance(task, Decoder) else task.names
        arrays = user_files.arrays_for(spec.file, {name: arrays[name].dtype for name in names})
        sets = {SHIFTED: shifted(arrays)}
        if isinstance(task, Decoder):
            if not arrays["attention_mask"][:, -1].all():
                raise PacelineError(f"{spec.file.path}: a decoder's padding goes on the left")
            arrays = task.prompt(*arrays.values())
            sets = {name: task.prompt(*other.values()) for name, other in sets.items()}
    else:
        sets = _further_for(task, spec, arrays)
    baselines = further.inputs_in(request.baseline)

    def answer(name: str, arrays: Arrays) -> tuple[Arrays, Arrays]:
        if isinstance(task, Decoder | Generating):
            # Take the baseline's tokens: this model's greedy ones would part at the first near tie.
            tokens = baselines.get(name, {}).get(NEXT_TOKENS)
            task.tokens = tokens if tokens is not None and tokens.max() < task.vocabulary else None
        return task.with_answers(arrays, spec.shape)

    arrays, expected = answer("", arrays)
    save_arrays(folder / EXPECTED, expected)
    further.write_sets(folder, sets, answer, expected)
    save_arrays(folder / INPUTS, arrays)


def _further_for(task: Task, spec: Inputs, first: Arrays) -> dict[str, Arrays]:
    """A model that generates gets more texts, since its distributions need many positions."""
    names, sets = [RESEEDED], {}
    if generates(str(spec.task)):
        names.append(RESEEDED_AGAIN)
    else:
        sets = further.scaled(first, ("wide",))
    if isinstance(task, Text) and not spec.file:
        names.append(ANY_TOKENS)
    for name in names:
        task.seed = SEEDS[name]
        if isinstance(task, Text):
            task.has_any_tokens = name == ANY_TOKENS
            task.sets_made += 1
        sets[name] = task.inputs(spec.shape)
    return sets
