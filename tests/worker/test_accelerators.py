"""The accelerators' option mapping, binding and refusals, with stand-ins for the hardware."""

import importlib
import os
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from paceline.config.devices import Device
from paceline.plugins import Session, cards
from paceline.plugins.records import Absent, Refusal
from paceline.scenarios.decoding import DecodeSteps
from paceline.support.arrays import save_arrays
from paceline.worker import service
from tests import direct, graphs

CARDS = {
    "nvidia": {"name": "an NVIDIA card", "id": "GPU-1", "driver": "1"},
    "amd": {"name": "an AMD card", "id": "GPU-2", "driver": "2"},
}
INPUTS = {"x": np.ones((2, 8), "f")}
# These names are the vendors' own, so that a misspelling in an adapter fails.
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
TENSORRT, MIGRAPHX = "TensorrtExecutionProvider", "MIGraphXExecutionProvider"
ONNXRUNTIME = """GraphOptimizationLevel InferenceSession SessionOptions capi
    disable_telemetry_events get_available_providers preload_dlls"""
INFERENCE_SESSION = """disable_fallback end_profiling get_inputs get_outputs get_provider_options
    get_providers get_session_options io_binding run run_with_iobinding"""
IO_BINDING = """bind_cpu_input bind_ortvalue_input bind_output get_outputs synchronize_inputs
    synchronize_outputs"""
PADDLE_CONFIG = """disable_glog_info disable_mkldnn enable_mkldnn enable_xpu
    set_cpu_math_library_num_threads set_xpu_device_id"""


def having(names, **values):
    """A stand-in that has only these attributes, where a plain mock would have any."""
    return mock.Mock(spec=names.split(), **values)


def settings(target, precision="fp32", runtime="onnxruntime", **options):
    chosen = {"runtime": runtime, "target": target, "precision": precision, "options": options}
    return Device(name="d", **chosen).settings()


@pytest.fixture
def adapter(monkeypatch):
    """Imports an adapter afresh, over a stand-in for its runtime."""
    monkeypatch.setattr(cards, "nvidia_card", lambda _: CARDS["nvidia"])
    monkeypatch.setattr(cards, "amd_card", lambda _: CARDS["amd"])
    monkeypatch.setattr(cards, "nvidia_capability", lambda _: (8, 0))
    for name in ("NVIDIA_TF32_OVERRIDE", "XPU_PADDLE_FC_FLOAT", "XPU_PADDLE_FC_LOCAL_INT16"):
        monkeypatch.delenv(name, raising=False)
    runtimes = {
        "onnxruntime": having(ONNXRUNTIME, __version__="1", __file__="x"),
        "paddle": having("inference profiler"),
    }
    with mock.patch.dict(sys.modules, runtimes), mock.patch.dict("os.environ"):
        yield lambda name: importlib.import_module(f"paceline.runtimes.{name}.adapter")


def session_on(module, provider, options=None):
    module.ort.get_available_providers.return_value = [TENSORRT, CUDA, MIGRAPHX, CPU]
    session = module.ort.InferenceSession.return_value = having(INFERENCE_SESSION)
    session.io_binding.return_value = having(IO_BINDING)
    session.io_binding.return_value.get_outputs.return_value = [having("numpy")]
    session.get_providers.return_value = [provider, CPU]
    session.get_provider_options.return_value = {provider: options or {}}
    session.get_inputs.return_value = [SimpleNamespace(name="x", type="tensor(float)")]
    session.get_outputs.return_value = [SimpleNamespace(name="y", type="tensor(float)")]
    return session


def providers_asked(module):
    return module.ort.InferenceSession.call_args.kwargs["providers"]


CARD_1 = {"device_id": "1"}
EXACT_CUDA = (CUDA, CARD_1 | {"use_tf32": "0"})
TRT_CACHE = CARD_1 | {"trt_engine_cache_enable": "True", "trt_engine_cache_path": "/m/engines"}
MIGRAPHX_CACHE = CARD_1 | {"migraphx_model_cache_dir": "/m/engines"}


