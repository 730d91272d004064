"""The export stage: a model in the format that a runtime takes. ONNX is checked and tidied."""

import gc
import tempfile
from pathlib import Path
from typing import Any

import onnx

from paceline.config.packages import package_name
from paceline.plugins.records import EXAMPLE, MODEL, ONNX
from paceline.plugins.requests import Export, Exported
from paceline.prepare.models import graphs
from paceline.prepare.models.calling import call, kind_of
from paceline.store.artifacts import Artifact
from paceline.store.records import EnvironmentFacts, ExportFacts
from paceline.support.errors import PacelineError

# Small tensors stay inline: ONNX Runtime cannot infer shapes from external ones (a Split's sizes).
LARGEST_INLINE_BYTES = 1 << 16


def export(artifact: Artifact[Export], folder: Path) -> ExportFacts:
    spec = artifact.spec
    if spec.format != ONNX:
        return _exported(artifact, folder)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        facts = _exported(artifact, Path(scratch))
        model = graphs.read_graph(original := Path(scratch, facts.file))
        _require_opset(spec, graphs.opset_of(model))
        onnx.load_external_data_for_model(model, str(original.parent))
        if (example := Path(scratch, EXAMPLE)).exists():
            example.rename(folder / EXAMPLE)
    facts.saved_ir_version = model.ir_version if spec.is_ready else None
    model.ir_version = graphs.lowest_lossless_ir(model)
    layout: dict[str, Any] = {"size_threshold": LARGEST_INLINE_BYTES} if spec.is_ready else {}
    onnx.save(model, folder / MODEL, save_as_external_data=True, location=f"{MODEL}.data", **layout)
    model = graphs.read_graph(folder / MODEL)
    facts.file, facts.opset, facts.ir_version = MODEL, graphs.opset_of(model), model.ir_version
    facts.precision, facts.operators = graphs.precision_of(model), graphs.operator_counts(model)
    facts.inputs = graphs.input_infos(model)
    if spec.is_ready and _looks_like_encoder(facts):
        facts.encoder = (0, 0)
    try:
        onnx.checker.check_model(folder / MODEL)
    except onnx.checker.ValidationError as error:
        # Runtimes accept more than the checker does, so a ready graph only gets a warning.
        complaint = f"the ONNX checker rejects the graph: {str(error).splitlines()[0]}"
        if not spec.is_ready:
            raise PacelineError(complaint) from error
        facts.warnings.append(complaint)
    return facts


def _exported(artifact: Artifact[Export], folder: Path) -> ExportFacts:
    spec, answer = artifact.spec, call(artifact, "export", folder)
    # A PyTorch model has cycles, which would keep it in memory beside its graph.
    gc.collect()
    found = vars(answer) if isinstance(answer, Exported) else answer
    path = folder.absolute() / found["file"] if isinstance(found, dict) else None
    # An ONNX file is copied afterwards, so only that may lie elsewhere.
    is_placed = path and (spec.format == ONNX or path.is_relative_to(folder.absolute()))
    if not (path and is_placed and (path.exists() or found["not_callable"])):
        rule = "`export` must return an Exported that names a file in its folder"
        raise PacelineError(f"the kind `{spec.kind.name}` breaks the protocol: {rule}")
    recipe = {
        "task": spec.task,
        "exporter": spec.exporter,
        "attention": spec.attention,
        "dynamic axes": ", ".join(spec.dynamic_axes),
        **found["versions"],
    }
    if packages := kind_of(spec.kind).packages:
        installed = artifact.need("exporter").facts(EnvironmentFacts).packages
        recipe |= {f"{name} (export)": installed.get(name) for name in map(package_name, packages)}
    facts = ExportFacts(**found | {"precision": found["precision"] or spec.precision})
    facts.file = str(path if spec.format == ONNX else path.relative_to(folder.absolute()))
    facts.recipe = {key: value for key, value in recipe.items() if value}
    return facts


def _require_opset(spec: Export, found: int) -> None:
    if spec.opset is None or found == spec.opset or (spec.may_be_older and found < spec.opset):
        return
    how = f"the ready graph has opset {found}: remove `opset`"
    if not spec.is_ready:
        hint = "remove `exporter`, or " if spec.exporter else ""
        how = f"the {spec.exporter or spec.kind.name} exporter wrote opset {found}: {hint}"
        how += "choose an opset that it can write"
    raise PacelineError(f"opset {spec.opset} was asked for, but {how}")


def _looks_like_encoder(facts: ExportFacts) -> bool:
    names = [tensor.name for tensor in facts.inputs]
    has_attention = bool({"Softmax", "Attention"} & facts.operators.keys())
    return has_attention and "input_ids" in names and not any("past" in name for name in names)
