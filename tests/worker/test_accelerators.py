"""The accelerators' option mapping, binding and refusals, with stand-ins for the hardware."""

import importlib
import json
import os
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from paceline.measure import energy
from paceline.plan.devices import Device
from paceline.plugins import cards
from paceline.plugins.records import Absent, Refusal
from paceline.scenarios.decoding import DecodeSteps
from paceline.support.arrays import save_arrays
from paceline.worker import service
from tests import direct, graphs
from tests.measure.simulation import World, runner

CARD = {"name": "a card", "id": "GPU-1", "driver": "1"}
INPUTS = {"x": np.ones((2, 8), "f")}
CPU, CUDA, TENSORRT = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt"))


def settings(target, precision="fp32", runtime="onnxruntime", **options):
    chosen = {"runtime": runtime, "target": target, "precision": precision, "options": options}
    return Device(name="d", **chosen).settings()


@pytest.fixture
def adapter(monkeypatch):
    """Imports an adapter afresh, over a stand-in for its runtime."""
    for vendor in ("nvidia", "amd"):
        monkeypatch.setattr(cards, f"{vendor}_card", lambda _: CARD)
    runtimes = {
        name: mock.MagicMock(__version__="1", __file__="x") for name in ("onnxruntime", "paddle")
    }
    with mock.patch.dict(sys.modules, runtimes), mock.patch.dict("os.environ"):
        yield lambda name: importlib.import_module(f"paceline.runtimes.{name}.adapter")


def session_on(module, provider, options=None):
    module.ort.get_available_providers.return_value = list(module.providers.NAMES.values())
    session = module.ort.InferenceSession.return_value
    session.get_providers.return_value = [provider, CPU]
    session.get_provider_options.return_value = {provider: options or {}}
    for getter, name in ((session.get_inputs, "x"), (session.get_outputs, "y")):
        getter.return_value = [mock.Mock()]
        getter.return_value[0].name = name
    return session


@pytest.mark.parametrize(
    ("target", "precision", "expected"),
    [
        ("cuda", "fp32", {"use_tf32": "0", "device_id": "1"}),
        ("cuda", "tf32", {"use_tf32": "1"}),
        ("tensorrt", "fp16", {"trt_fp16_enable": "True", "trt_engine_cache_path": "engines"}),
        ("tensorrt", "fp32", {"trt_profile_min_shapes": "a:2x8,b:2", "trt_fp16_enable": None}),
        (
            "migraphx",
            "fp16",
            {"migraphx_fp16_enable": "True", "migraphx_model_cache_dir": "engines"},
        ),
        ("migraphx", "bf16", {"migraphx_bf16_enable": "True", "migraphx_fp16_enable": None}),
    ],
)
def test_settings_become_provider_options_and_read_back(adapter, target, precision, expected):
    providers, device = adapter("onnxruntime").providers, settings(target, precision, device_id=1)
    (name, options), *_, last = providers.chain(device, Path("engines"), {"a": (2, 8), "b": (2,)})
    assert (name, last) == (providers.NAMES[target], (CPU, {}))
    assert {key: options.get(key) for key in expected} == expected
    assert providers.precision_in_force(device, options) == precision


def test_a_precision_that_the_provider_did_not_take_is_not_claimed(adapter):
    module = adapter("onnxruntime")
    session_on(module, CUDA, {"use_tf32": "1"})
    assert module.load(settings("cuda"), "m", INPUTS, None).identity()["precision"] == "tf32"
    assert module.providers.variables(settings("tensorrt")) == {"NVIDIA_TF32_OVERRIDE": "0"}


def test_a_timed_call_copies_nothing_and_waits_for_the_card(adapter):
    module = adapter("onnxruntime")
    session = session_on(module, CUDA)
    call = module.load(settings("cuda"), "m", INPUTS, None).prepare(INPUTS)
    session.io_binding().bind_output.assert_called_once_with("y", "cuda", 0)
    session.reset_mock()
    call()
    called = [name for name, *_ in session.mock_calls]
    assert called == ["run_with_iobinding", "io_binding().synchronize_outputs"]