@pytest.mark.parametrize(
    ("target", "precision", "expected"),
    [
        ("cuda", "fp32", [EXACT_CUDA]),
        ("cuda", "tf32", [(CUDA, CARD_1 | {"use_tf32": "1"})]),
        ("tensorrt", "fp32", [(TENSORRT, TRT_CACHE), EXACT_CUDA]),
        ("tensorrt", "fp16", [(TENSORRT, TRT_CACHE | {"trt_fp16_enable": "True"}), EXACT_CUDA]),
        ("migraphx", "fp16", [(MIGRAPHX, MIGRAPHX_CACHE | {"migraphx_fp16_enable": "True"})]),
        ("migraphx", "bf16", [(MIGRAPHX, MIGRAPHX_CACHE | {"migraphx_bf16_enable": "True"})]),
    ],
)
def test_a_session_gets_the_vendors_providers_and_options_and_no_others(
    adapter, target, precision, expected
):
    module = adapter("onnxruntime")
    session_on(module, expected[0][0])
    module.load(settings(target, precision, device_id=1), "/m/model.onnx", INPUTS, None)
    assert providers_asked(module) == [*expected, (CPU, {})]


@pytest.mark.parametrize(
    ("target", "provider", "asked", "reported", "claimed"),
    [
        ("cuda", CUDA, "fp32", {"use_tf32": "1"}, "tf32"),
        ("cuda", CUDA, "tf32", {"use_tf32": "0"}, "fp32"),
        ("tensorrt", TENSORRT, "fp16", {"trt_fp16_enable": "0"}, "fp32"),
        ("tensorrt", TENSORRT, "fp32", {"trt_fp16_enable": "1"}, "fp16"),
        ("migraphx", MIGRAPHX, "bf16", {"migraphx_fp16_enable": "0"}, "fp32"),
        ("migraphx", MIGRAPHX, "fp32", {"migraphx_bf16_enable": "1"}, "bf16"),
    ],
)
def test_the_precision_claimed_is_the_one_in_force_and_not_the_one_asked_for(
    adapter, target, provider, asked, reported, claimed
):
    module = adapter("onnxruntime")
    session_on(module, provider, reported)
    loaded = module.load(settings(target, asked), "m", INPUTS, None)
    assert loaded.identity()["precision"] == claimed


@pytest.mark.parametrize(("precision", "override"), [("fp32", "0"), ("tf32", None)])
def test_loading_on_tensorrt_turns_tf32_off_unless_it_was_asked_for(adapter, precision, override):
    module = adapter("onnxruntime")
    session_on(module, TENSORRT)
    module.load(settings("tensorrt", precision), "m", INPUTS, None)
    assert os.environ.get("NVIDIA_TF32_OVERRIDE") == override


def test_a_timed_call_copies_nothing_and_waits_for_no_other_callers_stream(adapter):
    module = adapter("onnxruntime")
    session = session_on(module, CUDA)
    binding = session.io_binding.return_value
    call = module.load(settings("cuda", device_id=1), "m", INPUTS, None).prepare(INPUTS)
    assert binding.mock_calls == [
        mock.call.bind_cpu_input("x", INPUTS["x"]),
        mock.call.bind_output("y", "cuda", 1),
        mock.call.synchronize_inputs(),
    ]
    session.reset_mock()
    call()
    assert session.mock_calls == [mock.call.run_with_iobinding(binding)]


def test_a_provider_that_is_not_built_is_absent_and_one_that_does_not_load_is_broken(adapter):
    module = adapter("onnxruntime")
    session_on(module, CPU)
    with pytest.raises(Refusal, match="CUDAExecutionProvider did not load") as refused:
        module.load(settings("cuda"), "m", INPUTS, None)
    assert not isinstance(refused.value, Absent)
    module.ort.get_available_providers.return_value = [CPU]
    with pytest.raises(Absent, match="AMD's own onnxruntime-migraphx wheel"):
        module.load(settings("migraphx"), "m", INPUTS, None)


