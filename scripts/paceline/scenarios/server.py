"""A server under load: MLPerf LoadGen issues Poisson arrivals, which are served in order.

Stopping a side in the middle of its queue would distort it. So each turn is a whole LoadGen test
that starts empty and drains, and both sides get the same schedule. A turn lasts for 20 relaxation
times of the queue: about 60 queries at half the model's capacity, and 700 at 80%. It is at most a
twelfth of the budget and 2,000 queries. If that is too short for the queue to build up, the cell
warns that its latencies are too low.

LoadGen's logs call each test INVALID, since it is far shorter than MLPerf's rules ask. It keeps
about 1.5 kB a query, on both sides.
"""

from __future__ import annotations

import json
import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from paceline.plugins import Option, Pace, Refusal, Scenario, Session, Turn, Workload
from paceline.plugins.scenario import FOR_SERVERS, Arrays

REQUIREMENT = "mlcommons-loadgen==6.0.17"
TURN_S = 0.25
LEAST_QUERIES, MOST_QUERIES = 4, 2000
# A turn starts with an empty queue, so it lasts for this many of the queue's relaxation times.
RELAXATIONS = 20
# With fewer than this many, the queue is clearly shorter than it would become.
FEWEST_RELAXATIONS = 5
HIGHEST_LOAD = 0.99
# A model has this long to show that it keeps up, so that one stall of the machine fails nothing.
PATIENCE_S = 2.0


class Server(Scenario):
    name = "server"
    options = {"qps": Option(1.0, "The offered queries a second.", least=0.1, is_required=True)}
    options |= FOR_SERVERS
    issues_turns = True
    packages = [REQUIREMENT]
    module = "mlperf_loadgen"

    def start(self, session: Session, inputs: Arrays, options: Mapping[str, Any]) -> Workload:
        return Arrivals(session, inputs, options["qps"])

    def on_server(self) -> Scenario:
        from paceline.scenarios import _served

        return _served.Served(self, _served.Arrivals)

    def turn_calls(self, options: Mapping[str, Any], pace: Pace) -> int:
        qps = options["qps"]
        wanted = max(TURN_S * qps, RELAXATIONS * relaxation_queries(qps * pace.call_s))
        return max(LEAST_QUERIES, math.ceil(min(wanted, pace.most_s * qps, MOST_QUERIES)))


def relaxation_queries(load: float) -> float:
    """Return the arrivals in which a queue with steady service times forgets how it started."""
    load = min(load, HIGHEST_LOAD)
    return load / (1 - math.sqrt(load)) ** 2 / 2


class Arrivals(Workload):
    """Queries are served on LoadGen's own thread, so a backlog takes no memory and no core.

    LoadGen counts a latency from the time at which the query was due, so the wait is in it.
    """

    def __init__(self, session: Session, inputs: Arrays, qps: float) -> None:
        super().__init__(session, inputs)
        self._qps, self._served, self._busy_s = qps, 0, 0.0
        self._error: Exception | None = None

    def outputs(self) -> Arrays:
        _loadgen()
        return super().outputs()

    def turn(self, count: int, seed: int, logs: Path) -> Turn:
        untimed = self._call_until_fast()
        logs.mkdir(parents=True, exist_ok=True)
        self._run_loadgen(count, seed, logs)
        if self._error:
            raise self._error
        trace = logs / "mlperf_log_trace.json"
        # Each event has a line. The file is not valid JSON, as other events have stray quotes.
        lines = (line.rstrip(b",") for line in trace.read_bytes().splitlines())
        queries = [json.loads(line) for line in lines if b'"complete_ns"' in line]
        queries.sort(key=lambda event: event["args"]["sample_seq"])
        # The trace takes 2 kB a query, and its latencies are kept with the samples.
        trace.unlink()
        latencies = [event["args"]["complete_ns"] for event in queries]
        if len(latencies) != count:
            raise Refusal(f"LoadGen logged {len(latencies)} of {count} queries")
        first, last = (1000 * queries[i]["ts"] + latencies[i] for i in (0, -1))
        span_ns = round((last - first) * count / (count - 1))
        return Turn(
            latencies=latencies, span_ns=span_ns, untimed=untimed, warning=self._warning(count)
        )

    def _run_loadgen(self, count: int, seed: int, logs: Path) -> None:
        loadgen = _loadgen()

        def serve(samples: list[Any]) -> None:
            # An exception must not pass through LoadGen, so the rest is answered with no work.
            try:
                for _ in [] if self._error else samples:
                    self._serve_one()
            except Exception as error:
                self._error = error
            loadgen.QuerySamplesComplete([loadgen.QuerySampleResponse(s.id, 0, 0) for s in samples])

        test, log = loadgen.TestSettings(), loadgen.LogSettings()
        test.scenario, test.mode = loadgen.TestScenario.Server, loadgen.TestMode.PerformanceOnly
        test.server_target_qps, test.schedule_rng_seed = self._qps, seed
        test.min_duration_ms, test.min_query_count = 0, count
        log.log_output.outdir, log.log_output.copy_summary_to_stdout = str(logs), False
        log.enable_trace, log.log_mode = True, loadgen.LoggingMode.EndOfTestOnly
        system = loadgen.ConstructSUT(serve, lambda: None)
        library = loadgen.ConstructQSL(1, 1, lambda _: None, lambda _: None)
        # By default, an audit.config in the working directory would override these settings.
        loadgen.StartTestWithLogSettings(system, library, test, log, "")
        loadgen.DestroyQSL(library)
        loadgen.DestroySUT(system)

    def _serve_one(self) -> None:
        start = time.perf_counter()
        self._infer()
        self._busy_s += time.perf_counter() - start
        self._served += 1
        if self._busy_s > PATIENCE_S and self._load >= 1:
            raise self._overloaded(self._busy_s / self._served)

    def _call_until_fast(self) -> int:
        """Refill the caches, and count the calls. Noise only adds time, so one fast one will do."""
        calls, began = 0, time.perf_counter()
        while True:
            start = time.perf_counter()
            self._infer()
            calls, end = calls + 1, time.perf_counter()
            if (end - start) * self._qps < 1:
                return calls
            if calls > 1 and end - began > PATIENCE_S / 2:
                raise self._overloaded((end - began) / calls)

    @property
    def _load(self) -> float:
        return self._qps * self._busy_s / self._served

    def _overloaded(self, call_s: float) -> Refusal:
        return Refusal(
            f"overloaded: it cannot hold the offered load of {self._qps:g} qps. A call takes "
            f"{1000 * call_s:.3g} ms, so it serves at most {1 / call_s:,.1f} a second; lower `qps`"
        )

    def _warning(self, count: int) -> str:
        if count >= FEWEST_RELAXATIONS * relaxation_queries(self._load):
            return ""
        return (
            "the load is so near what it can hold that a turn ended before the queue had built "
            "up, so the latencies are too low: lower `qps`, or raise `budget_s` and --remeasure"
        )


def _loadgen() -> Any:
    try:
        import mlperf_loadgen
    except ImportError as error:
        raise Refusal(f"install {REQUIREMENT} in the branch's `python` ({error})") from None
    return mlperf_loadgen
