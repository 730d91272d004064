"""The inputs that a user brings: arrays, or text."""

import zipfile
from pathlib import Path

import numpy as np

from paceline.errors import PacelineError
from paceline.plan.jobs import UserFile
from paceline.plan.shapes import size_problem
from paceline.store import file_digest

# The sizes that an array shows, past its batch.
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
            # At eight bytes an element, before anything is unpacked.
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
    """In the order and types that the model takes. Others in the file, such as labels, are left."""
    arrays = read_arrays(unchanged(file))
    if missing := [name for name in dtypes if name not in arrays]:
        raise PacelineError(
            f"{file.path} lacks {', '.join(missing)}; it holds: {', '.join(arrays) or 'nothing'}"
        )
    converted = {}
    for name, dtype in dtypes.items():
        given = arrays[name]
        if given.dtype.kind in "fiub":
            converted[name] = np.asarray(given, dtype, order="C")
        if name not in converted or (dtype.kind != "f" and (converted[name] != given).any()):
            raise PacelineError(f"{file.path}: `{name}` is {given.dtype}, and does not fit {dtype}")
    return converted
