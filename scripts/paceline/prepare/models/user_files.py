"""The inputs that a user brings: arrays, or text."""

import itertools
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from paceline.config.shapes import size_problem
from paceline.plugins.requests import UserFile
from paceline.prepare.models.made_up import dtype_of, is_whole
from paceline.store.artifacts import file_digest
from paceline.store.records import TensorInfo
from paceline.support.arrays import FOREIGN_TYPES
from paceline.support.errors import PacelineError

# For each known input, this names the size on each axis after the batch.
SIZES_BY_INPUT = {
    "input_ids": {1: "sequence"},
    "decoder_input_ids": {1: "target"},
    "pixel_values": {2: "height", 3: "width"},
    "input_values": {1: "samples"},
}


def unchanged(file: UserFile) -> Path:
    if file_digest(Path(file.path)) != file.digest:
        raise PacelineError(f"{file.path} changed during the run: run again")
    return Path(file.path)


def read_text(path: Path) -> str:
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeError:
        raise PacelineError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    if "\0" in text or not text.strip():
        raise PacelineError(f"{path} is empty, or not UTF-8 text")
    return text


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            # Check sizes before anything is unpacked, assuming eight bytes per element.
            for entry in archive.infolist():
                if problem := size_problem(f"{path}: {entry.filename}", entry.file_size // 8):
                    raise PacelineError(problem)
        with np.load(path) as stored:
            return {name: stored[name] for name in stored.files}
    except (zipfile.BadZipFile, ValueError, EOFError) as error:
        raise PacelineError(f"{path} is not what numpy.savez writes: {error}") from None


def shape_of_arrays(path: Path) -> dict[str, int]:
    shape: dict[str, int] = {}
    for name, array in read_arrays(path).items():
        if array.ndim > 1:
            shape.setdefault("batch", len(array))
        axes = SIZES_BY_INPUT.get(name, {}).items()
        shape |= {size: array.shape[axis] for axis, size in axes if axis < array.ndim}
    return shape


def arrays_for(file: UserFile, dtypes: dict[str, np.dtype]) -> dict[str, np.ndarray]:
    tensors = [TensorInfo(name=name, dtype=dtype.name, dims=None) for name, dtype in dtypes.items()]
    return values_for(file, tensors)


def values_for(file: UserFile, inputs: list[TensorInfo]) -> dict[str, Any]:
    """Read inputs in the model's order and types. Other arrays, such as labels, are ignored."""
    arrays, values = read_arrays(unchanged(file)), dict[str, Any]()
    for wanted in inputs:
        items = (arrays.get(f"{wanted.name}/{index}") for index in itertools.count())
        if wanted.is_sequence and (wanted.name in arrays or f"{wanted.name}/0" in arrays):
            given = arrays.get(wanted.name, itertools.takewhile(lambda a: a is not None, items))
            values[wanted.name] = [_fitted(file, wanted, np.asarray(item)) for item in given]
        elif wanted.name in arrays:
            values[wanted.name] = _fitted(file, wanted, arrays[wanted.name])
        elif wanted.is_optional:
            values[wanted.name] = None
    if missing := [wanted.name for wanted in inputs if wanted.name not in values]:
        raise PacelineError(
            f"{file.path} lacks {', '.join(missing)}; it holds: {', '.join(arrays) or 'nothing'}"
        )
    return values


def _fitted(file: UserFile, wanted: TensorInfo, given: np.ndarray) -> np.ndarray:
    dtype, dims = dtype_of(wanted.dtype), wanted.dims
    if dims is not None and not wanted.is_sequence and not _has_sizes(given, dims):
        found = f"`{wanted.name}` has shape {list(given.shape)}"
        raise PacelineError(f"{file.path}: {found}, and the graph takes {dims}")
    if dtype.kind == "O" and given.dtype.kind in "SU":
        return np.char.decode(given, errors="replace") if given.dtype.kind == "S" else given
    # NumPy saves a type that it lacks as bare bytes.
    if wanted.dtype in FOREIGN_TYPES and given.dtype == np.dtype(f"V{dtype.itemsize}"):
        return given.view(dtype)
    if dtype.kind != "O" and given.dtype.kind in ("fiubc" if dtype.kind == "c" else "fiub"):
        with np.errstate(all="ignore"):
            converted = np.asarray(given, dtype, order="C")
        if not is_whole(wanted.dtype) or (converted.astype(float) == given).all():
            return converted
    raise PacelineError(f"{file.path}: `{wanted.name}` is {given.dtype}, and does not fit {dtype}")


def _has_sizes(array: np.ndarray, dims: list[int | str]) -> bool:
    pairs = zip(dims, array.shape, strict=False)
    return len(dims) == array.ndim and all(isinstance(d, str) or d == size for d, size in pairs)
