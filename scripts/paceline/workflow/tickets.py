"""What a cluster's jobs know of the plan.

Snakemake reads the Snakefile again in each of them. Planning again there could need the network,
or find that the config has since been edited.
"""

import hashlib
import io
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from paceline.credentials import redact
from paceline.plan.jobs import Job
from paceline.store import RESULTS, Store, write_whole

FOLDER = RESULTS / "jobs" / "plans"
VARIABLE = "PACELINE_TICKET"
Key = tuple[str, str]


@dataclass(frozen=True)
class Ticket:
    store: Store
    jobs: dict[Key, Job[Any]]
    resource_names: list[str]
    # Those to make again, even if their product is there.
    afresh: frozenset[Key] = frozenset()

    def save(self) -> Path:
        content = io.BytesIO()
        _Redacting(content).dump(self)
        path = FOLDER / f"{hashlib.sha256(content.getvalue()).hexdigest()[:12]}.pickle"
        write_whole(path, content.getvalue())
        return path


def load(path: Path) -> Ticket:
    with path.open("rb") as file:
        return _Redacted(file).load()


class _Redacting(pickle.Pickler):
    """The jobs that need credentials all run where the workflow was started."""

    def persistent_id(self, value: object) -> str | None:
        has_secret = isinstance(value, str) and "@" in value and redact(value) != value
        return redact(str(value)) if has_secret else None


class _Redacted(pickle.Unpickler):
    def persistent_load(self, text: Any) -> Any:
        return text
