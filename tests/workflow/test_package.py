"""The wheel, used outside the checkout."""

import sys
import zipfile

import pytest

from paceline.workflow.loading import load_config
from tests import graphs
from tests.projects import ROOT


@pytest.mark.long
def test_the_wheel_holds_the_workflow(tmp_path, folder):
    folder.call(sys.executable, "-m", "uv", "build", "--wheel", "--out-dir", tmp_path, ROOT)
    [wheel] = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    installed = {"PYTHONPATH": str(tmp_path / "site")}
    assert "run `paceline init`" in folder.run(status=1, **installed).err
    folder.paceline("init", **installed)
    assert folder.read("config/config.yaml") == (ROOT / "config/config.yaml").read_text()
    assert "exists already" in folder.paceline("init", status=2, **installed).err

    done = folder.configure([graphs.unary(folder.path / "g.onnx")]).run("--verbose", **installed)
    assert str(tmp_path / "site/paceline/bundled/Snakefile") in done.err
    assert folder.table("summary")[0]["status"] == "ok"


def test_check_with_no_results_is_not_a_pass(folder):
    assert "finish `paceline run` first" in folder.paceline("check", status=2).err


@pytest.mark.parametrize(
    "example", sorted(ROOT.glob("config/examples/*.yaml")), ids=lambda p: p.stem
)
def test_the_examples_are_valid(example):
    assert load_config([example], {}).models


def test_flags_stand_in_for_a_config_file(folder):
    graphs.unary(folder.path / "g.onnx", dims=("batch", "sequence"))
    flags = ["-m", "g.onnx", "-b", "1", "8", "-s", "16", "--num_threads", "1"]
    assert "2 of 2 cells will run" in folder.run(*flags, "-n").out
    config = load_config([folder.path / "results/command-line.yaml"], {"models": [{"id": "a/b"}]})
    assert [device.name for device in config.devices] == ["onnxruntime-cpu-fp32"]
    assert "go with -m MODEL" in folder.run("-b", "1", status=2).err
