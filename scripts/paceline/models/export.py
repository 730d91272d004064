"""The export stage: one checked ONNX file with its weights beside it, or a torch program."""

import sys
import tempfile
from pathlib import Path
from typing import Any

import onnx

from paceline.branches.environment import VENV, interpreter
from paceline.models import graphs
from paceline.models.download import FILES, GRAPH
from paceline.models.lent import library_folder
from paceline.plan.jobs import Environment, Export, Source
from paceline.plugins.records import CALLABLE
from paceline.store.artifacts import EXAMPLE, INPUTS, MODEL, Artifact
from paceline.store.records import ExportFacts, Record, TensorInfo
from paceline.support.commands import run_logged, tool_variables, variables_set_by
from paceline.support.errors import PacelineError
from paceline.support.factories import PROJECT
from paceline.support.paths import PACKAGE

PROGRAM, DESCRIPTION = "model.pt2", "callable.json"
# Small tensors stay inline: ONNX Runtime cannot infer shapes from external ones (a Split's sizes).
LARGEST_INLINE_BYTES = 1 << 16
# The host's path is appended, so that the exporter's own packages come first.
RUN = "import sys; sys.path.append(sys.argv.pop(1)); {}; main()"
EXPORTER = "from paceline.models.torch_export import main"
FACTORY = "from paceline.models.factory import main"
OF_A_CALLABLE = "from paceline.runtimes.python.export import main"


class ExportRequest(Record):
    spec: Export
    folder: Path
    source: Source
    graph: Path
    reply: Path
    # A factory writes its example in this folder, and takes the baseline's values if they fit.
    example: Path | None = None
    baseline_inputs: Path | None = None
    # Its code must lie in this environment, unless that is the user's own.
    venv: Path | None = None
    # This folder holds the package whose layers the model is built from.
    library: Path | None = None


class Exported(Record):
    encoder: tuple[int, int] | None = None
    versions: dict[str, str] = {}
    inputs: list[str] = []
    warnings: list[str] = []
    left_out: list[str] = []
    missing: list[str] = []
    error: str = ""
    is_unseeded: bool = False
    examples: int = 0
    not_callable: str = ""


def export(artifact: Artifact[Export], folder: Path) -> ExportFacts:
    ways = {"torch": _export_program, CALLABLE: _export_callable}
    return ways.get(artifact.spec.exporter or "", _export_graph)(artifact, folder)


def _export_callable(artifact: Artifact[Export], folder: Path) -> ExportFacts:
    """A module is no failure here, since the planner runs this job to tell one from a callable."""
    exported = _run_exporter(artifact, folder / DESCRIPTION, folder)
    return ExportFacts(
        **exported.model_dump(include={"warnings", "is_unseeded", "examples", "not_callable"}),
        file=DESCRIPTION,
        precision=artifact.spec.precision,
        operators={},
        inputs=[],
    )


def _export_program(artifact: Artifact[Export], folder: Path) -> ExportFacts:
    exported = _run_exporter(artifact, folder / PROGRAM, folder)
    return ExportFacts(
        is_unseeded=exported.is_unseeded,
        file=PROGRAM,
        precision=artifact.spec.precision,
        operators={},
        inputs=[TensorInfo(name=name, dtype="", dims=None) for name in exported.inputs],
        recipe=_recipe(artifact.spec, exported),
        left_out=exported.left_out,
        missing=exported.missing,
        warnings=exported.warnings,
    )


