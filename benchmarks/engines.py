"""llama.cpp under the gate, and our times beside a bare client's and llama-bench's."""

import argparse
import contextlib
import json
import os
import signal
import socket
import subprocess
import time
import urllib.request
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import gate, rig
from benchmarks.defaults import describe
from paceline.judge.collect import verified_rows
from paceline.measure.sides import Side, sides_of
from paceline.plugins.records import NEXT_TOKENS
from paceline.store.artifacts import Project
from paceline.support.arrays import load_arrays

MODEL = {"id": "HuggingFaceTB/SmolLM2-135M-Instruct", "shapes": [{"batch": 1, "sequence": 128}]}
PRECISIONS = ["fp32", "f16", "bf16", "q8_0", "q6_k", "q5_k_m", "q4_k_m", "q4_0", "q3_k_m", "q2_k"]
THREADS, BARE_REQUESTS = 2, 3


def device(precision: str = "q8_0") -> dict[str, Any]:
    return {"name": precision, "runtime": "llamacpp", "precision": precision, "threads": THREADS}


def prepared(budget_s: float, **flags: str) -> Project:
    changed = {"name": "b", "device_settings": {"q8_0": {"options": {"flags": flags}}}}
    config = {"models": [MODEL], "branches": [{"name": "a"}, changed], "devices": [device()]}
    timing = {"identical": "measure", "budget_s": budget_s, "soak_s": budget_s / 3}
    return gate.verify(config | {"timing": timing}, with_losses=True)


def first_side(project: Project, phase: str) -> Side:
    cell = next(cell for cell in project.plan.cells if cell.phase == phase)
    return sides_of(project.store.artifact(cell.heats[0].job))[0]


def program(side: Side, name: str) -> str:
    return os.path.join(side.stack.variables["PATH"].split(os.pathsep)[0], name)


def llama_bench_ms(side: Side, repetitions: int) -> float:
    """Give it the server's setting of flash attention, so that it does the same work."""
    work = ["-p", "128", "-n", "0", "-fa", "1", "-t", str(THREADS), "-r", str(repetitions)]
    command = [program(side, "llama-bench"), "-m", side.model, *work, "-o", "json"]
    [found] = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return found["avg_ns"] / 1e6


def identical(options: argparse.Namespace) -> None:
    """After each run, llama-bench times both sides for as long as the prefill's heat took."""
    project, passed, verdicts = prepared(options.budget), 0, Counter[tuple[str, str]]()
    side = first_side(project, "prefill")
    ratios: dict[str, list[float]] = {"heat": [], "llama-bench": []}
    seconds: dict[str, list[float]] = {"heat": [], "llama-bench": []}
    for _ in range(options.trials):
        decision = gate.timed(project)
        passed += not decision.objections
        compared = {c.summary.phase: c.comparison for c in decision.result.cells if c.comparison}
        verdicts.update((phase, row.verdict) for phase, row in compared.items())
        row, began = compared["prefill"], time.monotonic()
        # It makes one call to warm up.
        repetitions = max(1, round(row.heat_s / 2 / (row.baseline_p50_ms / 1e3)) - 1)
        first, second = (llama_bench_ms(side, repetitions) for _ in range(2))
        for name, ratio, spent_s in (
            ("heat", row.ratio, row.heat_s),
            ("llama-bench", second / first, time.monotonic() - began),
        ):
            ratios[name].append(ratio)
            seconds[name].append(spent_s)
        print(f"  {describe(decision)}; llama-bench {second / first:.3f}")
    print(f"{passed} of {options.trials} pass; {dict(verdicts)}")
    for name, found in ratios.items():
        scatter = np.log(found).std(ddof=1)
        print(f"{name}: the ratio's sd is {scatter:.2%}, in {np.median(seconds[name]):.1f} s")


def flash(options: argparse.Namespace) -> None:
    project = prepared(options.budget, **{"flash-attn": "off"})
    for _ in range(options.trials):
        print(describe(gate.timed(project)))


def answers(_: argparse.Namespace) -> None:
    config = {"models": [MODEL | {"scenarios": ["decode"]}], "devices": [*map(device, PRECISIONS)]}
    for row in verified_rows(gate.verify(config, with_losses=True), with_losses=True).values():
        drift = row.loss / row.reference_loss - 1
        figures = f"KL {row.kl_divergence:.2g}, top {row.token_agreement:.0%}, loss {drift:+.2%}"
        print(row.device, row.status, figures, row.reason)


@contextlib.contextmanager
def bare_server(side: Side) -> Iterator[tuple[subprocess.Popen[bytes], str]]:
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    flags = ["-m", side.model, "-t", str(THREADS), "--port", str(port)]
    with subprocess.Popen(
        [program(side, "llama-server"), *flags], stderr=subprocess.DEVNULL
    ) as server:
        try:
            yield server, f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def bare_request(url: str, prompt: list[int], count: int) -> tuple[float, float]:
    """Give the milliseconds to the first token, and for each later one."""
    body = {"prompt": prompt, "max_tokens": count, "temperature": 0, "stream": True}
    content = json.dumps(body | {"ignore_eos": True, "cache_prompt": False}).encode()
    opener, began = urllib.request.build_opener(urllib.request.ProxyHandler({})), time.monotonic()
    with opener.open(f"{url}/v1/completions", content) as response:
        times = [time.monotonic() for line in response if line.startswith(b"data: {")]
    return 1e3 * (times[0] - began), 1e3 * (times[-1] - times[0]) / (count - 1)


def client(options: argparse.Namespace) -> None:
    """Whole heats take turns with a client that uses only urllib, on a server of its own."""
    project, ours, bare = prepared(options.budget), [], []
    side = first_side(project, "decode")
    inputs = load_arrays(Path(side.inputs))
    request = inputs["input_ids"][0].tolist(), inputs[NEXT_TOKENS].shape[1]
    with bare_server(side) as (server, url):
        time.sleep(5)
        bare_request(url, *request)
        for _ in range(options.trials):
            server.send_signal(signal.SIGSTOP)
            cell = next(c for c in project.plan.cells if c.phase == "decode" and c.baseline)
            with gate.silenced():
                found = rig.trial(project, cell=cell).metrics
            ours.append([found[name].baseline_value for name in ("ttft", "tpot")])
            server.send_signal(signal.SIGCONT)
            bare.append(np.median([bare_request(url, *request) for _ in range(BARE_REQUESTS)], 0))
    logs = np.log(np.divide(ours, bare))
    errors = logs.std(0, ddof=1) / np.sqrt(len(logs))
    for index, name in enumerate(("ttft", "tpot")):
        times = f"{np.median(ours, 0)[index]:.1f} ms against {np.median(bare, 0)[index]:.1f} ms"
        print(f"{name}: {times}; ratio {np.exp(logs.mean(0)[index]):.3f} ± {errors[index]:.3f}")


def main() -> None:
    kinds = {each.__name__: each for each in (identical, flash, answers, client)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=kinds)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--budget", type=float, default=15)
    options = parser.parse_args()
    rig.enter_work_folder()
    os.makedirs("engines", exist_ok=True)
    os.chdir("engines")
    kinds[options.kind](options)


if __name__ == "__main__":
    main()
