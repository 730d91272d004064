"""A ready GGUF file has no source, so the baseline's engine gives its tokens and its answers."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from paceline.measure.process import Worker
from paceline.measure.stack import stack_of
from paceline.plan.jobs import Run
from paceline.plugins.records import EXPECTED, INPUTS
from paceline.plugins.scenario import SINGLE
from paceline.prepare.models.further_inputs import folders_of_sets
from paceline.store.artifacts import Artifact
from paceline.store.records import ExportFacts, ReferenceFacts


@contextmanager
def engine_of(artifact: Artifact[Run], inputs: Path, scenario: str = SINGLE) -> Iterator[Worker]:
    export = artifact.need("export")
    with stack_of(artifact).start(artifact.spec.timeout_s) as worker:
        model = export.folder / export.facts(ExportFacts).file
        worker.load(artifact.spec.device, str(model), str(inputs), None, scenario)
        yield worker


def engine_reference(artifact: Artifact[Run], folder: Path) -> ReferenceFacts:
    given = artifact.need("inputs").folder
    with engine_of(artifact, given / INPUTS, artifact.spec.scenario) as worker:
        for source in (given, *folders_of_sets(given).values()):
            (own := folder / source.relative_to(given)).mkdir(parents=True, exist_ok=True)
            worker.save_prompts(str(source / INPUTS), str(own / INPUTS))
            worker.feed([str(own / INPUTS)])
            worker.save_outputs(str(own / EXPECTED))
    return ReferenceFacts()