def _export_graph(artifact: Artifact[Export], folder: Path) -> ExportFacts:
    spec, download = artifact.spec, artifact.need("download", Source)
    is_ready = download.spec.kind == "graph"
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        if is_ready:
            original, exported = download.folder / FILES / GRAPH, Exported()
        else:
            original = Path(scratch, MODEL)
            exported = _run_exporter(artifact, original, folder)
        model = graphs.read_graph(original)
        _require_opset(spec, graphs.opset_of(model))
        onnx.load_external_data_for_model(model, str(original.parent))
    saved_ir_version = model.ir_version if is_ready else None
    model.ir_version = graphs.lowest_lossless_ir(model)
    layout: dict[str, Any] = {"size_threshold": LARGEST_INLINE_BYTES} if is_ready else {}
    onnx.save(model, folder / MODEL, save_as_external_data=True, location=f"{MODEL}.data", **layout)
    model = graphs.read_graph(folder / MODEL)
    facts = ExportFacts(
        file=MODEL,
        opset=graphs.opset_of(model),
        ir_version=model.ir_version,
        precision=graphs.precision_of(model),
        operators=graphs.operator_counts(model),
        inputs=graphs.input_infos(model),
        saved_ir_version=saved_ir_version,
        is_unseeded=exported.is_unseeded,
        encoder=exported.encoder,
        recipe=_recipe(spec, exported),
        left_out=exported.left_out,
        missing=exported.missing,
        warnings=exported.warnings,
    )
    if is_ready and _looks_like_encoder(facts):
        facts.encoder = (0, 0)
    try:
        onnx.checker.check_model(folder / MODEL)
    except onnx.checker.ValidationError as error:
        # Runtimes accept more than the checker does, so a ready graph only gets a warning.
        complaint = f"the ONNX checker rejects the graph: {str(error).splitlines()[0]}"
        if not is_ready:
            raise PacelineError(complaint) from error
        facts.warnings.append(complaint)
    return facts


def _recipe(spec: Export, exported: Exported) -> dict[str, str]:
    recipe = {
        "task": spec.task,
        "exporter": spec.exporter,
        "attention": spec.attention,
        "dynamic axes": ", ".join(spec.dynamic_axes),
        **exported.versions,
    }
    return {key: value for key, value in recipe.items() if value}


def _run_exporter(artifact: Artifact[Export], graph: Path, folder: Path) -> Exported:
    download = artifact.need("download", Source)
    request = ExportRequest(
        spec=artifact.spec,
        folder=download.folder / FILES,
        source=download.spec,
        graph=graph.absolute(),
        reply=graph.absolute().with_name("reply.json"),
        library=library_folder(artifact),
    )
    has_own = "exporter" in artifact.job.needs
    python = interpreter(artifact.need("exporter", Environment)) if has_own else sys.executable
    if artifact.spec.factory:
        _run_factory(artifact, request, folder)
    else:
        run_logged("the exporter", *_command(python, EXPORTER, request))
    exported = Exported.model_validate_json(request.reply.read_bytes())
    if exported.error:
        raise PacelineError(exported.error)
    return exported


def _run_factory(artifact: Artifact[Export], request: ExportRequest, folder: Path) -> None:
    code = artifact.need("exporter", Environment)
    request.example = folder.absolute() / EXAMPLE
    request.example.mkdir()
    request.venv = venv_of(code)
    if "like" in artifact.job.needs and (baseline := artifact.need("like")).ok:
        request.baseline_inputs = baseline.folder.absolute() / INPUTS
    run_own_code(code, OF_A_CALLABLE if artifact.spec.exporter == CALLABLE else FACTORY, request)


def venv_of(code: Artifact[Environment]) -> Path | None:
    """Give the folder in which a factory's code must lie, unless the environment is the user's."""
    return None if code.spec.is_own else code.folder.absolute()


def run_own_code(code: Artifact[Environment], program: str, request: Record) -> None:
    """Run a program that calls a factory. `program` is the statement that imports its `main`."""
    variables = tool_variables() | variables_set_by(code.spec.setup)
    own = code.folder / VENV / PROJECT
    # In the folder of the run, every branch would read the working tree's files by relative paths.
    with tempfile.TemporaryDirectory() as empty:
        command = _command(interpreter(code), program, request)
        folder = own if own.is_dir() else Path(empty)
        run_logged("the factory", *command, variables=variables, folder=folder)


def _command(python: str, program: str, request: Record) -> list[str]:
    return [python, "-P", "-c", RUN.format(program), str(PACKAGE.parent), request.model_dump_json()]


def _require_opset(spec: Export, found: int) -> None:
    if spec.opset in (None, found):
        return
    if spec.exporter:
        raise PacelineError(
            f"opset {spec.opset} was asked for, but the {spec.exporter} exporter wrote opset "
            f"{found}: remove `exporter`, or choose an opset that it can write"
        )
    raise PacelineError(
        f"opset {spec.opset} was asked for, but the ready graph has opset {found}: remove `opset`"
    )


def _looks_like_encoder(facts: ExportFacts) -> bool:
    names = [tensor.name for tensor in facts.inputs]
    has_attention = bool({"Softmax", "Attention"} & facts.operators.keys())
    return has_attention and "input_ids" in names and not any("past" in name for name in names)
