"""Real worker processes, with no runtime loaded."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

from paceline.measure.process import Worker, WorkerError
from paceline.support.arrays import load_arrays, save_arrays

PARENT = """
import sys, time
from paceline.measure.process import Worker
worker = Worker(sys.executable, 60)
worker.peak_memory()
if sys.argv[1] == "stopped":
    worker.pause()
print(worker.pid, flush=True)
time.sleep(60)
"""


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("state", ["stopped", "waiting"])
def test_no_worker_outlives_a_parent_that_is_killed(state):
    with subprocess.Popen([sys.executable, "-c", PARENT, state], stdout=subprocess.PIPE) as parent:
        pid = int(parent.stdout.readline())
        assert (psutil.Process(pid).status() == psutil.STATUS_STOPPED) == (state == "stopped")
        parent.kill()
    deadline = time.monotonic() + 20
    while not is_gone(pid) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert is_gone(pid)


def test_peak_memory_is_the_workers_own():
    ballast = np.ones(300 << 20, np.uint8)
    with Worker(sys.executable, 60) as worker:
        assert 1 << 20 < worker.peak_memory() < ballast.nbytes / 2


def test_a_silent_worker_times_out_and_is_removed():
    with Worker(sys.executable, 0.2) as worker:
        worker.pause()
        with pytest.raises(WorkerError, match="hung"):
            worker.peak_memory()
    assert is_gone(worker.pid)


def test_a_dead_worker_names_its_signal():
    with Worker(sys.executable, 60) as worker:
        os.kill(worker.pid, signal.SIGKILL)
        with pytest.raises(WorkerError, match=r"SIGKILL \(out of memory\?\)"):
            worker.peak_memory()


def test_the_hosts_choice_of_cards_reaches_a_worker_and_its_tuning_does_not(monkeypatch):
    leaks = {"PYTHONPATH", "OMP_NUM_THREADS", "LD_PRELOAD", "ORT_DISABLE_FLASH_ATTENTION"}
    for name in leaks:
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    with Worker(sys.executable, 60) as worker:
        # A reply shows that it has started, and so that its variables can be read.
        worker.peak_memory()
        variables = psutil.Process(worker.pid).environ()
    assert not leaks & variables.keys()
    assert variables["CUDA_VISIBLE_DEVICES"] == "3"


def test_any_tensor_name_survives_storage(tmp_path):
    arrays = {name: np.arange(index) for index, name in enumerate(["file", "/a/b:0", "names"])}
    save_arrays(tmp_path / "a.npz", arrays)
    assert {k: len(v) for k, v in load_arrays(tmp_path / "a.npz").items()} == {
        name: len(array) for name, array in arrays.items()
    }
