"""The protocol of a kind of model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from paceline.plugins.records import (
    EXPECTED,
    INPUTS,
    ONNX,
    RESEEDED,
    RESEEDED_AGAIN,
    SETS,
    SHIFTED,
    Refusal,
)
from paceline.plugins.requests import Export, Exported, Pin, Request, Use
from paceline.plugins.scenario import Arrays

# It takes the name of a model's file, and returns its local path.
Fetch = Callable[[str], Path]


class ModelKind(ABC):
    """A kind needs `name`, `suffixes`, `export`, `inputs` and `answers`.

    The host reads the declarations and calls the methods up to `export_spec`, in which `model` is
    the config's entry. The others run among `packages`, so import those only there.
    """

    name: str
    # A model of this kind is a file with one of these endings. With none, it is a folder.
    suffixes: Sequence[str] = ()
    # These name what `export` can write. A runtime takes one, as its `model_format`.
    formats: Sequence[str] = (ONNX,)
    # These requirements get an environment of their own, over which a branch's `pip` is laid.
    packages: Sequence[str] = ()
    # It takes these sizes, with these defaults. With none, it takes any.
    sizes: Mapping[str, int | None] = {"batch": 1}
    # It takes these keys of the config, beside those that every model has.
    keys: Sequence[str] = ("file", "revision", "shapes", "opset", "input_file")

    # Messages call a model of this kind by the first, and what gives its answers by the second.
    title: str = "this kind of model"
    answered_by: str = "its source"
    # These two are as a runtime's.
    module: str = "numpy"
    blocked_modules: Sequence[str] = ()
    # A runtime takes it as it is. It is fed from its export, and its reference is the baseline's
    # `runtime`, with no optimisation. That is also its device if the config names none.
    # Without a name, it is the default runtime.
    is_ready: bool = False
    runtime: str = ""
    # All of its models have this task.
    task: str = ""
    # To write one of these formats, it needs the files of a conda-forge package, as the request's
    # `programs`, and the packages of the `library` that has the format's name.
    converters: Mapping[str, str] = {}
    # It has no files: a `factory` builds it in the branch's environment, and gives its example.
    is_code: bool = False
    # It is exported by the host's torch, or by the one that the branch pins.
    uses_torch: bool = False
    # Its models take a tokenizer's inputs, so they may have `evaluate`.
    is_scored: bool = False
    # It has `weights`. Otherwise a branch with other files for it blocks as not compared.
    lists_weights: bool = False

    def recognises(self, model: Any) -> bool:
        return not model.factory and (model.file or model.id).lower().endswith(tuple(self.suffixes))

    def problems(self, model: Any) -> Iterable[tuple[str, str]]:
        """Yield each key that has the right type but is still wrong, with the cause."""
        return ()

    def only_file(self, model: Any, names: Sequence[str]) -> str:
        """Name the file to take as the model, if a Hub repository has nothing of this kind."""
        return ""

    def pin(self, model: Any, names: Sequence[str], fetch: Fetch) -> Pin:
        """Choose the files that it needs. `names` has its one file, or those of its folder."""
        return Pin(names)

    def export_spec(self, model: Any, use: Use) -> Export:
        """Give all that its export depends on. Cells with equal specs share one."""
        if use.format == ONNX:
            return Export(use.opset, may_be_older=not model.opset)
        return Export(None, use.format, precision=use.precision)

    def extra_requirements(self, pins: Sequence[str]) -> Sequence[str]:
        """Return the requirements that these resolved versions have, but do not state."""
        return ()

    @abstractmethod
    def export(self, request: Request) -> Exported:
        """Write `request.model` into `request.folder`, in the format and opset of its spec."""

    def inputs(self, model: Path, shape: Mapping[str, int], seed: int) -> Arrays:
        """Make up one call's inputs, under the names that the export takes."""
        raise Refusal(f"the kind `{self.name}` has no `inputs`")

    def answers(self, model: Path, inputs: Arrays) -> Arrays:
        """Give the right outputs, with the names and types that the export gives."""
        raise Refusal(f"the kind `{self.name}` has no `answers`")

    def feed(self, request: Request) -> Any:
        """Store the timed inputs and the further sets, each with its answers."""
        from paceline.plugins.interference import shifted
        from paceline.support.arrays import load_arrays, save_arrays

        names, spec = ("", RESEEDED, RESEEDED_AGAIN), request.spec
        sets = {name: self.inputs(request.model, spec.shape, i) for i, name in enumerate(names)}
        if spec.file:
            given = _users_arrays(spec.file.path, sets[""])
            sets = {"": given, SHIFTED: shifted(given)}
        for name, inputs in sets.items():
            place = Path(SETS, name) if name else Path()
            if request.baseline and (request.baseline / place / INPUTS).exists():
                theirs = load_arrays(request.baseline / place / INPUTS)
                inputs = theirs if _signature(theirs) == _signature(inputs) else inputs
            (request.folder / place).mkdir(parents=True, exist_ok=True)
            save_arrays(request.folder / place / INPUTS, inputs)
            save_arrays(request.folder / place / EXPECTED, self.answers(request.model, inputs))

    def weights(self, request: Request) -> Any:
        """List its weights, with the rows that the checked inputs reach.

        In an environment of its own, it hands them over by prepare/models/handover.py instead.
        """
        raise Refusal(f"the kind `{self.name}` declares `lists_weights`, but has no `weights`")


def _users_arrays(path: str, like: Arrays) -> Arrays:
    import numpy as np

    with np.load(path) as stored:
        if missing := [name for name in like if name not in stored]:
            raise Refusal(f"{path} lacks {', '.join(missing)}; it holds: {', '.join(stored)}")
        return {n: stored[n].astype(own.dtype, casting="same_kind") for n, own in like.items()}


def _signature(arrays: Arrays) -> dict[str, object]:
    return {name: getattr(array, "shape", None) for name, array in arrays.items()}
