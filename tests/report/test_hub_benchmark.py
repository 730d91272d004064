"""The benchmark that says which models get to verified cells."""

import sys

import pytest

from benchmarks import planted
from tests.projects import ROOT


@pytest.mark.long
def test_it_reports_a_right_cell_as_verified(folder):
    model = planted.chain(folder.path / "m.onnx", 1)
    script = "import sys; from benchmarks import hub; sys.exit(not hub.try_model(sys.argv[1]))"
    done = folder.call(sys.executable, "-c", script, model, PYTHONPATH=f"{ROOT}/scripts:{ROOT}")
    assert "fixed: ok" in done.out