def test_a_provider_that_is_not_built_is_absent_and_one_that_does_not_load_is_broken(adapter):
    module = adapter("onnxruntime")
    session_on(module, CPU)
    with pytest.raises(Refusal, match="CUDAExecutionProvider did not load") as refused:
        module.load(settings("cuda"), "m", INPUTS, None)
    assert not isinstance(refused.value, Absent)
    module.ort.get_available_providers.return_value = [CPU]
    with pytest.raises(Absent, match="AMD's own onnxruntime-migraphx wheel"):
        module.load(settings("migraphx"), "m", INPUTS, None)


def test_engines_are_built_in_the_compile_and_a_provider_that_takes_no_node_fails(
    adapter, tmp_path
):
    module = adapter("onnxruntime")
    session = session_on(module, TENSORRT)
    session.get_providers.side_effect = [[CPU], [TENSORRT]]
    session.end_profiling.return_value = tmp_path / "trace.json"
    (tmp_path / "trace.json").write_text(json.dumps([{"args": {"provider": CUDA}}]))
    save_arrays(tmp_path / "in.npz", INPUTS)
    graph = {"path": "g.onnx", "precision": "fp32", "inputs": str(tmp_path / "in.npz")}
    with pytest.raises(Refusal, match="took no node"):
        module.compile(settings("tensorrt"), graph, tmp_path)
    session.run_with_iobinding.assert_called_once()
    options = module.ort.InferenceSession.call_args.kwargs["providers"][0][1]
    assert options["trt_engine_cache_path"] == str(tmp_path / "engines")


@pytest.mark.parametrize(("target", "precision"), [("cuda", "tf32"), ("tensorrt", "bf16")])
def test_a_precision_that_the_card_lacks_is_refused(adapter, monkeypatch, target, precision):
    module = adapter("onnxruntime")
    session_on(module, module.providers.NAMES[target])
    monkeypatch.setattr(cards, "nvidia_capability", lambda _: (7, 5))
    module.load(settings(target, "fp16"), "m", INPUTS, None)
    with pytest.raises(Absent, match=f"no {precision} arithmetic"):
        module.load(settings(target, precision), "m", INPUTS, None)


def test_tensorrt_gets_no_profile_and_amds_tensors_no_nvidia_name(adapter):
    module = adapter("onnxruntime")
    session_on(module, TENSORRT)
    module.load(settings("tensorrt"), "m", INPUTS, None)
    options = module.ort.InferenceSession.call_args.kwargs["providers"][0][1]
    assert not [key for key in options if "profile" in key]
    session = session_on(module, module.providers.NAMES["migraphx"])
    module.load(settings("migraphx"), "m", INPUTS, None).prepare(INPUTS)
    session.io_binding().bind_output.assert_called_once_with("y", "gpu", 0)


def test_a_decode_step_is_bound_before_its_clock_starts(monkeypatch):
    events, session = [], mock.Mock(put=lambda array: array)
    session.bind = lambda _: events.append("bind") or (lambda: events.append("run"))
    monkeypatch.setattr(service, "perf_counter_ns", lambda: events.append("clock") or 0)
    worker, mask = service.Service(), np.ones((1, 2), int)
    worker.workload = DecodeSteps(session, {"attention_mask": mask, "next_tokens": mask})
    worker.run(2)
    assert events == ["bind", "clock", "run", "clock"] * 2


def test_an_xpu_is_enabled_by_position_and_not_in_int16(adapter):
    config = adapter("paddle").configure(
        mock.Mock(), settings("xpu", runtime="paddle", device_id=2)
    )
    assert config.enable_xpu.call_args.args[4] == "int31"
    assert os.environ["XPU_PADDLE_FC_FLOAT"] == "1"
    config.set_xpu_device_id.assert_called_once_with(2)


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="this machine has an NVIDIA GPU")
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


def test_energy_is_of_every_package_and_not_of_the_zones_within(tmp_path, monkeypatch):
    world = World()

    class Counter(type(tmp_path)):
        def read_text(self):
            is_energy = self.name == "energy_uj"
            return str(round(50e6 * world.now)) if is_energy else super().read_text()

    for zone, name in (("0", "package-0"), ("0:0", "core"), ("1", "package-1")):
        (tmp_path / f"intel-rapl:{zone}").mkdir()
        (tmp_path / f"intel-rapl:{zone}/name").write_text(name)
    monkeypatch.setattr(energy, "POWERCAP", Counter(tmp_path))
    joules = energy.joules_by_side(runner(world, factor=2).sides, Device(name="cpu"))
    assert joules == pytest.approx({0: 100 * world.run_s, 1: 200 * world.run_s}, rel=0.02)
