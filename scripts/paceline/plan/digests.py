"""Short digests and readable slugs for artifacts' paths."""

import dataclasses
import functools
import hashlib
import json
import re
from typing import Any

from paceline.plan.code import code_of, files_of, text_of
from paceline.plugins.loading import PluginSource


def digest(value: object) -> str:
    """Digest plain data and dataclasses, leaving out fields that have `compare=False`."""
    text = json.dumps(value, sort_keys=True, default=_compared_fields)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def slug(*parts: str) -> str:
    """Make a readable name for a path. It loses information, so a digest always follows it."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", "-".join(parts))[:80].strip("-.") or "x"


@functools.cache
def code_digest(stage: str) -> str:
    return digest([text_of(name) for name in files_of(stage)])


@functools.cache
def plugin_digest(source: PluginSource) -> str:
    return digest(code_of(source))


def _compared_fields(value: Any) -> dict[str, object]:
    return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.compare}
