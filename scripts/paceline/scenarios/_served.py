"""The scenarios as a server meets them. docs/engines.md defines each time, as vLLM does."""

from __future__ import annotations

import itertools
import math
import random
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from paceline.plugins import Pace, Refusal, Scenario, Session, Turn, Workload
from paceline.plugins.records import DEFAULT_NEW_TOKENS, NEXT_TOKENS, STEP_LOGITS
from paceline.plugins.scenario import CACHED_PREFIX, CALL, ITL, TPOT, TTFT, Arrays

if TYPE_CHECKING:
    from paceline.plugins.serving.engine import Completion, Engine

# A time per output token needs this many.
FEWEST_TOKENS = 2
# In a turn, each client makes at least so many requests, and goes on for about this long.
REQUESTS_EACH, TURN_S = 2, 0.25


class Requests(Workload):
    """A call sends each row of the batch as a request, all at once, and waits for their ends."""

    def __init__(self, session: Session, inputs: Arrays, options: Mapping[str, Any]) -> None:
        self.session, self._inputs, self._options = session, inputs, options
        self._engine, self._prompts = cast("Engine", session), _prompts_in(inputs)
        self._count, self.times = max(FEWEST_TOKENS, inputs[NEXT_TOKENS].shape[1]), {}

    def call(self) -> None:
        self._latest = self._ask()
        self.note_without([])

    def note_without(self, stops: Sequence[tuple[int, int]]) -> None:
        def awake(ns: int) -> int:
            return ns - sum(min(ns, end) - start for start, end in stops if start < ns)

        answers = [
            replace(each, sent_ns=awake(each.sent_ns), chunks_ns=list(map(awake, each.chunks_ns)))
            for each in self._latest
        ]
        self.note(CALL, self._note_all(answers))

    def outputs(self) -> Arrays:
        import numpy as np

        both = zip(self._prompts, self._inputs[NEXT_TOKENS].tolist())
        positions = zip(*_at_once(lambda row: self._engine.follow(*row), both))
        names = itertools.chain(["logits"], (f"{STEP_LOGITS}{n}" for n in itertools.count(1)))
        return {name: np.stack(rows)[:, None] for name, rows in zip(names, positions)}

    def _ask(self) -> Sequence[Completion]:
        may_cache = bool(self._options.get(CACHED_PREFIX))
        return _at_once(lambda p: self._engine.generate(p, self._count, may_cache), self._prompts)

    def _send(self, due_ns: int = 0) -> int:
        return self._note_all(self._ask(), due_ns)

    def _note_all(self, answers: Sequence[Completion], due_ns: int = 0) -> int:
        """Note the times of one call's requests, and return the call's own."""
        for answer in answers:
            self.note(TTFT, answer.chunks_ns[0] - (due_ns or answer.sent_ns))
            if self._count > 1:
                self._note_gaps(answer)
        began = due_ns or min(answer.sent_ns for answer in answers)
        return max(answer.chunks_ns[-1] for answer in answers) - began

    def _note_gaps(self, answer: Completion) -> None:
        chunks = answer.chunks_ns[: len(answer.chunks_ns) - answer.has_empty_end]
        if len(chunks) < 2:
            raise Refusal(
                f"the server sent {self._count} tokens in one chunk, so it has no time per token"
            )
        self.note(TPOT, (answer.chunks_ns[-1] - chunks[0]) // (self._count - 1))
        for before, after in zip(chunks, chunks[1:]):
            self.note(ITL, after - before)


class FirstTokens(Requests):
    def __init__(self, session: Session, inputs: Arrays, options: Mapping[str, Any]) -> None:
        super().__init__(session, inputs, options)
        self._count = 1


class LaterTokens(Requests):
    """A call's time is that of one token, as it is where a call is one decode step."""

    def _note_all(self, answers: Sequence[Completion], due_ns: int = 0) -> int:
        super()._note_all(answers)
        return sum(self.times[TPOT][-len(answers) :]) // len(answers)


class UnderLoad(Requests):
    def outputs(self) -> Arrays:
        """Other prompts are served meanwhile, or a server that mixes them up would look right."""
        [other, *_] = _prompts_in(self._engine.unseen(self._inputs))
        beside = range(max(1, self._options.get("clients", 0) - 1))
        with ThreadPoolExecutor(len(beside)) as pool:
            running = [pool.submit(self._engine.complete, other, 2 * self._count) for _ in beside]
            answers = super().outputs()
        for request in running:
            request.result()
        return answers


class Clients(UnderLoad):
    def turn(self, count: int, seed: int, logs: Path) -> Turn:
        """Each client's first request meets an idle server, so it is not timed."""
        latencies, tickets, began = [0] * count, itertools.count(), time.perf_counter_ns()
        clients = self._options["clients"]

        def keep_asking(_: int) -> None:
            self._ask()
            while (ticket := next(tickets)) < count:
                latencies[ticket] = self._send()

        _at_once(keep_asking, range(clients))
        span_ns = (time.perf_counter_ns() - began) * count // (count + clients)
        return Turn(latencies=latencies, span_ns=span_ns, untimed=clients, warning="")


class Arrivals(UnderLoad):
    def turn(self, count: int, seed: int, logs: Path) -> Turn:
        """A request is sent when it is due, however many are open, and is timed from then."""
        draw, qps, running = random.Random(seed), self._options["qps"], []
        began = due_ns = time.perf_counter_ns()
        with ThreadPoolExecutor(count) as pool:
            for _ in range(count):
                time.sleep(max(0, due_ns - time.perf_counter_ns()) / 1e9)
                running.append(pool.submit(self._send, due_ns))
                due_ns += round(1e9 * draw.expovariate(qps))
        # Without the gap after the last request, the load would seem higher than was offered.
        span_ns = max(time.perf_counter_ns(), due_ns) - began
        latencies = [each.result() for each in running]
        warning = (
            "requests come faster than it answers one, and each turn starts with an empty queue, "
            "so a longer run may have higher latencies: lower `qps` to be sure"
        ) * (min(latencies) * qps > 1e9)
        return Turn(latencies=latencies, span_ns=span_ns, untimed=0, warning=warning)


class Served(Scenario):
    """It has the name and the options of the scenario whose place it takes."""

    decodes = True

    def __init__(self, usual: Scenario, workload: type[Requests]) -> None:
        self._usual, self._workload = usual, workload
        self.name, self.options, self.issues_turns = usual.name, usual.options, usual.issues_turns
        self.times = (TTFT,) if workload is FirstTokens else (TTFT, TPOT, ITL)

    def start(self, session: Session, inputs: Arrays, options: Mapping[str, Any]) -> Workload:
        return self._workload(session, inputs, options)

    def clients(self, options: Mapping[str, Any]) -> int:
        return self._usual.clients(options)

    def turn_calls(self, options: Mapping[str, Any], pace: Pace) -> int:
        if self._workload is Arrivals:
            return self._usual.turn_calls(options, pace)
        return self.clients(options) * max(REQUESTS_EACH, math.ceil(TURN_S / pace.call_s))

    def items(self, sizes: Mapping[str, int]) -> int:
        tokens = max(FEWEST_TOKENS, sizes.get("new_tokens", DEFAULT_NEW_TOKENS))
        return tokens if self.issues_turns else 1

    def figures(
        self, p50_ms: float, throughput: float, sizes: Mapping[str, int]
    ) -> dict[str, float]:
        usual = self._usual.figures(p50_ms, throughput, sizes)
        return {"tokens_per_s": throughput} if self.issues_turns else usual


def _prompts_in(inputs: Arrays) -> list[list[int]]:
    rows = zip(inputs["input_ids"], inputs["attention_mask"])
    return [ids[mask != 0].tolist() for ids, mask in rows]


def _at_once(work: Callable[[Any], Any], given: Iterable[Any]) -> Sequence[Any]:
    if len(every := list(given)) == 1:
        return [work(every[0])]
    with ThreadPoolExecutor(len(every)) as pool:
        return list(pool.map(work, every))
