"""More sets of inputs than the one that is timed, each in a folder with its right answers."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from paceline.analysis.accuracy import accuracy, sizes_of, tensors_in
from paceline.plugins.interference import is_measured
from paceline.plugins.precisions import TOLERANCES
from paceline.plugins.records import (
    EXPECTED,
    INPUTS,
    RESEEDED,
    RESEEDED_AGAIN,
    SETS,
    SHIFTED,
)
from paceline.support.arrays import load_arrays, save_arrays

Arrays = dict[str, Any]
# Only these are like the timed inputs. Lower precisions are fitted to a range, and get no others.
IN_RANGE = (RESEEDED, RESEEDED_AGAIN, SHIFTED)
SCALES = {"wide": 8.0, "huge": 100.0, "small": 0.01}
# If the inputs' last bit moves the outputs by more than the first figure, correct runtimes differ
# there, and the tolerance grows in step. From the second on, the set shows nothing.
USUAL_SENSITIVITY, MOST_SENSITIVITY = TOLERANCES["fp32"] / 30, 0.01
ALLOWANCE = "allowance.txt"


def folders_of_sets(folder: Path) -> dict[str, Path]:
    return {path.name: path for path in sorted((folder / SETS).glob("*"))}


def inputs_in(folder: Path | None) -> dict[str, Arrays]:
    """Give the sets of a job's folder by name. The timed one has none."""
    folders = {"": folder, **folders_of_sets(folder)} if folder else {}
    return {name: load_arrays(path / INPUTS) for name, path in folders.items()}


def allowance_of(folder: Path) -> float:
    """Return how many times the usual error a correct runtime may make on this set."""
    return float(file.read_text()) if (file := folder / ALLOWANCE).exists() else 1.0


def scaled(inputs: Arrays, names: tuple[str, ...] = tuple(SCALES)) -> dict[str, Arrays]:
    """Give a set for each scale, with the floats in another order too."""
    floats = {name: value for name, value in inputs.items() if is_measured(value)}
    return {
        name: inputs
        | {
            key: np.asarray(SCALES[name] * np.roll(value, value.size // 3), value.dtype)
            for key, value in floats.items()
        }
        for name in (names if floats else ())
    }


def write_sets(
    folder: Path,
    sets: Mapping[str, Arrays],
    answer: Callable[[str, Arrays], tuple[Arrays, Arrays]],
    first: Arrays,
) -> None:
    """Store each set, with its answers if a correct runtime can be held to them.

    `answer` gives the inputs that a worker is fed and the outputs. `first` has the timed set's.
    """
    for name, inputs in sets.items():
        (own := folder / SETS / name).mkdir(parents=True, exist_ok=True)
        (own / EXPECTED).unlink(missing_ok=True)
        try:
            fed, expected = answer(name, inputs)
            is_usable = _share_not_finite(expected) <= _share_not_finite(first)
            if is_usable and name in SCALES:
                again = answer(name, _nudged(inputs))[1]
                moved = accuracy(again, expected, None, sizes_of(first, None)).error
                is_usable = moved <= MOST_SENSITIVITY
                (own / ALLOWANCE).write_text(str(max(1.0, moved / USUAL_SENSITIVITY)))
        # A model may refuse values that nobody promised it would take, with an error of any kind.
        except Exception as error:
            print(f"the {name} inputs are refused: {' '.join(str(error).split())[:200]}")
            fed, is_usable = inputs, False
        save_arrays(own / INPUTS, fed)
        if is_usable:
            save_arrays(own / EXPECTED, expected)
        else:
            print(f"the {name} inputs are not checked, as the reference is not steady on them")


def _nudged(inputs: Arrays) -> Arrays:
    random = np.random.default_rng(0)
    return inputs | {
        name: np.asarray(np.nextafter(v, random.choice([-np.inf, np.inf], v.shape).astype(v.dtype)))
        for name, v in inputs.items()
        if is_measured(v)
    }


def _share_not_finite(outputs: Arrays) -> float:
    tensors = [t for value in outputs.values() for t in tensors_in(value) if t.dtype.kind in "fc"]
    return max((1 - float(np.isfinite(t).mean()) for t in tensors if t.size), default=0.0)
