"""What 27fe594 stored still opens."""

import shutil

from tests.projects import ROOT

STORED = ROOT / "tests/stored/format-1"


def test_a_config_is_planned_from_its_lock_alone(folder):
    shutil.copy(STORED / "config.yaml", folder.path / "config")
    shutil.copy(STORED / "paceline.lock", folder.path)
    done = folder.run("-n", HF_HUB_OFFLINE="1", UV_OFFLINE="1", UV_NO_CACHE="1")
    assert "2 of 2 cells will run" in done.out
    assert "will fail" not in done.out
    assert "onnxruntime-1.23.2" in done.text


def test_a_history_is_listed(folder):
    shutil.copytree(STORED / "history", folder.path / "results/history")
    listing = folder.paceline("history").out
    assert ("1.20.1" in listing, "3.735 [2.872, 4.858]" in listing) == (True, True)
