"""Each runtime on the CPU, for real."""

import json
import sys
from pathlib import Path

import pytest
import torch

from paceline.measure.traces.loading import load_trace
from paceline.prepare.hardware import cpu_features
from paceline.render.trace_summary import summarize
from paceline.support.paths import LAUNCHER
from tests import direct, graphs

HAS_BF16 = bool({"avx512_bf16", "amx_bf16", "bf16"} & set(cpu_features()))
DEVICES = {
    "ort": {},
    "ort-int8": {"precision": "int8", "tolerance": 1e-5},
    "ov": {"runtime": "openvino"},
    "ov-bf16": {"runtime": "openvino", "precision": "bf16", "optional": True},
    "ov-int8": {"runtime": "openvino", "precision": "int8"},
    "torch": {"runtime": "torch"},
    "torch-bf16": {"runtime": "torch", "precision": "bf16"},
    "inductor": {"runtime": "torch", "options": {"mode": "inductor"}},
    "paddle": {"runtime": "paddle"},
}
# This Python has the host's packages, so the launcher is run with those blocked.
WITH_NO_HOST = """
import runpy, sys
host = "huggingface_hub onnx psutil pydantic scipy snakemake transformers typer uv yaml"
sys.modules.update(dict.fromkeys(host.split()))
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


def devices(*names):
    return [{"name": name} | DEVICES[name] for name in names]


@pytest.mark.long
def test_int4_is_ranked_beside_fp32_and_held_to_its_loss(folder, tiny):
    both = [{"name": name, "precision": name} for name in ("fp32", "int4")]
    models = [tiny("llama", scenarios=["decode"])]
    result = direct.run(folder, models, devices=both, quality={"tolerance": 1e-9})
    four = result.cells[1]
    assert "MatMulNBits" in [row.operator for row in four.operators]
    assert 1e-4 < four.summary.kl_divergence < 0.4
    assert four.summary.reason.startswith("the token-mean loss is")
    assert len({row.loss for row in result.ranking}) == 2


@pytest.mark.long
def test_devices_share_one_heat_and_the_fastest_within_tolerance_is_named(folder, tiny):
    names = ["ort", "ort-int8", "ov", "ov-bf16", "torch"]
    result = direct.run(folder, [tiny("bert")], devices=devices(*names))
    cells = {cell.summary.device: cell for cell in result.cells}
    assert [cells[name].summary.status for name in names] == [
        *("ok", "inaccurate", "ok", "ok" if HAS_BF16 else "skipped", "ok")
    ]
    # Left alone, OpenVINO would take bf16.
    assert cells["ov"].summary.rel_error < 1e-5
    assert not HAS_BF16 or 1e-4 < cells["ov-bf16"].summary.rel_error < 2e-2
    assert 1e-4 < cells["ort-int8"].summary.rel_error < 5e-2
    for name, operator in (
        ("ort-int8", "MatMulNBits"),
        ("ov", "FullyConnected"),
        ("torch", "aten::addmm"),
    ):
        assert operator in [row.operator for row in cells[name].operators]
        traced = summarize(load_trace(folder.path / cells[name].summary.trace_path))
        assert operator in [row.operator for row in traced.operators]
    assert (cells["torch"].summary.opset, cells["torch"].summary.onnx_path) == (None, "")

    assert len({row.heat_id for row in result.ranking}) == 1
    assert [row.rank for row in result.ranking] == list(range(1, 5 + HAS_BF16))
    [best] = (row for row in result.ranking if row.recommended)
    assert best == next(row for row in result.ranking if row.status == "ok")
    assert Path(best.compiled_path).is_file()
    is_open = any(row.status == "ok" and row.verdict == "inconclusive" for row in result.ranking)
    named = f"undecided between {best.device}" if is_open else best.compiled_path
    assert named in folder.read("results/report.txt")


@pytest.mark.long
def test_a_decoder_keeps_its_cache_on_openvino_and_torch(folder, tiny):
    cells = direct.verified(folder, [tiny("gpt2")], devices=devices("ov", "ov-int8", "torch-bf16"))
    decode = {device: facts for (_, shape, device), facts in cells.items() if "decode" in shape}
    tokens = decode["ov"].distributions
    assert (tokens.same_top, decode["ov"].rel_error < 1e-5) == (tokens.positions, True)
    assert 1e-4 < decode["ov-int8"].rel_error < 5e-2
    assert (decode["torch-bf16"].precision, 1e-4 < decode["torch-bf16"].rel_error < 2e-2) == (
        "bf16",
        True,
    )


@pytest.mark.long
@pytest.mark.outside_ci
def test_inductors_package_runs_where_there_is_no_compiler(folder, tiny, monkeypatch):
    models, chosen = [tiny("resnet")], devices("inductor")
    direct.build(folder, models, skip=("verify", "heat", "profile"), devices=chosen)
    monkeypatch.setenv("PATH", str(folder.path))
    [facts] = direct.verified(folder, models, devices=chosen).values()
    assert (facts.provider, facts.rel_error < 1e-5) == ("inductor cpu", True)


@pytest.mark.long
def test_paddle_runs_what_it_can_convert_and_names_the_operator_of_the_rest(folder, tiny):
    models = [
        tiny("resnet"),
        graphs.unary(folder.path / "odd.onnx", "Hardmax", opset=13),
        graphs.unary(folder.path / "new.onnx"),
    ]
    resnet, odd, new = direct.run(folder, models, devices=devices("paddle")).cells
    assert (resnet.summary.status, resnet.summary.opset) == ("ok", 14)
    assert any("conv" in row.operator for row in resnet.operators)
    assert odd.summary.reason == "compile: x2paddle has no operator Hardmax"
    assert "takes opsets 7 to 15" in new.summary.reason


def test_int8_is_refused_where_the_graph_would_stay_fp32(folder, tiny):
    cells = direct.verified(folder, [tiny("resnet")], devices=devices("ort-int8", "ov-int8"))
    ours, theirs = (cells["resnet", "b2", name] for name in ("ort-int8", "ov-int8"))
    assert ours.startswith("the blockwise recipe leaves most of this graph in fp32, not int8")
    assert theirs.startswith("most of this graph would stay fp32")


def test_the_self_contained_check_runs_with_no_host(folder):
    done = folder.call(sys.executable, "-I", "-c", WITH_NO_HOST, LAUNCHER, "check", "torch", "cpu")
    report = json.loads(done.out.splitlines()[-1])
    assert (report["passed"], report["provider"], report["rel_error"] < 1e-5) == (
        True,
        "eager cpu",
        True,
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a card, and torch built for it")
def test_the_self_contained_check_on_a_card(folder):
    done = folder.call(sys.executable, "-I", LAUNCHER, "check", "torch", "cuda")
    report = json.loads(done.out.splitlines()[-1])
    assert (report["provider"], report["trace_has_kernels"]) == ("eager cuda", True)
