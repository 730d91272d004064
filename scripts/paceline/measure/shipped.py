"""Which file of a cell a user would ship."""

from pathlib import Path
from typing import NamedTuple

from paceline.plan.jobs import Run
from paceline.plugins.records import EXAMPLE
from paceline.plugins.requests import Export, Source
from paceline.prepare.models.download import model_path
from paceline.store.artifacts import MANIFEST, Artifact
from paceline.store.records import CompileFacts, ExportFacts
from paceline.support.files import files_under


class Shipped(NamedTuple):
    path: Path
    # The cell was compiled for one shape alone.
    is_fixed: bool

    @property
    def files(self) -> list[Path]:
        """List the file and all that lies beside it, such as its weights or its engines."""
        folder = self.path.parent
        names = (Path(name) for name in files_under(folder))
        return [folder / name for name in names if name.parts[0] not in (MANIFEST, EXAMPLE)]


def shipped_by(compiled: Artifact[Run]) -> Shipped:
    facts, export = compiled.facts(CompileFacts), compiled.need("export", Export)
    path = compiled.folder / (facts.shipped or facts.file)
    if facts.ships_source and export.spec.is_ready:
        # Our export has its weights in a file of their own, which a runtime maps and never reads.
        path = model_path(export.need("download", Source))
    elif facts.ships_source:
        path = export.folder / export.facts(ExportFacts).file
    return Shipped(path, "inputs" in compiled.job.needs)
