"""The compile stage: a graph, optimised by the branch's own runtime."""

from pathlib import Path

from paceline.branches.environment import interpreter
from paceline.measure.process import Worker
from paceline.models.graphs import operator_counts, read_graph
from paceline.plan.jobs import Run
from paceline.records import CompileFacts, ExportFacts
from paceline.store import MODEL, Artifact
from paceline.worker.protocol import GraphInfo, TransformerHints

# Fused operators have these in their names.
FUSION_MARKS = ("Attention", "Gelu", "LayerNormalization", "Fused", "BiasSoftmax", "Rotary")


def compile_model(artifact: Artifact[Run], folder: Path) -> CompileFacts:
    export, spec = artifact.need("export"), artifact.spec
    exported = export.facts(ExportFacts)
    graph = GraphInfo(
        path=str(export.folder.absolute() / MODEL),
        ir_version=exported.ir_version,
        opset=exported.opset,
        transformer=None,
    )
    if exported.encoder:
        heads, hidden_size = exported.encoder
        graph["transformer"] = TransformerHints(heads=heads, hidden_size=hidden_size)
    with Worker(interpreter(artifact.need("environment")), spec.timeout_s) as worker:
        compiled = worker.compile(spec.device, graph, str(folder.absolute()))
    operators = operator_counts(read_graph(folder / compiled["file"]))
    fusions = {name: n for name, n in operators.items() if any(m in name for m in FUSION_MARKS)}
    facts = CompileFacts(**compiled, fusions=fusions)
    if exported.encoder and not any("Attention" in name for name in fusions):
        is_sdpa = exported.recipe.get("attention") == "sdpa"
        hint = "try `attention: eager`" if is_sdpa else "this runtime does not know its pattern"
        if spec.device["options"]["fusion"] and not facts.warnings:
            facts.warnings.append(f"no attention was fused: {hint}")
    return facts
