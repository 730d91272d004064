"""`paceline compare`: two ready files with no config, in a folder of the user's cache."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock

from paceline.commands.elsewhere import run_in
from paceline.config.validation import validate
from paceline.gate.objections import decide
from paceline.kinds.gguf import Gguf
from paceline.kinds.graph.sizes import concrete_shapes, usual_shape
from paceline.prepare.models.graphs import input_infos, read_graph
from paceline.render.two_files import describe
from paceline.store import outputs
from paceline.store.records import TensorInfo
from paceline.support.errors import PacelineError
from paceline.support.paths import RESULTS

OLD, NEW, MODEL = "old", "new", "model"
[GGUF_ENDING] = Gguf.suffixes
# Messages speak of a config's keys, and here those are flags.
FLAGS = {
    "give the model `shapes` with a size for `(.*?)`": r"give --shape \1=SIZE",
    "(?<=, or )an `input_file`": "--inputs",
    "give the model an `input_file`": "give --inputs",
    "set (the device's `tolerance`, or )?`may_differ: true`": "give --tolerance",
    r"`budget_s: (\d+)` should settle it, by adding to its pairs": r"--budget \1 should settle it",
    "raise `budget_s`(, and --remeasure)?": "raise --budget",
    "set `timing.margin`": "give --margin",
    "the config needs a fix:\n  ": "",
    r"devices\[0\]\.(threads|runtime|target|tolerance)": r"--\1",
    r"timing\.(threshold|margin|budget)(_s)?": r"--\1",
    r"models\[0\]\.shapes(\[0\])?": "--shape",
    r"models\[0\]\.input_file": "--inputs",
}


@dataclass(frozen=True)
class TwoFiles:
    old: Path
    new: Path
    sizes: dict[str, int] = field(default_factory=dict)
    inputs: Path | None = None
    device: dict[str, Any] = field(default_factory=dict)
    timing: dict[str, Any] = field(default_factory=dict)

    def compare(self) -> int:
        """Print the verdict, and return the status that `paceline check` would."""
        folder = Path(
            os.environ.get("XDG_CACHE_HOME") or "~/.cache", "paceline/compare"
        ).expanduser()
        try:
            validate(config := self._config())
            folder.mkdir(parents=True, exist_ok=True)
            print(f"Comparing {self.new} with {self.old}...", file=sys.stderr)
            # A second comparison waits here, as the two would disturb each other's timings.
            with FileLock(f"{folder}.lock"):
                _forget_the_last(folder)
                decision = decide(run_in(folder, config))
        except PacelineError as error:
            raise PacelineError(_with_flags(str(error))) from None
        print(_with_flags(describe(decision, str(self.old), str(self.new), folder)))
        if (command := decision.result.cells[-1].next_command).startswith("paceline reduce"):
            out = shlex.quote(str(Path("reduced").absolute()))
            print(f"Next: (cd {shlex.quote(str(folder))} && {command} --out {out})")
        print(f"Report: {folder / outputs.HTML}")
        return decision.exit_status

    def _config(self) -> dict[str, Any]:
        for path in (path for path in (self.old, self.new) if not path.is_file()):
            raise PacelineError(f"{path} {'is not a file' if path.exists() else 'does not exist'}")
        model: dict[str, Any] = {"id": str(self.old.absolute()), "name": MODEL}
        device = {"name": self.device.get("target") or "cpu", **self.device}
        if GGUF_ENDING in (endings := {self.old.suffix.lower(), self.new.suffix.lower()}):
            if len(endings) > 1:
                raise PacelineError(f"both files must end in {GGUF_ENDING}, or both in .onnx")
            shape, device["runtime"] = self.sizes, device.get("runtime") or Gguf.runtime
        else:
            old, new = map(_inputs_of, (self.old, self.new))
            if difference := _difference(old, new):
                raise PacelineError(f"the graphs take different inputs: {difference}")
            shape = self.sizes if self.inputs else self._shape(old, new)
        if self.inputs:
            model["input_file"] = str(self.inputs.absolute())
        if shape:
            model["shapes"] = [shape]
        override = {MODEL: {"id": str(self.new.absolute())}}
        return {
            "models": [model],
            "branches": [{"name": OLD}, {"name": NEW, "models": override}],
            "devices": [device],
            "timing": self.timing,
        }

    def _shape(self, old: list[TensorInfo], new: list[TensorInfo]) -> dict[str, int]:
        """Add the usual sizes for the dynamic axes that the flags do not name."""
        unnamed = [
            tensor.model_copy(
                update={"dims": [self.sizes.get(str(d), d) for d in tensor.dims or []]}
            )
            for tensor in (*old, *new)
        ]
        shape = usual_shape(unnamed) | self.sizes
        ours, theirs = (concrete_shapes(inputs, shape) for inputs in (old, new))
        for name in (name for name in ours if ours[name] != theirs[name]):
            raise PacelineError(
                f"the graphs take different inputs: `{name}` has the shape {ours[name]} in the "
                f"old one, and {theirs[name]} in the new; give a --shape that both take"
            )
        return shape


def sizes_from(entries: Iterable[str]) -> dict[str, int]:
    sizes = {}
    for entry in (part for text in entries for part in text.split(",") if part.strip()):
        name, _, size = (part.strip() for part in entry.rpartition("="))
        if not (name and size.isdecimal() and int(size)):
            raise PacelineError(f"--shape takes sizes such as batch=1,sequence=128, not `{entry}`")
        sizes[name] = int(size)
    return sizes


def _inputs_of(path: Path) -> list[TensorInfo]:
    inputs = input_infos(read_graph(path))
    if path.suffix.lower() != ".onnx":
        raise PacelineError(f"{path} must end in .onnx")
    return inputs


def _difference(old: list[TensorInfo], new: list[TensorInfo]) -> str:
    """Say why the two cannot be fed the same values. Other types can: those are converted."""
    if {tensor.name for tensor in old} != {tensor.name for tensor in new}:
        ours, theirs = (", ".join(t.name for t in inputs) or "none" for inputs in (old, new))
        return f"the old one takes {ours}, and the new one {theirs}"
    dims = {tensor.name: tensor.dims for tensor in new}
    for tensor in old:
        if tensor.dims is None or (other := dims[tensor.name]) is None:
            continue
        sizes = zip(tensor.dims, other, strict=False)
        clash = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in sizes)
        if clash or len(tensor.dims) != len(other):
            shapes = f"{tensor.dims} in the old one, and {other} in the new"
            return f"`{tensor.name}` has the shape {shapes}"
    return ""


def _forget_the_last(folder: Path) -> None:
    """Keep only the environments and the lock, so the folder never holds more than two models."""
    results = folder / RESULTS
    for path in [*results.glob("*"), *results.glob("cache/*"), folder / ".snakemake"]:
        if path.is_dir() and path not in (results / "cache", results / "cache/environment"):
            shutil.rmtree(path)


def _with_flags(text: str) -> str:
    for pattern, flag in FLAGS.items():
        text = re.sub(pattern, flag, text)
    return text
