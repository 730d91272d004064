"""Several clients on one loaded model. Each is a thread that calls again as soon as it can."""

from __future__ import annotations

import itertools
import math
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from paceline.plugins import Option, Pace, Scenario, Session, Turn, Workload
from paceline.plugins.scenario import FOR_SERVERS, Arrays, put_all

# A turn is long enough that its start and its end, when some clients are idle, hardly count.
TURN_S = 0.05
LEAST_CALLS_EACH = 4
# Each client's answers are checked for this long, but for no more calls than this.
CHECKED_S = 0.5
MOST_CHECKED_CALLS = 200


class Concurrent(Scenario):
    name = "concurrent"
    options = {"clients": Option(2, "The threads that call the model at once.", least=1)}
    options |= FOR_SERVERS
    issues_turns = True

    def start(self, session: Session, inputs: Arrays, options: Mapping[str, Any]) -> Workload:
        return Clients(session, inputs, options["clients"])

    def on_server(self) -> Scenario:
        from paceline.scenarios import _served

        return _served.Served(self, _served.Clients)

    def clients(self, options: Mapping[str, Any]) -> int:
        return int(options["clients"])

    def turn_calls(self, options: Mapping[str, Any], pace: Pace) -> int:
        return self.clients(options) * max(LEAST_CALLS_EACH, math.ceil(TURN_S / pace.call_s))


class Clients(Workload):
    def __init__(self, session: Session, inputs: Arrays, count: int) -> None:
        from concurrent.futures import ThreadPoolExecutor

        super().__init__(session, inputs)
        self._inputs, self._own = inputs, threading.local()
        # A pool for each client keeps it on one thread, which the host can pin.
        self._threads = [ThreadPoolExecutor(1) for _ in range(count)]

    def turn(self, count: int, seed: int, logs: Path) -> Turn:
        latencies, tickets, clock = [0] * count, itertools.count(), time.perf_counter_ns

        def keep_calling(_: int) -> int:
            infer = self._own.infer
            while (ticket := next(tickets)) < count:
                start = clock()
                infer()
                latencies[ticket] = clock() - start
            return clock()

        # One call by each refills the caches.
        self._on_all(lambda _: self._own.infer())
        began, ends = self._on_all(keep_calling)
        span_ns = sum(ends) // len(ends) - began
        return Turn(latencies=latencies, span_ns=span_ns, untimed=len(ends), warning="")

    def outputs(self) -> Arrays:
        """Return the answer under concurrency that lies furthest from that of a lone call.

        Every other call is fed other values, or callers that swap buffers would look right.
        """
        from paceline.plugins.interference import distance, other_inputs

        alone = super().outputs()
        both = self._inputs, other_inputs(self.session, self._inputs)
        deadline = time.monotonic() + CHECKED_S

        def worst_answer(client: int) -> tuple[float, Arrays]:
            session, worst = self._own.session, (0.0, alone)
            feeds = [put_all(session, inputs) for inputs in both]
            for call in range(MOST_CHECKED_CALLS):
                is_other = (client + call) % 2
                tensors = session.run(feeds[is_other])
                if not is_other:
                    answer = {name: session.get(tensor) for name, tensor in tensors.items()}
                    if (away := distance(answer, alone)) > worst[0]:
                        worst = away, answer
                if call >= LEAST_CALLS_EACH and time.monotonic() > deadline:
                    break
            return worst

        return max(self._on_all(worst_answer)[1], key=lambda found: found[0])[1]

    def _on_all(self, work: Callable[[int], Any]) -> tuple[int, list[Any]]:
        """Start the work in every client at once. Return when that was, and their results."""
        began: list[int] = []
        line = threading.Barrier(len(self._threads), lambda: began.append(time.perf_counter_ns()))

        def as_client(index: int) -> Any:
            try:
                if not vars(self._own):
                    session = self._own.session = self.session.client()
                    self._own.infer = session.prepare(put_all(session, self._inputs))
            finally:
                line.wait()
            return work(index)

        running = [thread.submit(as_client, index) for index, thread in enumerate(self._threads)]
        results = [client.result() for client in running]
        return began[0], results
