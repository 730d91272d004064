"""ONNX Runtime's session config keys. The runtime silently ignores a key that it does not know."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Iterator, Mapping
from pathlib import Path

KEYS = Path(__file__).with_name("session_keys.txt")
# A key at least this similar to a known one is taken for a typo, and not for a newer key.
SLIP_LIKENESS = 0.9


def session_problems(entries: Mapping[str, str]) -> Iterator[str]:
    for key, value in entries.items():
        if _kinds().get(key) == "switch" and value not in ("0", "1"):
            yield f'`{key}` must be "0" or "1", not {value!r}'
        elif key not in _kinds() and (meant := _meant(key)):
            yield f"unknown key `{key}`; did you mean `{meant}`?"


def unknown_keys(entries: Mapping[str, str]) -> list[str]:
    return [key for key in entries if key not in _kinds()]


def _meant(key: str) -> str | None:
    whole = [known for known in _kinds() if known.endswith(f".{key}")]
    return next(
        iter(whole or difflib.get_close_matches(key.lower(), _kinds(), 1, SLIP_LIKENESS)), None
    )


@functools.cache
def _kinds() -> dict[str, str]:
    lines = KEYS.read_text(encoding="utf-8").splitlines()
    return dict(line.split() for line in lines if not line.startswith("#"))
