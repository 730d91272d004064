"""One run through a real Slurm, and what Slurm says that its jobs asked for."""

import os
import re
import shlex
import shutil
import sys

import pytest

from tests import graphs
from tests.cluster import slurm
from tests.projects import PACELINE, Folder

needs_slurm = pytest.mark.skipif(
    os.geteuid() != 0 or not all(map(shutil.which, slurm.PROGRAMS)),
    reason="the Slurm test needs root, and Slurm installed as .ci/run does it",
)
pytestmark = [pytest.mark.long, pytest.mark.xdist_group("slurm"), needs_slurm]
DEVICES = [
    {"name": "cpu", "setup": ["export SET_UP=1"]},
    {"name": "wide", "threads": 64, "resources": {"constraint": "wide"}},
    {
        "name": "gpu",
        "target": "cuda",
        "optional": True,
        "resources": {"slurm_partition": "cards", "gpu_model": "mock", "mem_mb": 1234},
    },
]
BRANCHES = [{"name": "a"}, {"name": "b", "pip": ["onnxruntime==1.21.0"], "devices": ["cpu"]}]
CANCEL_ONE = (
    "(until id=$(squeue -h -t R -o %i | head -1); [ $id ]; do sleep .2; done; scancel $id) &"
)


@pytest.fixture(scope="module")
def ran(tmp_path_factory, cache):
    folder = Folder(tmp_path_factory.mktemp("slurm"), cache)
    models = [graphs.unary(folder.path / f"{op}.onnx", op) for op in ("Relu", "Abs")]
    folder.configure(models, branches=BRANCHES, devices=DEVICES)
    assert set(folder.run("prefetch").jobs) == {"download", "environment", "prefetch"}
    run = [*PACELINE, "run", "--profile", "slurm", "--seconds-between-status-checks", "1"]
    run += ["--slurm-init-seconds-before-status-checks", "3"]
    inside = ["bash", "-c", f"{CANCEL_ONE} {shlex.join(run)}"]
    folder.call(
        "unshare", "--net", sys.executable, slurm.__file__, "jobs.txt", *inside, status=None
    )
    return folder


@pytest.fixture(scope="module")
def jobs(ran):
    """With `rule` for each: a group's name, or a lone job's rule."""
    found = [dict(re.findall(r"(\S+?)=(\S*)", line)) for line in ran.read("jobs.txt").splitlines()]
    for job in found:
        job["rule"] = re.search(r"(?:rule|group)_([a-z]+)", job["StdOut"])[1]
    return found


def test_two_models_and_two_branches_run_to_a_report_with_no_network(ran):
    cells = ran.table("summary", "model", "branch", "device")
    assert [cell["status"] for key, cell in cells.items() if key[2] == "cpu"] == ["ok"] * 4
    assert {cell["status"] for key, cell in cells.items() if key[2] == "gpu"} == {"skipped"}
    assert [row["model"] for row in ran.table("comparison")] == ["Relu", "Abs"]
    assert "Relu" in ran.read("results/report.html")


def test_heats_have_their_node_to_themselves_and_a_cell_queues_three_times(jobs):
    assert {job["rule"] for job in jobs} == {"export", "inputs", "reference", "prepare", "heat"}
    assert all((job["OverSubscribe"] == "NO") == (job["rule"] == "heat") for job in jobs)


def test_only_a_gpu_devices_jobs_ask_for_a_gpu(jobs):
    asking = [job for job in jobs if "gpu" in job.get("TresPerJob", "")]
    assert sorted(job["rule"] for job in asking) == ["heat", "heat", "prepare", "prepare"]
    asked = {(job["TresPerJob"][-10:], job["Partition"], job["MinMemoryNode"]) for job in asking}
    assert asked == {("gpu:mock:1", "cards", "1234M")}


def test_a_wide_device_asks_for_all_its_threads(jobs):
    wide = [job for job in jobs if job["Features"] == "wide"]
    assert [job["CPUs/Task"] for job in wide] == ["64"] * 4


def test_a_cancelled_job_is_tried_again_with_more_memory(jobs):
    [cancelled] = (job for job in jobs if job["JobState"] == "CANCELLED")
    [again] = (job for job in jobs if job["Comment"] == cancelled["Comment"] and job != cancelled)
    assert again["JobState"] == "COMPLETED"
    assert int(again["MinMemoryNode"][:-1]) == 2 * int(cancelled["MinMemoryNode"][:-1])
