"""A check passes only what was compared, on today's files, by a run that ended."""

import contextlib
import shutil
import signal
import time

import psutil
import pytest
from snakemake import cli

from paceline.commands.flags import review
from paceline.render.junit import junit_xml
from paceline.store import outputs
from paceline.support.errors import PacelineError
from paceline.workflow import check
from tests import direct, graphs, plants
from tests.gate import objections
from tests.projects import PACELINE
from tests.worker.test_process import is_gone


def status(folder, strict=False):
    with contextlib.chdir(folder.path):
        try:
            return check.check(outputs.RESULT, strict)
        except PacelineError as error:
            return str(error)


def test_a_baseline_cell_with_no_counterpart_blocks(folder):
    graph = graphs.unary(folder.path / "g.onnx", dims=("batch", 8))
    branches = [{"name": "main"}, {"name": "pr", "models": {"g": {"shapes": {"batch": 2}}}}]
    result = direct.run(
        folder, [{"id": graph, "shapes": {"batch": 4}}], ["profile"], branches=branches
    )
    [line] = map(str, objections(result))
    assert line.startswith("no counterpart: g b4 on cpu, main: pr was not compared")
    assert "<failure" in junit_xml(result)


@pytest.mark.long
def test_a_device_that_only_the_branch_lacks_blocks_unless_its_devices_say_so(folder):
    refusal = "from paceline.plugins import Absent; raise Absent('no card')"
    plants.package(folder.path / "plant", refusal)
    graph, devices = graphs.unary(folder.path / "g.onnx"), [{"name": "d", "optional": True}]
    branches = [{"name": "main"}, {"name": "pr", "pip": ["./plant"]}]
    result = direct.run(folder, [graph], ["profile"], branches=branches, devices=devices)
    assert "its cell is skipped: no card" in objections(result)[0].evidence

    branches = [{"name": "main", "devices": ["d"]}, {"name": "pr", "devices": ["e"]}]
    direct.run(folder, [graph], ["profile"], branches=branches, devices=[*devices, {"name": "e"}])
    assert (status(folder), status(folder, strict=True)) == (0, 1)


@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="it needs a host with no NVIDIA card")
def test_an_absent_optional_device_alone_passes_and_a_pairing_that_cannot_exist_does_not(folder):
    graph, card = graphs.unary(folder.path / "g.onnx"), {"target": "cuda", "optional": True}
    absent = direct.run(folder, [graph], devices=[{"name": "d", **card}])
    assert ([cell.summary.status for cell in absent.cells], status(folder)) == (["skipped"], 0)
    unfit = direct.run(folder, [graph], devices=[{"name": "d", "runtime": "torch"}])
    assert [objection.kind for objection in objections(unfit)] == ["nothing ran"]


@pytest.mark.long
def test_a_result_is_stale_once_its_files_change_or_a_run_is_refused(folder):
    graph = graphs.with_external_weights(folder.path / "g.onnx")
    folder.configure(["g.onnx"]).run()
    for name in ("config/config.yaml", "g.onnx", "weights.bin", "paceline.lock"):
        original = (path := folder.path / name).read_bytes()
        path.write_bytes(original + b"#")
        assert f"stale: {name} has changed" in status(folder)
        path.write_bytes(original)
    assert status(folder) == 0

    moved = shutil.copytree(folder.path, folder.path.with_name("moved"))
    graphs.unary(graph)
    assert check.check(moved / outputs.RESULT) == 0
    assert "g.onnx has changed" in folder.paceline("check", status=2).err
    shutil.copy(moved / "g.onnx", graph)

    folder.run("--configfile", "none.yaml", "-n", status=2)
    assert status(folder) == 0
    folder.run("--configfile", "none.yaml", status=2)
    assert "refused: there is no none.yaml" in status(folder)
    assert not folder.run().jobs
    assert status(folder) == 0


@pytest.mark.long
def test_sigterm_ends_a_heat_with_its_workers_and_leaves_nothing_to_pass(folder):
    graph, timing = graphs.unary(folder.path / "g.onnx"), {"budget_s": 400, "threshold": 1e-6}
    folder.configure([graph], timing, branches=[{"name": "a"}, {"name": "b"}])
    run = folder.start(*PACELINE, "run")
    while not list(folder.path.glob("results/logs/heat/*")) and run.poll() is None:
        time.sleep(0.1)
    time.sleep(2)
    descendants = psutil.Process(run.pid).children(recursive=True)
    run.send_signal(signal.SIGTERM)
    assert "Traceback" not in run.communicate(timeout=60)[1]
    assert run.returncode
    assert descendants
    assert all(is_gone(process.pid) for process in descendants)
    assert "cut short" in folder.paceline("check", status=2).err
    folder.configure([graph]).run()
    assert status(folder) == 0


@pytest.mark.parametrize(
    ("arguments", "is_quick", "message"),
    [
        (["-v"], False, "is Snakemake's --version here"),
        (["-d", "detail.csv"], False, "use `paceline export`"),
        (["-t", "100"], True, "timing.budget_s"),
        (["-p", "int8"], True, "--precision"),
        (["-n", "4"], True, "--num_threads"),
        (["--remesure"], False, "did you mean `--remeasure`"),
    ],
)
def test_a_flag_that_would_do_something_else_is_refused(arguments, is_quick, message):
    with pytest.raises(PacelineError, match=message):
        review(cli.get_argument_parser(), arguments, is_quick)


def test_snakemakes_own_flags_are_plainly_handed_on(capsys):
    review(cli.get_argument_parser(), ["-n", "-c", "2", "-p", "prefetch"], False)
    assert capsys.readouterr().err == "paceline: -p is handed to Snakemake, as --printshellcmds\n"
