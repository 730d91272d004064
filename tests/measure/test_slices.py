"""When a ratio is read from slices, on a fake clock; and what real workers count in a slice."""

import sys
import textwrap

import numpy as np
import pytest

from paceline.measure import process
from paceline.measure.process import Worker, WorkerError
from tests.measure.simulation import World, heat

# A real worker, whose call is the test's own Python.
LAUNCHER = """
import os, sys, threading, time, types
sys.path.insert(0, {package!r})
from paceline.worker import service

def work(seconds=0.03):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass

def call():
{body}

service.Service.workload = types.SimpleNamespace(call=call, ready=lambda: None)
service.serve(int(sys.argv[2]))
"""


@pytest.mark.parametrize(("run_s", "drift", "gain"), [(0.2, 0.2, 3), (0.02, 0.6, 2)])
def test_slices_cancel_the_drift_that_long_whole_calls_see(run_s, drift, gain):
    def scatter(slices):
        worlds = (World(seed, run_s, tick_s=0.001, drift=drift, jitter=0.002) for seed in range(20))
        return np.std([heat(world, threshold=1e-6, slices=slices)[0].ratio for world in worlds])

    assert scatter(slices=True) < scatter(slices=False) / gain


def test_latencies_come_from_whole_calls_only():
    row, _ = heat(World(jitter=0.001), baseline={"in_slices": 1.04}, in_slices=1.04)
    assert (row.method, row.method_reason) == ("slices", "")
    assert row.baseline_p50_ms == pytest.approx(60, rel=0.005)


def test_a_sleep_counts_in_a_sliced_call():
    row, _ = heat(World(), sleep_s=0.003)
    assert (row.verdict, row.method) == ("slower", "slices")
    assert row.ratio == pytest.approx(1.05, abs=0.01)


@pytest.mark.parametrize(
    ("run_s", "options", "reason", "ratio"),
    [
        (0.002, {}, "the calls are short", 1),
        (0.06, {"factor": 2}, "the change is large", 2),
        (0.06, {"sleep_s": 0.1, "baseline": {"sleep_s": 0.1}}, "mostly waits", 1),
        (0.06, {"in_slices": 1.15, "baseline": {"in_slices": 1.15}}, "slices slow the calls", 1),
        (0.06, {"factor": 1.1, "in_slices": 1 / 1.1}, "busy-waits", 1.1),
        (0.06, {"in_slices": 1.04}, "disagree", 1),
        (0.06, {"together": False}, "cannot be loaded together", 1),
    ],
)
def test_where_slices_would_mislead_whole_calls_are_used_and_the_row_says_why(
    run_s, options, reason, ratio
):
    row, _ = heat(World(run_s=run_s), threshold=0.02, **options)
    assert row.method == "whole calls"
    assert reason in row.method_reason
    assert row.ratio == pytest.approx(ratio, rel=0.015)


@pytest.fixture
def worker_of(tmp_path, monkeypatch):
    def start(body, python=sys.executable, timeout_s=60):
        package = str(process.LAUNCHER.parents[2])
        launcher = tmp_path / "launch.py"
        launcher.write_text(LAUNCHER.format(package=package, body=textwrap.indent(body, "    ")))
        monkeypatch.setattr(process, "LAUNCHER", launcher)
        return Worker(python, timeout_s)

    return start


def steps_of_a_call(worker):
    assert worker.prepare_slices() == ""
    worker.pause()
    return list(worker.sliced_call(3_000_000))


def test_a_call_that_only_computes_is_stopped_often_and_read_on_the_cpu_clock(worker_of):
    with worker_of("work(0.1)") as worker:
        *stops, call = steps_of_a_call(worker)
    assert len(stops) >= 3
    assert not call.waited
    assert 0.1e9 <= call.cpu_ns <= call.wall_ns


@pytest.mark.parametrize(
    "waiting",
    ["time.sleep(0.2)", "t = threading.Thread(target=work, args=[0.2]); t.start(); t.join()"],
)
def test_time_asleep_or_on_another_thread_counts_in_full(worker_of, waiting):
    with worker_of(f"work()\n{waiting}") as worker:
        call = steps_of_a_call(worker)[-1]
    assert call.waited
    assert call.wall_ns >= 0.23e9


def test_a_thread_that_takes_the_callers_cpu_counts_though_the_caller_never_blocks(worker_of):
    body = """
import hashlib
if not hasattr(call, "data"):
    call.data = bytes(1 << 30)
    threading.Thread(target=hashlib.sha512, args=[call.data], daemon=True).start()
work(0.05)
"""
    with worker_of(body) as worker:
        worker.run(1)
        assert steps_of_a_call(worker)[-1].waited


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("time.sleep(999)", "hung"),
        ("work(999)", "hung"),
        ("work(); os.abort()", "SIGABRT"),
        ("raise ValueError('x' * 10**6)", "ValueError: xxx"),
    ],
)
def test_a_sliced_call_that_hangs_crashes_or_raises_is_reported(worker_of, body, reason):
    with worker_of(body) as worker:
        assert worker.prepare_slices() == ""
        worker.pause()
        worker.timeout_s = 0.5 if reason == "hung" else 60
        with pytest.raises(WorkerError, match=reason):
            list(worker.sliced_call(3_000_000))


def test_a_worker_behind_a_launcher_is_not_sliced(worker_of, tmp_path):
    script = tmp_path / "python"
    script.write_text(f'#!/bin/sh\n"{sys.executable}" "$@"\nexit $?\n')
    script.chmod(0o755)
    with worker_of("work()", str(script)) as worker:
        assert "launcher" in worker.prepare_slices()


@pytest.mark.parametrize(
    ("body", "spins"),
    [
        ("end = time.perf_counter() + 0.05\nwhile time.perf_counter() < end: pass", True),
        ("sum(range(3_000_000))", False),
    ],
)
def test_a_busy_wait_is_told_from_work(worker_of, body, spins):
    with worker_of(body) as worker:
        assert worker.prepare_slices() == ""
        assert any(worker.busy_waits() for _ in range(3)) == spins