def test_engines_are_built_in_the_compile_with_one_timing_cache_for_all_branches(adapter, tmp_path):
    module = adapter("onnxruntime")
    session = session_on(module, TENSORRT)
    session.get_providers.side_effect = [[CPU], [TENSORRT]]
    save_arrays(tmp_path / "in.npz", INPUTS)
    graph = {"path": "g.onnx", "precision": "fp32", "inputs": str(tmp_path / "in.npz")}
    module.compile(settings("tensorrt"), graph | {"shared_folder": tmp_path / "all"}, tmp_path)
    session.run_with_iobinding.assert_called_once()
    (_, options), *_ = providers_asked(module)
    assert options["trt_engine_cache_path"] == str(tmp_path / "engines")
    assert options["trt_timing_cache_enable"] == "True"
    assert Path(options["trt_timing_cache_path"]).parent == tmp_path / "all"


@pytest.mark.parametrize(
    ("target", "provider", "precision"), [("cuda", CUDA, "tf32"), ("tensorrt", TENSORRT, "bf16")]
)
def test_a_precision_that_the_card_lacks_is_refused(
    adapter, monkeypatch, target, provider, precision
):
    module = adapter("onnxruntime")
    session_on(module, provider)
    monkeypatch.setattr(cards, "nvidia_capability", lambda _: (7, 5))
    module.load(settings(target, "fp16"), "m", INPUTS, None)
    with pytest.raises(Absent, match=f"no {precision} arithmetic"):
        module.load(settings(target, precision), "m", INPUTS, None)


@pytest.mark.parametrize(
    ("kinds", "kind"), [("cpu cuda gpu", "gpu"), ("cpu cuda", "cuda")], ids=["newer", "older"]
)
def test_migraphx_uses_the_amd_card_under_the_name_that_its_build_knows(adapter, kinds, kind):
    module = adapter("onnxruntime")
    module.ort.capi = SimpleNamespace(_pybind_state=SimpleNamespace(OrtDevice=having(kinds)))
    session = session_on(module, MIGRAPHX)
    loaded = module.load(settings("migraphx"), "m", INPUTS, None)
    loaded.prepare(INPUTS)
    session.io_binding().bind_output.assert_called_once_with("y", kind, 0)
    assert loaded.identity()["card"] == CARDS["amd"]


def test_a_decode_step_is_bound_before_its_clock_starts(monkeypatch):
    events, session = [], mock.Mock(spec=Session, put=lambda array: array)
    session.bind = lambda _: events.append("bind") or (lambda: events.append("run"))
    monkeypatch.setattr(service, "perf_counter_ns", lambda: events.append("clock") or 0)
    worker, mask = service.Service(), np.ones((1, 2), int)
    worker.workload = DecodeSteps(session, {"attention_mask": mask, "next_tokens": mask})
    worker.run(2)
    assert events == ["bind", "clock", "run", "clock"] * 2


def test_an_xpu_is_enabled_with_positional_arguments_and_never_computes_in_int16(adapter):
    config = having(PADDLE_CONFIG)
    adapter("paddle").configure(config, settings("xpu", runtime="paddle", device_id=2))
    # Paddle takes the L3 cache's size and lock, autotuning and its file, and then the precision.
    config.enable_xpu.assert_called_once_with(16 * 1024 * 1024, False, False, "", "int31")
    assert os.environ["XPU_PADDLE_FC_FLOAT"] == os.environ["XPU_PADDLE_FC_LOCAL_INT16"] == "1"
    config.set_xpu_device_id.assert_called_once_with(2)


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="this machine has an NVIDIA GPU")
@pytest.mark.long
def test_no_timing_is_written_under_an_absent_device(folder):
    devices = [
        {"name": "gpu", "target": "cuda"},
        {"name": "cpu"},
        {"name": "t", "runtime": "torch"},
    ]
    gpu, cpu, torch = direct.run(
        folder, [graphs.unary(folder.path / "g.onnx")], devices=devices
    ).cells
    assert (gpu.summary.status, gpu.summary.p50_ms, gpu.operators) == ("failed", None, [])
    assert "install the NVIDIA driver" in gpu.summary.reason
    assert (cpu.summary.status, torch.summary.status) == ("ok", "skipped")
    assert "no NVIDIA GPU driver" in folder.paceline("devices").out

    folder.configure(["g.onnx"], devices=[devices[0] | {"optional": True}, devices[1]]).run()
    assert [cell["status"] for cell in folder.table("summary")] == ["skipped", "ok"]
    folder.paceline("check")
    assert not folder.run().jobs
