"""Compile and load a model with ONNX Runtime. Only a worker imports this."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime as ort

from paceline.plugins import cards, vulkan
from paceline.plugins.records import Absent, Card, Compiled, DeviceSettings, GraphInfo, Refusal
from paceline.plugins.runtime import Session
from paceline.runtimes.onnxruntime import OnnxRuntime, providers, rewrites
from paceline.runtimes.onnxruntime.sessions import session_for
from paceline.support.arrays import load_arrays

OPTIMIZATION_LEVELS = {
    "none": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
MODEL = "model.onnx"
ENGINES = "engines"
# A graph in a folder of this name is optimised as it loads.
UNOPTIMISED = "unoptimised"
# This folder holds a graph that was converted to another precision or IR version, to be shipped.
CONVERTED = "converted"
# These are protobuf: the tag of `ir_version`, and a model of opset 7 with no nodes.
IR_VERSION_FIELD, EMPTY_MODEL = 0x08, bytes.fromhex("3a03120167 42021007")
NO_LIBRARY = (
    "the log names the library that it lacks; put that on LD_LIBRARY_PATH, load it with `setup`, "
    "or add the extras `[cuda,cudnn]`"
)
NO_ADAPTER = "it does not take this Vulkan driver, as it does not take Mesa 22; install a newer one"


def compile(device: DeviceSettings, graph: GraphInfo, folder: Path) -> Compiled:
    start = time.perf_counter()
    _require(device)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        source, warnings = rewrites.rewrite(device, graph, Path(scratch))
        is_as_saved = graph.get("is_ready") and source == graph["path"]
        try:
            # WebGPU changes the layout of convolutions, into operators that no file may hold.
            if is_as_saved or graph.get("is_fragile") or device["target"] == "webgpu":
                file = _keep_unoptimised(device, Path(source), folder)
            else:
                file = _save_optimised(device, source, folder)
        except Exception as error:
            _explain_too_new(graph, str(error))
            raise
        if device["target"] in providers.ENGINE_BUILDERS:
            (folder / file).with_name(ENGINES).mkdir()
            _build_engines(device, graph, folder / file)
        compiled = Compiled(file=file, seconds=time.perf_counter() - start, warnings=warnings)
        if device["target"] not in providers.ENGINE_BUILDERS:
            compiled["shipped"] = _shipped(device, graph, Path(source), folder)
    # An engine builder fuses inside its own format, so it has no optimised graph to inspect.
    if device["target"] not in providers.ENGINE_BUILDERS:
        compiled["optimised_graph"] = MODEL
        is_quantized = device["precision"] in ("int8", "int4")
        compiled["fuses_attention"] = device["options"]["fusion"] and not is_quantized
    return compiled


def load(
    device: DeviceSettings, model: str, inputs: dict[str, np.ndarray], trace_folder: str | None
) -> Session:
    card = _require(device)
    is_unoptimised = Path(model).parent.name == UNOPTIMISED
    options = _session_options(
        device, device["options"]["optimization"] if is_unoptimised else "none"
    )
    if trace_folder:
        options.enable_profiling = True
        options.profile_file_prefix = os.path.join(trace_folder, f"trace-{os.getpid()}")
    return session_for(_open(device, model, options), device, card)


def load_shipped(device: DeviceSettings, model: str, inputs: dict[str, np.ndarray]) -> Session:
    """Optimise the graph as it loads. Engines take minutes to build, so users ship their cache."""
    if device["target"] in providers.ENGINE_BUILDERS:
        return load(device, model, inputs, None)
    card, options = _require(device), _session_options(device, device["options"]["optimization"])
    return session_for(_open(device, model, options), device, card)


def _shipped(device: DeviceSettings, graph: GraphInfo, rewritten: Path, folder: Path) -> str:
    if rewrites.changes_precision(device, graph):
        return _keep(rewritten, folder, CONVERTED)
    if "saved" not in graph or _reads_ir(graph["saved_ir_version"]):
        return graph["path"]
    # The user's own file, but for its IR version: the last value of a field is the one that counts.
    saved = Path(graph["saved"])
    with (shutil.copytree(saved.parent, folder / CONVERTED) / saved.name).open("ab") as file:
        file.write(bytes([IR_VERSION_FIELD, graph["ir_version"] or 0]))
    return f"{CONVERTED}/{saved.name}"


def _reads_ir(version: int) -> bool:
    try:
        ort.InferenceSession(
            bytes([IR_VERSION_FIELD, min(version, 127)]) + EMPTY_MODEL,
            providers=[providers.NAMES["cpu"]],
        )
    except Exception as error:
        return "max supported IR version" not in str(error)
    return True


def _keep(source: Path, folder: Path, subfolder: str) -> str:
    """Copy a graph with its weights, and return its name in the folder."""
    (folder / subfolder).mkdir()
    for file in source.parent.glob(f"{source.name}*"):
        shutil.copyfile(file, folder / subfolder / file.name)
    return f"{subfolder}/{source.name}"


def _save_optimised(device: DeviceSettings, source: str, folder: Path) -> str:
    builds_engines = device["target"] in providers.ENGINE_BUILDERS
    # A graph that holds an engine's nodes cannot be saved, and engines take only plain operators.
    saver: DeviceSettings = {**device, "target": "cpu"} if builds_engines else device
    level = device["options"]["optimization"]
    options = _session_options(device, "basic" if builds_engines and level != "none" else level)
    options.optimized_model_filepath = str(folder / MODEL)
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", f"{MODEL}.data"
    )
    _open(saver, source, options, is_saving=True)
    return MODEL


def _keep_unoptimised(device: DeviceSettings, source: Path, folder: Path) -> str:
    """Keep the graph as it is. The runtime optimises it on load, as it would for any user."""
    kept = _keep(source, folder, UNOPTIMISED)
    if device["target"] in providers.ENGINE_BUILDERS:
        return kept
    # The optimised copy only shows what was fused, so it needs no weights and may be missing.
    try:
        _save_optimised(device, str(source), folder)
    except Exception as error:
        print(f"no optimised copy: {error}")
        (folder / MODEL).unlink(missing_ok=True)
        load(device, str(folder / kept), {}, None)
    (folder / f"{MODEL}.data").unlink(missing_ok=True)
    return kept


def _require(device: DeviceSettings) -> Card | None:
    target, index = device["target"], device["options"]["device_id"]
    if target == "cpu":
        return None
    hardware = OnnxRuntime().hardware(device)
    card = vulkan.only_card(index) if target == "webgpu" else cards.card_of(hardware, index)
    if providers.NAMES[target] not in ort.get_available_providers():
        raise Absent(
            f"this build of onnxruntime has no {providers.NAMES[target]}: "
            + OnnxRuntime.targets[target].how_to_get
        )
    if hardware == "cuda":
        cards.require_nvidia_precision(index, device["precision"])
    if hardware == "cuda" and hasattr(ort, "preload_dlls"):
        ort.preload_dlls()  # CUDA and cuDNN, where they were installed with pip
    os.environ.update(providers.variables(device))
    return card


def _session_options(device: DeviceSettings, optimization: str) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.graph_optimization_level = OPTIMIZATION_LEVELS[optimization]
    options.intra_op_num_threads = device["threads"]
    options.inter_op_num_threads = 1
    for key, value in providers.session_entries(device).items():
        options.add_session_config_entry(key, value)
    return options


def _open(
    device: DeviceSettings,
    model: str,
    options: ort.SessionOptions,
    is_saving: bool = False,
) -> ort.InferenceSession:
    ort.disable_telemetry_events()
    asked = providers.chain(device, Path(model).absolute().with_name(ENGINES))
    if is_saving and device["target"] == "cpu":
        asked = [(providers.NAMES["cpu"], {})]
    # Older releases ignore `enable_fallback`, set this themselves, and would retry on the CPU.
    ort.InferenceSession._enable_fallback = property(lambda _: False, lambda *_: None)
    session = ort.InferenceSession(model, options, providers=asked, enable_fallback=0)
    session.disable_fallback()
    # A provider whose libraries do not load is dropped with only a warning. The card and the
    # build are both there, so this is a broken branch rather than an absent device.
    if session.get_providers()[0] != asked[0][0]:
        fix = NO_ADAPTER if device["target"] == "webgpu" else NO_LIBRARY
        raise Refusal(f"{asked[0][0]} did not load, and all would run on the CPU: {fix}")
    return session


def _build_engines(device: DeviceSettings, graph: GraphInfo, model: Path) -> None:
    """They are built in the first run."""
    if device["target"] == "tensorrt" and "shared_folder" in graph:
        device = providers.with_timing_cache(device, Path(graph["shared_folder"]))
    inputs = load_arrays(str(graph["inputs"]))
    load(device, str(model), inputs, None).run(inputs)


def _explain_too_new(graph: GraphInfo, message: str) -> None:
    newest_ir = re.search(r"max supported IR version: (\d+)", message)
    newest_opset = re.search(r"domain ai\.onnx is till opset (\d+)", message)
    limit = (newest_ir and f"IR {newest_ir[1]}") or (newest_opset and f"opset {newest_opset[1]}")
    if limit:
        raise Refusal(
            f"the graph needs opset {graph['opset']} and IR {graph['ir_version']}, but onnxruntime "
            f"{ort.__version__} reads up to {limit}: give this branch an older opset or graph"
        )
