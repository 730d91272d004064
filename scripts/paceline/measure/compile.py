"""The compile stage: a graph, optimised by the branch's own runtime."""

from pathlib import Path

from paceline.measure.stack import stack_of
from paceline.plan.jobs import Run
from paceline.plugins.records import INPUTS, GraphInfo, TransformerHints
from paceline.plugins.requests import Export, Source
from paceline.prepare.models.download import model_path
from paceline.store.artifacts import Artifact
from paceline.store.records import CompileFacts, ExportFacts
from paceline.support.errors import PacelineError

# Fused operators have these in their names.
FUSION_MARKS = ("Attention", "Gelu", "LayerNormalization", "Fused", "BiasSoftmax", "Rotary")
SHARED = "shared"
CONTROL_FLOW = {"If", "Loop", "Scan", "SequenceMap"}


def compile_model(artifact: Artifact[Run], folder: Path) -> CompileFacts:
    export, spec = artifact.need("export"), artifact.spec
    exported, graph = export.facts(ExportFacts), graph_info(artifact)
    graph["shared_folder"] = str(artifact.store.cache.absolute() / SHARED)
    with stack_of(artifact).start(spec.timeout_s) as worker:
        compiled = worker.compile(spec.device, graph, str(folder.absolute()))
    facts = CompileFacts.model_validate({**compiled, "fusions": {}})
    if facts.shipped == graph["path"]:
        facts.ships_source, facts.shipped = True, ""
    if "optimised_graph" in compiled:
        _require_precision(folder / compiled["optimised_graph"], spec.device["precision"])
        facts.fusions = _fusions(folder / compiled["optimised_graph"])
        facts.fused_attention = sum(n for name, n in facts.fusions.items() if "Attention" in name)
    was_expected = exported.encoder and compiled.get("fuses_attention") and not facts.warnings
    if was_expected and not facts.fused_attention:
        is_sdpa = exported.recipe.get("attention") == "sdpa"
        hint = "try `attention: eager`" if is_sdpa else "this runtime does not know its pattern"
        facts.warnings.append(f"no attention was fused: {hint}")
    return facts


def graph_info(artifact: Artifact[Run]) -> GraphInfo:
    export = artifact.need("export", Export)
    exported = export.facts(ExportFacts)
    graph = GraphInfo(
        path=str(export.folder.absolute() / exported.file),
        ir_version=exported.ir_version,
        opset=exported.opset,
        precision=exported.precision,
        transformer=None,
        inputs=None,
        is_ready=export.spec.is_ready,
        is_fragile=_is_fragile(exported),
    )
    if exported.saved_ir_version:
        graph["saved"] = str(model_path(export.need("download", Source)))
        graph["saved_ir_version"] = exported.saved_ir_version
    if exported.encoder:
        heads, hidden_size = exported.encoder
        graph["transformer"] = TransformerHints(heads=heads, hidden_size=hidden_size)
    if "inputs" in artifact.job.needs:
        graph["inputs"] = str(artifact.need("inputs").folder.absolute() / INPUTS)
    return graph


def _require_precision(graph: Path, asked: str) -> None:
    """A provider that lacks fp16 kernels is given fp32 weights, and still reports no fault."""
    from paceline.prepare.models.graphs import read_graph, weights_precision

    if asked == "fp16" and graph.exists() and weights_precision(read_graph(graph)) == "fp32":
        raise PacelineError("most of the compiled graph's weights are in fp32, not fp16")


def _fusions(graph: Path) -> dict[str, int]:
    from paceline.prepare.models.graphs import operator_counts, read_graph

    operators = operator_counts(read_graph(graph)) if graph.exists() else {}
    return {name: n for name, n in operators.items() if any(m in name for m in FUSION_MARKS)}


def _is_fragile(exported: ExportFacts) -> bool:
    """Return True if ONNX Runtime's optimised copy of the graph may not load again.

    It saves a subgraph's weights twice, and lists dropped IR 3 weights as inputs.
    """
    return bool(CONTROL_FLOW & exported.operators.keys()) or exported.ir_version == 3
