"""The compile stage: a graph, optimised by the branch's own runtime."""

from pathlib import Path

from paceline.measure.stack import stack_of
from paceline.plan.jobs import Run
from paceline.records import CompileFacts, ExportFacts
from paceline.store import INPUTS, MODEL, Artifact
from paceline.worker.protocol import GraphInfo, TransformerHints

# Fused operators have these in their names.
FUSION_MARKS = ("Attention", "Gelu", "LayerNormalization", "Fused", "BiasSoftmax", "Rotary")
CONTROL_FLOW = {"If", "Loop", "Scan", "SequenceMap"}


def compile_model(artifact: Artifact[Run], folder: Path) -> CompileFacts:
    export, spec = artifact.need("export"), artifact.spec
    exported = export.facts(ExportFacts)
    graph = GraphInfo(
        path=str(export.folder.absolute() / exported.file),
        ir_version=exported.ir_version,
        opset=exported.opset,
        precision=exported.precision,
        transformer=None,
        inputs=None,
        is_ready=export.need("download").spec.kind == "graph",
        is_fragile=_is_fragile(exported),
    )
    if exported.encoder:
        heads, hidden_size = exported.encoder
        graph["transformer"] = TransformerHints(heads=heads, hidden_size=hidden_size)
    if "inputs" in artifact.job.needs:
        graph["inputs"] = str(artifact.need("inputs").folder.absolute() / INPUTS)
    with stack_of(artifact).start(spec.timeout_s) as worker:
        compiled = worker.compile(spec.device, graph, str(folder.absolute()))
    device = artifact.job.device
    # The others fuse inside their own formats.
    if not device or device.runtime != "onnxruntime" or device.builds_engines:
        return CompileFacts(**compiled, fusions={})
    from paceline.models.graphs import operator_counts, read_graph

    operators = operator_counts(read_graph(folder / MODEL)) if (folder / MODEL).exists() else {}
    fusions = {name: n for name, n in operators.items() if any(m in name for m in FUSION_MARKS)}
    facts = CompileFacts(**compiled, fusions=fusions)
    if exported.encoder and not any("Attention" in name for name in fusions):
        is_sdpa = exported.recipe.get("attention") == "sdpa"
        hint = "try `attention: eager`" if is_sdpa else "this runtime does not know its pattern"
        if spec.device["options"]["fusion"] and device.precision != "int8" and not facts.warnings:
            facts.warnings.append(f"no attention was fused: {hint}")
    return facts


def _is_fragile(exported: ExportFacts) -> bool:
    """ONNX Runtime saves a subgraph's weights twice, and lists dropped IR 3 weights as inputs."""
    return bool(CONTROL_FLOW & exported.operators.keys()) or exported.ir_version == 3
