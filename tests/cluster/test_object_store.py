"""A whole run on nodes that see only an object store."""

import os
import shutil
import subprocess
import time

import numpy as np
import pytest

from tests import conda, graphs, plants
from tests.cluster.object_store import ACCESS_KEY, SECRET_KEY, Cluster
from tests.projects import ENOUGH, PACELINE, Folder

pytestmark = pytest.mark.long
METRIC = """
from paceline.plugins import Metric

class Quickest(Metric):
    name, unit = "quickest", "ms"

    def value(self, samples):
        return min(samples.latencies_ms)
"""


@pytest.fixture
def cluster(tmp_path):
    if os.geteuid() or subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("hiding the project from a job needs root")
    made = Cluster(tmp_path, conda.installed(tmp_path, "seaweedfs") / "bin/weed")
    made.start()
    yield made
    made.stop()


def test_two_branches_run_through_the_store_and_a_new_clone_rebuilds_nothing(
    folder, cluster, tmp_path
):
    graphs.unary(folder.path / "g.onnx", "Sin", (256, 256))
    np.savez(folder.path / "mine.npz", x=np.linspace(0, 1, 256 * 256, dtype="f").reshape(256, -1))
    plants.package(folder.path / "plant", "[real(*arguments) for _ in range(int(os.environ['N']))]")
    (folder.path / "metric.py").write_text(METRIC)
    branches = [{"name": "main"}, {"name": "slow", "pip": ["./plant"], "setup": ["export N=3"]}]
    model = {"id": "g.onnx", "input_file": "mine.npz"}
    folder.configure([model], ENOUGH, branches=branches, plugins=["metric.py"])
    clone = Folder(shutil.copytree(folder.path, tmp_path / "clone"), tmp_path / "empty cache")
    flags = cluster.flags(folder.path, folder.cache)
    (cluster.nodes / "kill").write_text("heat:job=\n")

    run = folder.start(*PACELINE, "run", *flags, **cluster.variables)
    while not cluster.statuses() and run.poll() is None:
        time.sleep(0.2)
    cluster.stop()
    time.sleep(5)
    cluster.start()
    printed = "".join(run.communicate(timeout=900))
    assert run.returncode == 0, printed
    assert 137 in cluster.statuses()

    [compared] = folder.table("comparison")
    assert (compared["verdict"], compared["top_operator"]) == ("slower", "Sin")
    assert "quickest" in folder.table("metrics", "metric")
    for row in folder.table("summary"):
        assert all(
            (folder.path / row[path]).stat().st_size for path in ("samples_path", "trace_path")
        )
    assert " pairs in " in next((folder.path / "results/logs/heat").iterdir()).read_text()
    folder.paceline("check", status=1)
    kept = [p for root in (folder.path, cluster.nodes) for p in root.rglob("*") if p.is_file()]
    stored = [each.get()["Body"].read() for each in cluster.bucket.objects.all()]
    for content in (printed.encode(), *(path.read_bytes() for path in kept), *stored):
        assert SECRET_KEY.encode() not in content
        assert ACCESS_KEY.encode() not in content

    submitted = len(cluster.statuses())
    shutil.copy(folder.path / "paceline.lock", clone.path)
    assert "0 of 2 cells will run" in clone.run("-n", *flags, **cluster.variables).out
    assert set(clone.run(*flags, **cluster.variables).jobs) == {"bring_back", "compare", "report"}
    assert len(cluster.statuses()) == submitted
    assert clone.table("comparison")[0]["ratio"] == compared["ratio"]
