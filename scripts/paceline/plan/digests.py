"""Short digests and readable slugs for artifacts' paths."""

import dataclasses
import functools
import hashlib
import json
import re
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parent.parent
WORKER = ("worker/**/*.py", "measure/process.py", "measure/stack.py")
TASKS = ("models/tasks/*.py", "plan/tasks.py", "models/padding.py", "models/sample_text.txt")
HEAT = (
    "measure/contender.py",
    "measure/turns.py",
    "measure/warmup.py",
    "measure/affinity.py",
    *WORKER,
)
# The source that determines each stage's product. Snakemake does not see edits to modules.
STAGE_CODE = {
    "download": ("models/download.py",),
    "export": ("models/export.py", "models/torch_export.py", "models/graphs.py", *TASKS),
    "inputs": ("models/inputs.py", "models/graph_inputs.py", "models/user_files.py", *TASKS),
    "corpus": ("models/corpus.py", "models/texts.py", *TASKS),
    "build": ("branches/build.py",),
    "environment": ("branches/environment.py",),
    "compile": ("measure/compile.py", *WORKER),
    "reference": ("measure/verify.py", *WORKER),
    "verify": ("measure/verify.py", "measure/accuracy.py", *WORKER),
    "quality": ("measure/quality.py", "measure/loss.py", *WORKER),
    # Stored pairs are added to, so they must have been taken and looked at by the same rules.
    "time": (
        "measure/heat.py",
        "measure/stopping.py",
        "measure/verdicts.py",
        "measure/slices.py",
        "measure/statistics.py",
        "measure/energy.py",
        "averages.py",
        *HEAT,
    ),
    "extend": ("workflow/extension.py",),
    "profile": (
        "measure/profile.py",
        "traces/readers.py",
        "traces/attribution.py",
        "traces/timeline.py",
        *HEAT,
    ),
    "report": ("report/*.py", "report/templates/*", "measure/*.py", "traces/*.py", "averages.py"),
}


def digest(value: object) -> str:
    """Of plain data and dataclasses. Fields with `compare=False` are left out."""
    text = json.dumps(value, sort_keys=True, default=_compared_fields)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def slug(*parts: str) -> str:
    """For the eye only: it loses information, so a digest always follows it."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", "-".join(parts))[:80].strip("-.") or "x"


@functools.cache
def code_digest(stage: str) -> str:
    files = sorted({path for pattern in STAGE_CODE[stage] for path in PACKAGE.glob(pattern)})
    return digest([path.read_text(encoding="utf-8") for path in files])


def _compared_fields(value: Any) -> dict[str, object]:
    return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.compare}
