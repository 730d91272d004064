"""Runs that start from a transformers model."""

import json

import onnx
import pytest

from tests import direct
from tests.projects import Folder

# One process runs them all, so that the shared run is made once.
pytestmark = [pytest.mark.long, pytest.mark.xdist_group("exports")]
SHAPE = {"batch": 1, "sequence": 16}
# Nothing listens there, so any call to the Hub fails.
NO_HUB = {"HF_ENDPOINT": "http://127.0.0.1:9"}


@pytest.fixture(scope="module")
def ran(tmp_path_factory, cache, tiny_bert):
    def override(name, **fields):
        return {"name": name, "models": {"bert": {"shapes": [SHAPE], **fields}}}

    shapes = [SHAPE, {"batch": 4, "sequence": 24}, {"batch": 1, "sequence": 65}]
    folder = Folder(tmp_path_factory.mktemp("exports"), cache)
    direct.run(
        folder,
        [{"id": str(tiny_bert), "name": "bert", "opset": 18, "shapes": shapes}],
        branches=[
            {"name": "base"},
            override("same recipe"),
            override("feat/x", opset=16),
            override("feat_x", opset=23),
            override("dynamo-16", opset=16, exporter="dynamo"),
            override("sdpa", attention="sdpa"),
        ],
    )
    return folder


@pytest.fixture(scope="module")
def cells(ran):
    return ran.table("summary", "branch", "shape")


def test_a_cell_has_its_figures(cells):
    cell = cells["base", "b1_s16"]
    assert (cell["status"], cell["threads"], cell["runtime_version"]) == ("ok", "1", "1.32.0")
    assert 0 < float(cell["p50_ms"]) <= float(cell["p90_ms"]) <= float(cell["p99_ms"])


@pytest.mark.parametrize(("branch", "opset"), [("base", 18), ("feat/x", 16), ("feat_x", 23)])
def test_each_file_really_has_its_opset(ran, cells, branch, opset):
    cell = cells[branch, "b1_s16"]
    model = onnx.load(ran.path / cell["onnx_path"], load_external_data=False)
    assert [entry.version for entry in model.opset_import if not entry.domain] == [opset]
    assert (cell["status"], cell["opset"]) == ("ok", str(opset))


def test_opset_16_of_the_dynamo_exporter_is_16_or_a_failure(ran, cells):
    cell = cells["dynamo-16", "b1_s16"]
    assert cell["status"] == "failed"
    assert "opset 16 was asked for, but the dynamo exporter wrote opset 18" in cell["reason"]
    assert cell["p50_ms"] == ""


def test_equal_recipes_share_an_export_and_case_16_similar_names_do_not(cells):
    paths = {branch: cell["onnx_path"] for (branch, _), cell in cells.items()}
    assert paths["base"] == paths["same recipe"]
    assert len({paths["base"], paths["feat/x"], paths["feat_x"]}) == 3


def test_two_batches_of_one_export_are_each_verified(cells):
    one, four = cells["base", "b1_s16"], cells["base", "b4_s24"]
    assert one["onnx_path"] == four["onnx_path"]
    assert one["rel_error"] != four["rel_error"]
    assert all(0 < float(cell["rel_error"]) < 1e-4 for cell in (one, four))
    assert float(four["throughput"]) == pytest.approx(4000 / float(four["mean_ms"]), rel=1e-4)


def test_fusions_are_counted_and_unfused_attention_is_a_warning(ran, cells):
    eager, sdpa = cells["base", "b1_s16"], cells["sdpa", "b1_s16"]
    assert (eager["fused_attention"], sdpa["fused_attention"]) == ("2", "0")
    assert "no attention was fused" not in eager["warnings"]
    assert "no attention was fused: try `attention: eager`" in sdpa["warnings"]
    assert "no attention was fused" in ran.read("results/report.md")


def test_a_sequence_past_the_limit_fails_only_that_cell(cells):
    assert cells["base", "b1_s65"]["status"] == "failed"
    assert "limit of 64" in cells["base", "b1_s65"]["reason"]


def test_the_report_lists_how_a_recipe_differs(ran):
    report = ran.read("results/report.md")
    assert "opset: 18 → 16" in report
    assert "attention: eager → sdpa" in report
    assert "exporter: torchscript → dynamo" in report


def test_the_trace_is_a_chrome_trace_without_warm_up(ran, cells):
    events = json.loads(ran.read(cells["base", "b1_s16"]["trace_path"]))["traceEvents"]
    assert all({"ph", "ts", "pid", "tid", "name"} <= event.keys() for event in events)
    assert sum(event["name"] == "model_run" for event in events) == 5
    operators = ran.table("operators", "branch", "shape", "operator")
    assert operators["base", "b1_s16", "Attention"]["calls"] == "2"


def test_a_real_model_runs_beside_ones_that_cannot_be_downloaded_or_exported(folder, tiny_bert):
    broken = folder.path / "broken"
    broken.mkdir()
    (broken / "config.json").write_text((tiny_bert / "config.json").read_text())
    (broken / "model.safetensors").write_text("cut short")
    real = {
        "id": "sentence-transformers/all-MiniLM-L6-v2",
        "shapes": [{"batch": 2, "sequence": 32}],
    }
    folder.configure([real, "broken", "not/a/hub/id"]).run(status=1)
    cells = folder.table("summary", "model")
    assert cells["all-MiniLM-L6-v2"]["status"] == "ok"
    assert cells["all-MiniLM-L6-v2"]["fused_attention"] == "6"
    assert cells["broken"]["reason"].startswith("export: ")
    assert cells["id"]["reason"].startswith("download: not/a/hub/id is not a local folder")
    assert "2 failed" in folder.read("results/report.md")
    [pin] = json.loads(folder.read("paceline.lock"))["models"].values()
    assert len(pin["commit"]) == 40
    assert "model.safetensors" in pin["files"]
    assert "README.md" not in pin["files"]

    folder.configure([real])
    assert set(folder.run(**NO_HUB).jobs) == {"compare", "report"}


@pytest.mark.outside_ci
def test_a_local_folder_needs_no_hub_and_a_branch_can_pin_its_exporter(folder, tiny_bert):
    branches = [{"name": "base"}, {"name": "older", "pip": ["transformers==4.57.1"]}]
    folder.configure([{"id": str(tiny_bert), "shapes": [SHAPE]}], branches=branches).run(**NO_HUB)
    cells, provenance = folder.table("summary", "branch"), folder.provenance()
    assert cells["base"]["status"] == cells["older"]["status"] == "ok"
    assert cells["older"]["onnx_path"] != cells["base"]["onnx_path"]
    assert provenance["older"]["recipe"]["transformers (export)"] == "4.57.1"
    assert "transformers" not in provenance["older"]["recipe"]
