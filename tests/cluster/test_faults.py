import hashlib
import http.server
import json
import os
import random
import shlex
import subprocess
import sys
import threading
import time

import pytest

from benchmarks import faults
from tests import graphs
from tests.projects import PACELINE
from tests.worker.test_process import is_gone

COMMIT = "a" * 40
BUILDER = """
from paceline.support.commands import run_logged
run_logged("a build", "bash", "-c", "sleep 600 & echo $!; wait")
"""


@pytest.mark.long
def test_a_run_killed_three_times_resumes_and_a_second_run_is_kept_out(tmp_path, monkeypatch):
    monkeypatch.delenv("PACELINE_CACHE", raising=False)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    faults.make_project(tmp_path)
    rng = random.Random(0)
    with subprocess.Popen(faults.RUN, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as first:
        next(line for line in first.stderr if line.startswith("Job stats"))
        first.send_signal(faults.signal.SIGSTOP)
        second = subprocess.run(faults.RUN, cwd=tmp_path, capture_output=True, text=True)
        first.kill()
    assert second.returncode == 1
    assert "cannot be locked" in second.stderr
    subprocess.run([*faults.RUN, "--unlock"], cwd=tmp_path, check=True)
    for kill in faults.KILLS:
        faults.kill_after(tmp_path, rng.randint(3, 4), rng.uniform(0, 0.5), kill)
    faults.resume_and_check(tmp_path)


def test_a_builds_processes_end_with_its_job():
    with subprocess.Popen([sys.executable, "-c", BUILDER], stdout=subprocess.PIPE) as job:
        pid = int(job.stdout.readline())
        job.kill()
    deadline = time.monotonic() + 20
    while not is_gone(pid) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert is_gone(pid)


@pytest.mark.long
def test_a_full_disk_is_named_and_the_run_finishes_once_there_is_room(folder):
    if os.geteuid() or subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("it needs root, to mount a small disk")
    folder.configure([graphs.unary(folder.path / "g.onnx")], cache="small")
    run = shlex.join([*PACELINE, "run"])
    script = f"""
        mkdir small && mount -t tmpfs -o size=20m none small
        {run}; echo "status $?"; cp results/summary.csv results/first.csv
        mount -o remount,size=2g small && {run}
    """
    assert "status 1" in folder.call("unshare", "--mount", "bash", "-c", script).out
    [first], [second] = folder.table("first"), folder.table("summary")
    assert (first["status"], first["p50_ms"], second["status"]) == ("failed", "", "ok")
    assert "is full: free some space" in first["reason"]


@pytest.mark.long
def test_a_dropped_download_fails_clearly_and_is_fetched_whole_next_time(folder, tiny_bert):
    files = {path.name: path.read_bytes() for path in tiny_bert.iterdir()}

    class Hub(http.server.BaseHTTPRequestHandler):
        drops = True

        def do_HEAD(self):
            listing = {"id": "org/m", "sha": COMMIT, "siblings": [{"rfilename": n} for n in files]}
            body = files.get(self.path.rpartition("/")[2]) or json.dumps(listing).encode()
            is_lost = Hub.drops and self.path.endswith("safetensors") and self.command == "GET"
            self.send_response(200)
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return body[:1000] if is_lost else body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(folder.path / "hf"),
        }
        dropped = folder.configure(["org/m"]).run("prefetch", status=1, **hub)
        assert "cannot download model.safetensors of org/m" in dropped.err
        Hub.drops = False
        assert folder.run("prefetch", **hub).jobs == {"download": 1, "prefetch": 1}
        server.shutdown()
    [fetched] = folder.cache.glob("download/m-*/files/model.safetensors")
    assert fetched.read_bytes() == files["model.safetensors"]
