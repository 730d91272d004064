"""A callable's examples and answers, as the arrays that every other model has."""

from __future__ import annotations

import dataclasses
import datetime
import decimal
import enum
import numbers
import pickle
import uuid
from collections.abc import Iterator, Mapping, Sequence, Set
from pathlib import PurePath
from typing import Any

import numpy as np

from paceline.plugins.interference import is_measured
from paceline.support.errors import PacelineError

EXAMPLES, FORM = "examples", "form of the result"
Examples = list[tuple[Any, ...]]
# Every Python that a worker may have reads this protocol.
PROTOCOL = 4
# A longer tuple is taken for a list, whose items are all of one field.
MOST_TUPLE_FIELDS = 16
# A mapping with more keys is a table, such as the scores of labels, and its values are one field.
MOST_NAMED_KEYS = 64
DEEPEST = 30
# The width of a number is no part of an answer: libraries change it from release to release.
KINDS = {"f": "float", "c": "complex", "i": "int", "u": "int", "b": "bool", "U": "text"}
AS_TEXT = (enum.Enum, PurePath, decimal.Decimal, datetime.date, datetime.timedelta, uuid.UUID)


def packed(examples: Examples) -> np.ndarray:
    content = pickle.dumps(examples, PROTOCOL)
    return np.frombuffer(content, f"V{len(content)}")


def unpacked(array: np.ndarray) -> Examples:
    return list(pickle.loads(array.tobytes()))


def varied(value: Any) -> Any:
    """Give values like these, which no cache of results has seen."""
    if type(value) in (list, tuple):
        return type(value)(map(varied, value))
    if type(value) is dict:
        return {key: varied(item) for key, item in value.items()}
    if isinstance(value, str):
        return f"{value} a"
    is_tensor = hasattr(value, "is_floating_point") and value.is_floating_point()
    return value * 0.99 if is_tensor or is_measured(value) or type(value) is float else value


class Fields:
    """The values of all examples, by the field that holds them.

    A field is compared as one array, since a lone number near zero has no scale of its own.
    """

    def __init__(self, is_lenient: bool = False) -> None:
        self._is_lenient = is_lenient
        self._forms: list[str] = []
        self._values: dict[str, list[np.ndarray]] = {}

    def add(self, returned: Any, changed_arguments: tuple[Any, ...] | None = None) -> None:
        form = self._form(returned, "result", 0, self._is_lenient)
        if changed_arguments is not None:
            form += f", and changes {self._form(changed_arguments, 'arguments', 0, True)}"
        self._forms.append(form)

    def arrays(self) -> dict[str, Any]:
        joined = {name: np.concatenate(parts) for name, parts in self._values.items()}
        return {FORM: np.array(self._forms), **{name: _widest(v) for name, v in joined.items()}}

    def _form(self, value: Any, path: str, depth: int, is_lenient: bool) -> str:
        """Keep the value's numbers and texts, and describe all the rest of it."""

        def of(item: Any, step: str) -> str:
            return self._form(item, path + step, depth + 1, is_lenient)

        if value is None:
            return "None"
        if (array := _as_array(value)) is not None:
            if array.dtype.kind == "O":
                return _listed([of(item, "[]") for item in array.ravel()], f"{array.shape}")
            kind = KINDS[array.dtype.kind]
            # It is copied, as the callable may write its next answer over this one.
            self._values.setdefault(f"{path} ({kind})", []).append(array.flatten())
            return kind + (str(list(array.shape)) if array.ndim else "")
        if (parts := _parts_of(value)) is None or depth > DEEPEST:
            if is_lenient:
                return type(value).__name__
            raise PacelineError(
                f"`{path}` is a {type(value).__name__}, which cannot be compared: return arrays, "
                "numbers and text, in any lists, tuples, dicts or dataclasses"
            )
        if isinstance(parts, Mapping):
            is_table = len(parts) > MOST_NAMED_KEYS
            keys = sorted(parts, key=str)
            forms = (f"{key}: {of(parts[key], '[]' if is_table else f'.{key}')}" for key in keys)
            return "{" + ", ".join(forms) + "}"
        has_fields = isinstance(parts, tuple) and len(parts) <= MOST_TUPLE_FIELDS
        return _listed([of(item, f"[{i}]" if has_fields else "[]") for i, item in enumerate(parts)])


def _listed(forms: list[str], shape: str = "") -> str:
    is_even = len(forms) > 1 and len(set(forms)) == 1
    return f"{shape}[{f'{len(forms)} of {forms[0]}' if is_even else ', '.join(forms)}]"


def _as_array(value: Any) -> np.ndarray | None:
    if isinstance(value, AS_TEXT):
        return np.array(str(value))
    if isinstance(value, (bytes, bytearray)):
        return np.frombuffer(value, np.uint8)
    if isinstance(value, numbers.Integral) and abs(int(value)) >= 2**63:
        return np.array(str(value))
    if hasattr(value, "detach") and hasattr(value, "is_floating_point"):
        tensor = value.detach().cpu()
        # NumPy has no bfloat16.
        return (tensor.double() if tensor.is_floating_point() else tensor).numpy()
    if hasattr(value, "columns") or not (
        isinstance(value, (str, int, float, complex))
        or hasattr(value, "__array__")
        or hasattr(value, "__array_interface__")
    ):
        return None
    array = np.asarray(value)
    if array.dtype.kind == "V" and not array.dtype.names and "float" in array.dtype.name:
        return array.astype(float)
    return array if array.dtype.kind in (*KINDS, "O") else array.astype(str)


def _parts_of(value: Any) -> Mapping[Any, Any] | Sequence[Any] | None:
    if hasattr(value, "_asdict"):
        return dict(value._asdict())
    if isinstance(value, (Mapping, Sequence)):
        return value
    if isinstance(value, Set):
        return sorted(value, key=repr)
    if hasattr(value, "columns"):
        return {name: value[name] for name in value.columns}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "toarray"):
        return (value.toarray(),)
    # An iterator inside the result would do its work after the timed call.
    if isinstance(value, Iterator) or callable(value):
        return None
    public = {k: v for k, v in getattr(value, "__dict__", {}).items() if not k.startswith("_")}
    return public or None


def _widest(array: np.ndarray) -> np.ndarray:
    widest = {"f": np.float64, "c": np.complex128, "i": np.int64, "u": np.int64}
    return array.astype(widest.get(array.dtype.kind, array.dtype), copy=False)
