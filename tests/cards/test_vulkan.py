"""WebGPU and Vulkan on Mesa's software driver, which is as asynchronous as a card's."""

import json
import platform

import pytest

from paceline.commands.card_test.graphs import write_graphs
from paceline.measure.traces.loading import load_trace
from tests import conda, plants
from tests.projects import HASTY

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("vulkan")]
WEBGPU = {"name": "gpu", "target": "webgpu"}
VULKAN = {"name": "vk", "runtime": "iree", "target": "vulkan"}
NO_GATES = dict.fromkeys(("load_time", "first_call", "peak_memory"), False)
QUICK = HASTY | {"soak_s": 0.01}
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture(scope="module")
def lavapipe(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vulkan")
    prefix = conda.installed(folder, "mesa-lavapipe", "libvulkan-loader")
    (folder / "libvulkan.so.1").symlink_to(prefix / "lib/libvulkan.so.1")
    return {
        "VK_ICD_FILENAMES": f"{prefix}/share/vulkan/icd.d/lvp_icd.{platform.machine()}.json",
        "XDG_RUNTIME_DIR": str(folder),
        "LD_LIBRARY_PATH": str(folder),
    }


def test_a_real_model_runs_on_both_targets_from_export_to_report(folder, lavapipe):
    model = {"id": MINILM, "shapes": [{"batch": 1, "sequence": 16}]}
    folder.configure([model], QUICK, devices=[WEBGPU, VULKAN]).run(**lavapipe)
    rows = folder.table("summary", "device")
    for row in rows.values():
        assert (row["status"], row["precision"]) == ("ok", "fp32")
        assert float(row["rel_error"]) < 1e-4
        assert "llvmpipe" in row["card"]
        assert "Mesa" in row["driver"]
        assert "software driver" in row["warnings"]
        # A call that did not wait would take a fraction of its kernels' time.
        assert float(row["p50_ms"]) > float(row["device_busy_ms"]) / 4 > 0
        events = load_trace(folder.path / row["trace_path"]).events
        assert all(event.owner for event in events if event.kind == "kernel")
    for device in rows:
        own = [row for row in folder.table("operators") if row["device"] == device]
        assert "matmul" in max(own, key=lambda row: float(row["share"]))["operator"].lower()
    assert "llvmpipe" in folder.read("results/report.html")


def test_the_cards_own_test_finds_its_planted_slowdown_and_wrong_answer(folder, lavapipe):
    done = folder.paceline("devices", "--test", status=None, **lavapipe)
    trials = json.loads(folder.read("paceline-devices.json"))["trials"]
    assert [trial["target"] for trial in trials] == ["vulkan", "webgpu"]
    for trial in trials:
        _, slower, wrong = trial["cells"]
        assert slower["comparison"]["verdict"] == "slower"
        assert "matmul" in slower["comparison"]["top_operator"].lower()
        assert wrong["summary"]["status"] == "inaccurate"
        # The last check compares times, which a busy machine may move.
        *untimed, timed = trial["checks"]
        assert [trial["checks"][name] for name in untimed] == [True] * 6, done.out
        assert "a bare loop" in timed
    assert done.status == (not all(all(trial["checks"].values()) for trial in trials))


def test_a_provider_that_falls_back_or_does_not_wait_fails_its_cell(folder, lavapipe):
    graph = write_graphs(folder.path, 256)["right"]
    products = [f"product{index}" for index in range(8)]
    sleepless = "if arguments[1] is None: return"
    branches = [
        {"name": "main"},
        {"name": "hasty", "pip": [plants.package(folder.path / "plant", sleepless)]},
    ]
    options = {"provider": {"forceCpuNodeNames": "\n".join([*products, "spread", "gather"])}}
    branches.append({"name": "none", "device_settings": {"gpu": {"options": options}}})
    folder.configure([graph], QUICK, branches=branches, devices=[WEBGPU], gates=NO_GATES)
    folder.run(status=1, **lavapipe)
    rows = folder.table("summary", "branch")
    assert [row["status"] for row in rows.values()] == ["ok", "failed", "failed"]
    assert "the card then works on" in rows["hasty"]["reason"]
    assert "took no node" in rows["none"]["reason"]
    assert not rows["hasty"]["p50_ms"] + rows["none"]["p50_ms"]
    folder.paceline("check", status=1)


@pytest.mark.outside_ci
def test_an_fp16_decoder_keeps_its_cache_in_fp16(folder, tiny, lavapipe):
    import onnx

    device = WEBGPU | {"precision": "fp16"}
    folder.configure([tiny("gpt2")], QUICK, devices=[device]).run(**lavapipe)
    rows = folder.table("summary")
    assert [(row["status"], row["precision"]) for row in rows] == [("ok", "fp16")] * 2
    graph = onnx.load(folder.path / rows[0]["compiled_path"], load_external_data=False).graph
    cast = {name for n in graph.node if n.op_type == "Cast" for name in (*n.input, *n.output)}
    assert "logits" in cast
    assert not [name for name in cast if name.startswith(("past", "present"))]


def test_with_no_driver_the_device_is_absent_and_no_card_is_tested(folder, lavapipe):
    variables = lavapipe | {"VK_ICD_FILENAMES": str(folder.path / "none.json")}
    graph = write_graphs(folder.path, 8)["right"]
    folder.configure([graph], devices=[WEBGPU, VULKAN]).run(status=1, **variables)
    assert all("no Vulkan driver" in row["reason"] for row in folder.table("summary"))
    assert "No card was found" in folder.paceline("devices", "--test", **variables).out
