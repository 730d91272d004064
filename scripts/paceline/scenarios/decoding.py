"""The two phases of generating text.

A decoder's reference holds the logits of the prompt, and then those of each step. An
encoder-decoder has a graph for each phase, and its prefill's reference holds the cache too.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from paceline.plugins import Scenario, Session, Workload
from paceline.plugins.records import (
    DECODER_IDS,
    NEXT_TOKENS,
    PAST,
    PREFILL_GRAPH,
    PRESENT,
    STEP_GRAPH,
    STEP_LOGITS,
)
from paceline.plugins.scenario import FOR_SERVERS, Arrays, put_all


class Prefill(Scenario):
    name = "prefill"
    decodes = True
    encoder_decoder_graph = PREFILL_GRAPH
    options = FOR_SERVERS

    def start(self, session: Session, inputs: Arrays, options: Mapping[str, Any]) -> Workload:
        return (Workload if DECODER_IDS in inputs else WholePrompt)(session, inputs)

    def on_server(self) -> Scenario:
        from paceline.scenarios import _served

        return _served.Served(self, _served.FirstTokens)

    def expected(self, reference: Arrays) -> Arrays:
        return {name: v for name, v in reference.items() if not name.startswith(STEP_LOGITS)}

    def figures(
        self, p50_ms: float, throughput: float, sizes: Mapping[str, int]
    ) -> dict[str, float]:
        rate = {"tokens_per_s": throughput * sizes["sequence"]} if "sequence" in sizes else {}
        return {"ttft_ms": p50_ms, **rate}


class Decode(Scenario):
    name = "decode"
    decodes = True
    encoder_decoder_graph = STEP_GRAPH
    setup_calls = 1
    options = FOR_SERVERS

    def start(self, session: Session, inputs: Arrays, options: Mapping[str, Any]) -> Workload:
        return DecodeSteps(session, inputs)

    def on_server(self) -> Scenario:
        from paceline.scenarios import _served

        return _served.Served(self, _served.LaterTokens)

    def expected(self, reference: Arrays) -> Arrays:
        return {name: v for name, v in reference.items() if name.startswith(STEP_LOGITS)}

    def period(self, decode_steps: int) -> int:
        return decode_steps

    def figures(
        self, p50_ms: float, throughput: float, sizes: Mapping[str, int]
    ) -> dict[str, float]:
        return {"tpot_ms": p50_ms, "tokens_per_s": throughput}


class WholePrompt(Workload):
    def outputs(self) -> Arrays:
        return {"logits": self.session.get(self.session.run(self.feeds)["logits"])}


class DecodeSteps(Workload):
    """Each call is the next step; after the last, it starts again from the prompt's cache.

    Steps are fed the reference's tokens, so that every branch does the same work.
    """

    def __init__(self, session: Session, inputs: Arrays) -> None:
        self.session = session
        self._links = [(n, n.replace(PAST, PRESENT)) for n in inputs if n.startswith(PAST)]
        feeds, tokens = put_all(session, inputs), inputs[NEXT_TOKENS]
        first = session.run(feeds)
        if DECODER_IDS in inputs:
            # The inputs hold the prefill's cache already, so that run only warmed the step up.
            fixed = {name: tensor for name, tensor in feeds.items() if not name.startswith(PAST)}
            columns = (tokens[:, step : step + 1].copy() for step in range(tokens.shape[1]))
            self._steps = [{**fixed, DECODER_IDS: session.put(column)} for column in columns]
            self._steps[0].update((past, feeds[past]) for past, _ in self._links)
        else:
            from paceline.plugins.decoders import step_feeds

            mask = inputs["attention_mask"]
            steps = (step_feeds(mask, tokens, step) for step in range(tokens.shape[1]))
            self._steps = [put_all(session, step) for step in steps]
            self._steps[0].update((past, session.keep(first[now])) for past, now in self._links)
        self._index = 0
        self._latest: Mapping[str, Any] = {}
        self._bound: Callable[[], Mapping[str, Any]] | None = None

    def ready(self) -> None:
        """Bind the next step's inputs. On a card that is the host's work, and is not timed."""
        feeds, latest = self._steps[self._index], self._latest
        if self._index:
            feeds = {past: latest[present] for past, present in self._links}
            feeds.update(self._steps[self._index])
        self._bound = self.session.bind(feeds)
        # Kept past the call, so that freeing them is not timed either.
        self._held = latest, self._bound

    def call(self) -> Mapping[str, Any]:
        if not self._bound:
            self.ready()
        assert self._bound
        self._latest, self._bound = self._bound(), None
        self._index = (self._index + 1) % len(self._steps)
        return self._latest

    def outputs(self) -> Arrays:
        self._index = 0
        steps = range(1, len(self._steps) + 1)
        return {f"{STEP_LOGITS}{n}": self.session.get(self.call()["logits"]) for n in steps}
