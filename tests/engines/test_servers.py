"""The runtime `openai`, on a server whose times, answers and faults are planted."""

import os
import sys
import time
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from paceline.config.validation import ConfigError, validate
from paceline.gate.objections import decide
from paceline.plugins.serving.engine import Completion
from paceline.scenarios._served import LaterTokens
from tests import direct
from tests.browser import picture_of_first_cell
from tests.projects import ENOUGH, PACELINE

UNTIMED = ("heat", "profile")
NO_STARTS = dict.fromkeys(["load_time", "first_call", "peak_memory"], False)
FAULTS = {
    "no start": "exited with status 1; its log ends:\nno such architecture",
    "crash": "was killed by SIGABRT; its log ends:\nout of blocks",
    "error": "streamed an error: {'error': {'message': 'the engine died'}}",
    "cut": "stopped early, in the middle of its stream",
    "early": "stopped early, after 2 tokens where 6 were asked for",
    "longer": "counts other tokens in each prompt",
    "cache": "took 23 of the prompt's 24 tokens from its prefix cache",
    "redirect": "answered 307",
    "elsewhere": "listens on more than 127.0.0.1",
}


def summaries(result):
    return {(c.summary.branch, c.summary.device): c.summary for c in result.cells}


def living(folder):
    found = []
    for pid in map(int, os.listdir(folder)):
        try:
            found += [pid] * (psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
        except psutil.NoSuchProcess:
            continue
    return found


@pytest.mark.long
def test_each_fault_fails_its_own_cell_and_leaves_no_process(folder, served, tmp_path):
    (pids := tmp_path / "pids").mkdir()
    devices = [served.device(fault, fault=fault, pids=pids) for fault in ["none", *FAULTS]]
    rows = summaries(direct.run(folder, [served.model("decode")], devices=devices))
    assert rows["stock", "none"].status == "ok"
    for fault, reason in FAULTS.items():
        row = rows["stock", fault]
        assert (row.status, row.p50_ms) == ("failed", None)
        assert reason in row.reason
    assert os.listdir(pids)
    assert not living(pids)


@pytest.mark.long
def test_a_server_that_hangs_fails_with_its_log(folder, served, capfd):
    devices, timing = [served.device(fault="hang")], {"timeout_s": 5}
    result = direct.run(
        folder, [served.model("decode")], ("quality",), devices=devices, timing=timing
    )
    [row] = summaries(result).values()
    assert row.status == "failed"
    assert "hung" in row.reason
    assert "server: out of blocks" in capfd.readouterr().out


@pytest.mark.long
def test_wrong_answers_are_found_with_probabilities_or_with_text_alone(folder, served):
    devices = [
        served.device(f"{dialect} {fault}", dialect=dialect, fault=fault)
        for dialect in ("vllm", "bare")
        for fault in ("right", "wrong", "flat")
    ]
    result = direct.run(folder, [served.model("decode")], devices=devices)
    rows = {device: row for (_, device), row in summaries(result).items()}
    wrong = {device for device, row in rows.items() if row.status == "inaccurate"}
    assert wrong == {"vllm wrong", "vllm flat", "bare wrong"}
    assert rows["vllm right"].kl_divergence < 1e-4
    assert rows["vllm right"].loss == pytest.approx(rows["vllm right"].reference_loss, rel=1e-4)
    assert not any("weaker" in warning for warning in rows["vllm right"].warnings)
    # Text cannot show a change that keeps every top token, and the cell says so.
    for row in (rows["bare right"], rows["bare flat"]):
        assert (row.status, row.kl_divergence, row.loss) == ("ok", None, None)
        assert any("weaker" in warning for warning in row.warnings)


@pytest.mark.long
def test_times_and_memory_are_those_that_were_planted(folder, served):
    usual = {"prompt_ms": 40, "token_ms": 10}
    branches = [
        served.branch("main", **usual),
        served.branch("slow tokens", prompt_ms=40, token_ms=30, child_mb=200),
        served.branch("held back", **usual | {"token_ms": 20}, fault="held back"),
    ]
    result = direct.run(
        folder,
        [served.model("decode")],
        devices=[served.device()],
        branches=branches,
        timing=ENOUGH,
    )
    main, slow, held = (cell.summary for cell in result.cells)
    # A sleep is never shorter than it was asked to be.
    assert main.ttft_ms >= 40
    assert 9 <= main.tpot_ms < 0.7 * slow.tpot_ms
    assert slow.peak_memory_mb - main.peak_memory_mb == pytest.approx(200, abs=10)
    found = {(each.branch, each.kind) for each in decide(result).objections}
    assert {("slow tokens", "slower"), ("slow tokens", "worse peak_memory")} <= found
    assert ("slow tokens", "worse tpot") not in found
    # Its time per token looks far better.
    assert held.tpot_ms < main.tpot_ms
    assert ("held back", "worse ttft") in found
    assert picture_of_first_cell(folder, "A typical answer").count("ms to the first token") == 2


@pytest.mark.long
def test_a_cache_that_the_server_hides_fails_unless_the_scenario_asks_for_it(folder, served):
    model = served.model("prefill", {"name": "prefill", "cached_prefix": True})
    result = direct.run(
        folder, [model], devices=[served.device(fault="hidden cache", prompt_ms=80)]
    )
    usual, asked = (cell.summary for cell in result.cells)
    assert usual.status == "failed"
    assert "turn its prefix cache off" in usual.reason
    assert (asked.status, asked.shape) == ("ok", "b1_s24_n6_prefill_cached_prefix=True")


@pytest.mark.long
@pytest.mark.outside_ci
def test_clients_and_arrivals_get_verdicts_in_tokens(folder, served):
    model = served.model({"name": "concurrent", "clients": 3}, {"name": "server", "qps": 40})
    branches = [served.branch("main", token_ms=4), served.branch("slow", token_ms=16)]
    result = direct.run(
        folder,
        [model],
        devices=[served.device()],
        branches=branches,
        timing=ENOUGH | {"budget_s": 10},
        gates=NO_STARTS,
    )
    clients, arrivals = (cell for cell in result.cells if cell.comparison)
    for cell in (clients, arrivals):
        verdicts = {row.metric: row.verdict for row in cell.metrics}
        assert (verdicts["latency"], verdicts["tpot"]) == ("worse", "worse")
        assert {"ttft", "p99_itl"} <= verdicts.keys()
    row = clients.summary
    assert row.tokens_per_s == pytest.approx(3 * 6 / row.mean_ms * 1e3, rel=0.4)


@pytest.mark.long
def test_clients_that_queue_wait_for_as_long_as_the_throughput_says(folder, served):
    model = served.model({"name": "concurrent", "clients": 6})
    [cell] = direct.run(folder, [model], devices=[served.device(fault="serial")]).cells
    # This is Little's law. The first requests of a turn would lower the mean by a fifth.
    clients = cell.summary.tokens_per_s / 6 * cell.summary.mean_ms / 1e3
    assert clients == pytest.approx(6, rel=0.12)


@pytest.mark.long
def test_no_server_outlives_a_run_that_is_killed(folder, served, tmp_path):
    (pids := tmp_path / "pids").mkdir()
    sections = {"devices": [served.device(fault="hang", pids=pids)]}
    direct.build(folder, [served.model("decode")], ("verify", "quality", *UNTIMED), **sections)
    run = folder.configure([served.model("decode")], **sections).start(*PACELINE, "run")
    while len(living(pids)) < 2:
        assert run.poll() is None, run.communicate()
        time.sleep(0.1)
    run.kill()
    deadline = time.monotonic() + 30
    while living(pids) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not living(pids)


@pytest.mark.long
def test_a_branch_without_the_program_does_not_get_the_machines(folder, served):
    device = {"name": "d", "runtime": "openai", "options": {"command": "env {model} {port}"}}
    branches = [{"name": "own", "python": sys.executable}]
    found = direct.verified(folder, [served.model("decode")], devices=[device], branches=branches)
    [reason] = found.values()
    assert "the branch's packages have no `env`" in reason


def test_times_follow_vllms_definitions_and_leave_out_the_stops():
    # Five tokens come in three chunks, and an empty one ends the answer.
    answer = Completion(1000, [1100, 1120, 1190, 1200], has_empty_end=True)
    engine = SimpleNamespace(generate=lambda *_: answer)
    inputs = dict.fromkeys(["input_ids", "attention_mask", "next_tokens"], np.ones((1, 5), int))
    workload = LaterTokens(engine, inputs, {})
    workload.call()
    assert workload.times == {"ttft": [100], "tpot": [25], "itl": [20, 70], "call": [25]}
    workload.times = {}
    workload.note_without([(1010, 1050), (1130, 1170), (1196, 1300)])
    assert workload.times == {"ttft": [60], "tpot": [14], "itl": [20, 30], "call": [14]}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (None, "it needs {port}"),
        ("serve {model} --port 8000", "it needs {port}"),
        ("serve {modle} {port}", "`{modle}` is unknown"),
        ("serve '{model} {port}", "cannot be split"),
        ("cd x && serve {model} {port}", "no shell runs it"),
        ("A=1 serve {model} {port}", "no shell runs it"),
    ],
)
def test_a_command_that_cannot_work_is_refused(command, cause):
    device = {"name": "d", "runtime": "openai", "options": {"command": command} if command else {}}
    with pytest.raises(ConfigError) as refusal:
        validate({"models": [{"id": "org/m"}], "devices": [device]})
    assert cause in str(refusal.value)
