"""Short digests and readable slugs for artifacts' paths."""

import dataclasses
import functools
import hashlib
import json
import re
from typing import Any

from paceline.plan.code import ENTRIES, PACKAGE, files_of, text_of

__all__ = ["PACKAGE", "STAGE_CODE", "code_digest", "digest", "slug"]

# The source that determines each stage's product.
STAGE_CODE: dict[str, tuple[str, ...]]


def __getattr__(name: str) -> object:
    """Found on first use, since most processes plan nothing."""
    if name == "STAGE_CODE":
        return {stage: files_of(stage) for stage in ENTRIES}
    raise AttributeError(name)


def digest(value: object) -> str:
    """Of plain data and dataclasses. Fields with `compare=False` are left out."""
    text = json.dumps(value, sort_keys=True, default=_compared_fields)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def slug(*parts: str) -> str:
    """For the eye only: it loses information, so a digest always follows it."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", "-".join(parts))[:80].strip("-.") or "x"


@functools.cache
def code_digest(stage: str) -> str:
    return digest([text_of(name) for name in files_of(stage)])


def _compared_fields(value: Any) -> dict[str, object]:
    return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.compare}
