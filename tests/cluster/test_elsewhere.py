"""Other executors, other workflows and other hardware."""

import contextlib
import sys
import tomllib

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.specifiers import Specifier

from paceline import SNAKEFILE
from paceline.config.devices import Device
from paceline.plan.jobs import Job
from paceline.prepare import hardware
from paceline.prepare.branches.resolve import stock_pins
from paceline.workflow import runner
from paceline.workflow.pending import Pending
from paceline.workflow.resources import resource
from tests import direct, graphs, plants
from tests.projects import HASTY, ROOT

IMPORTER = """
module paceline:
    snakefile: {snakefile!r}
    config: {config}

use rule * from paceline as paceline_*

rule mine:
    input: "results/summary.csv"
    output: "copy.csv"
    shell: "cp {{input}} {{output}}"
"""


@pytest.mark.long
def test_a_run_through_the_cluster_generic_executor(folder):
    folder.configure([graphs.unary(folder.path / "g.onnx")])
    # Its jobs get none of our variables, and find that the config has gone.
    script = 'rm -f config/config.yaml; echo {threads} >>asked; env -i PATH="$PATH" "$0" >>out 2>&1'
    submit = f"sh -c '{script} & echo $!'"
    options = ["--cluster-generic-submit-cmd", submit, "--seconds-between-status-checks", "1"]
    folder.run("--executor", "cluster-generic", "--jobs", "2", *options)
    assert folder.table("summary")[0]["status"] == "ok"
    assert folder.read("asked").split() == ["1"] * 5


@pytest.mark.long
def test_another_snakefile_imports_ours_as_a_module(folder):
    config = {"models": [{"id": graphs.unary(folder.path / "g.onnx")}], "timing": HASTY}
    (folder.path / "Snakefile").write_text(IMPORTER.format(snakefile=SNAKEFILE, config=config))
    (folder.path / "theirs.yaml").write_text("unknown_to_us: 1")
    folder.call(
        sys.executable, "-m", "snakemake", "copy.csv", "-c", "2", "--configfile", "theirs.yaml"
    )
    assert ",stock,cpu,ok," in folder.read("copy.csv")


def test_what_was_compiled_on_other_hardware_is_never_timed_but_compiled_again(folder):
    models = [graphs.unary(folder.path / "g.onnx", "Sin")]
    project = direct.build(folder, models, skip=("heat", "profile"))
    [cell] = project.plan.cells
    with contextlib.chdir(folder.path):
        compiled = project.store.artifact(cell.verify.needs["compile"])
        assert compiled.folder.name == hardware.hardware_of(cell.device)
        assert compiled.job not in Pending(project, set(), runs_here=False).jobs
        heat = project.store.artifact(cell.heats[0].job)
        heat.record(runner.attempt(heat, 1, False, "another"))
        assert "compiled on other hardware" in heat.outcome.failure.reason
        assert compiled.job in Pending(project, set(), runs_here=False).jobs
        assert not runner.attempt(compiled, 1, False, "another").failure
        assert {path.name for path in compiled.home.iterdir()} == {"another", compiled.folder.name}


def test_setup_commands_reach_the_worker_and_a_failing_one_is_named(folder):
    plants.package(folder.path / "plant", "assert os.environ['BOTH'] == 'branch device'")
    branches = [{"name": "a", "pip": ["./plant"], "setup": ["export BOTH=branch"]}]
    devices = [
        {"name": "set", "setup": ["echo chatter", 'export BOTH="$BOTH device"']},
        {"name": "broken", "setup": ["no-such-module load"]},
    ]
    models = [graphs.unary(folder.path / "g.onnx")]
    # The reference runs the plant too, without the device's commands; the cell then checks itself.
    good, broken = direct.verified(folder, models, branches=branches, devices=devices).values()
    assert good.rel_error == 0
    assert "the `setup` commands failed" in broken
    assert "no-such-module" in broken


def test_the_conda_file_and_both_ends_of_the_ranges_fit_what_the_package_needs():
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    ranges = {need.name: need.specifier for need in map(Requirement, needs)}
    conda = yaml.safe_load((ROOT / "envs/host.yaml").read_text())["dependencies"][-1]["pip"]
    assert [Requirement(line).name for line in conda] == list(ranges)
    oldest, newest = stock_pins("oldest"), stock_pins("newest")
    for pin in {*conda, *oldest, *newest} - set(needs):
        name, version = pin.split("==")
        assert version in ranges[name]
    for name, version in (pin.split("==") for pin in oldest):
        assert Specifier(f">={version}") in list(ranges[name])


def test_requests_that_the_slurm_executor_would_refuse_are_put_in_its_terms():
    asked = {"gpu": 2, "gpu_model": "a100-80gb", "slurm_extra": "--qos=high --nice=5"}
    job = Job(
        "compile", "c", "0", None, {}, device=Device(name="d", target="cuda", resources=asked)
    )
    found = {
        name: resource(name, job, 1) for name in ("gpu", "gpu_model", "nodes", "qos", "slurm_extra")
    }
    extra = "--nice=5 --gpus-per-node=a100-80gb:2"
    assert found == {
        "gpu": None,
        "gpu_model": None,
        "nodes": 1,
        "qos": "high",
        "slurm_extra": extra,
    }


def test_a_gres_that_the_slurm_executor_would_refuse_becomes_a_flag():
    device = Device(name="d", target="cuda", resources={"gres": "gpu:a100-80gb:1"})
    job = Job("compile", "c", "0", None, {}, device=device)
    found = [resource(name, job, 1) for name in ("gres", "gpu", "slurm_extra")]
    assert found == [None, None, "--gpus-per-node=a100-80gb:1"]
