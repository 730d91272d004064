"""The inputs stage: what every branch is fed and, for a PyTorch model, what it should answer."""

from pathlib import Path

from paceline.models.download import FILES
from paceline.models.graph_inputs import concrete_shapes, seeded_input
from paceline.plan.jobs import Inputs
from paceline.records import ExportFacts, Facts
from paceline.store import EXPECTED, INPUTS, MODEL, Artifact
from paceline.worker.arrays import load_arrays, save_arrays


def inputs(artifact: Artifact[Inputs], folder: Path) -> Facts:
    make = _for_graph if "export" in artifact.job.needs else _for_pytorch
    make(artifact, folder)
    return Facts()


def _for_pytorch(artifact: Artifact[Inputs], folder: Path) -> None:
    from paceline.models.tasks import load_task

    download, spec = artifact.need("download"), artifact.spec
    task = load_task(download.folder / FILES, spec.names, "eager", download.spec.trust_remote_code)
    arrays = task.inputs(spec.shape)
    save_arrays(folder / INPUTS, arrays)
    save_arrays(folder / EXPECTED, task.run(arrays))


def _for_graph(artifact: Artifact[Inputs], folder: Path) -> None:
    from paceline.models.graphs import lookup_table_sizes, read_graph

    export = artifact.need("export")
    tensors = export.facts(ExportFacts).inputs
    shapes = concrete_shapes(tensors, artifact.spec.shape)
    tables = lookup_table_sizes(read_graph(export.folder / MODEL))
    arrays = {t.name: seeded_input(t, shapes[t.name], tables.get(t.name)) for t in tensors}
    if "like" in artifact.job.needs and artifact.need("like").ok:
        # A branch with a graph of its own still gets the baseline's values.
        baseline = load_arrays(artifact.need("like").folder / INPUTS)
        if len(baseline) == len(arrays) and baseline.keys() != arrays.keys():
            baseline = dict(zip(arrays, baseline.values(), strict=True))
        for name in arrays.keys() & baseline.keys():
            if baseline[name].shape == arrays[name].shape:
                arrays[name] = baseline[name].astype(arrays[name].dtype)
    save_arrays(folder / INPUTS, arrays)
