"""What a user would write to get the same figures, with nothing of Paceline's.

It runs as a script in a branch's environment: `MODE GRAPH INPUTS THREADS NUMBER...`.
"""

import sys
import threading
import time

import numpy as np
import onnxruntime


def load(graph: str, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


def cold_start(graph: str, feeds: dict, threads: int) -> None:
    start = time.perf_counter()
    session = load(graph, threads)
    load_ms = 1000 * (time.perf_counter() - start)
    for _ in range(5):
        session.run(None, feeds)
    with open("/proc/self/status") as status:
        print(load_ms, int(status.read().split("VmHWM:")[1].split()[0]) / 1024)


def threaded(graph: str, feeds: dict, threads: int, clients: float, seconds: float) -> None:
    session, rates = load(graph, threads), []

    def client() -> None:
        session.run(None, feeds)
        session.run(None, feeds)
        calls, start = 0, time.perf_counter()
        while time.perf_counter() - start < seconds:
            session.run(None, feeds)
            calls += 1
        rates.append(calls / (time.perf_counter() - start))

    callers = [threading.Thread(target=client) for _ in range(int(clients))]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    print(sum(rates))


def served(graph: str, feeds: dict, threads: int, qps: float, seconds: float) -> None:
    """Drive LoadGen as its own demos do: one long test, and a queue that a thread serves."""
    import queue
    import random
    import re
    import tempfile

    import mlperf_loadgen as loadgen

    session, waiting = load(graph, threads), queue.SimpleQueue()
    for _ in range(5):
        session.run(None, feeds)

    def serve() -> None:
        while True:
            ids = waiting.get()
            session.run(None, feeds)
            loadgen.QuerySamplesComplete([loadgen.QuerySampleResponse(i, 0, 0) for i in ids])

    threading.Thread(target=serve, daemon=True).start()
    test, log = loadgen.TestSettings(), loadgen.LogSettings()
    test.scenario, test.server_target_qps = loadgen.TestScenario.Server, qps
    test.min_duration_ms, test.schedule_rng_seed = int(1000 * seconds), random.getrandbits(32)
    system = loadgen.ConstructSUT(lambda samples: waiting.put([s.id for s in samples]), lambda: 0)
    library = loadgen.ConstructQSL(1, 1, lambda _: None, lambda _: None)
    with tempfile.TemporaryDirectory() as folder:
        log.log_output.outdir, log.enable_trace = folder, True
        loadgen.StartTestWithLogSettings(system, library, test, log)
        with open(f"{folder}/mlperf_log_trace.json") as trace:
            print(*(int(ns) / 1e6 for ns in re.findall(r'"complete_ns":(\d+)', trace.read())))


if __name__ == "__main__":
    mode, graph, inputs, threads, *numbers = sys.argv[1:]
    with np.load(inputs) as stored:
        feeds = {
            name: stored[f"arr_{index}"] for index, name in enumerate(stored["names"].tolist())
        }
    modes = {"cold": cold_start, "threaded": threaded, "served": served}
    modes[mode](graph, feeds, int(threads), *map(float, numbers))
