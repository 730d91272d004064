"""Talk to a server by /v1/completions. Servers take different fields, so the first requests ask."""

from __future__ import annotations

import math
import re
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from paceline.plugins import Card, Identity
from paceline.plugins.serving.engine import Completion, Engine, choices_of
from paceline.plugins.serving.server import Rejected, Server

PATH = "/v1/completions"
INVALID = (400, 422)
# This stands for a prompt of token ids, among the fields that a server may not take.
IDS = "token ids"
LARGEST_BIAS = 100
WITH_ID = re.compile(r"token_id:(\d+)")


class Completions(Engine):
    def __init__(self, server: Server, model: str, name: str, card: Card | None) -> None:
        super().__init__(server, model)
        self._name, self._card = name, card
        self._taken: set[str] = set()
        self._refused: set[str] = set()
        self._counts: dict[tuple[int, ...], int] = {}

    def identity(self) -> Identity:
        return Identity(
            runtime_version="",
            runtime_path=self.server.program,
            provider="",
            threads=0,
            precision="",
            card=self._card,
        )

    def complete(
        self,
        prompt: Sequence[int],
        count: int,
        choices: int = 0,
        may_cache: bool = False,
        forced: int | None = None,
    ) -> Completion:
        fields: dict[str, Any] = {"stream_options": {"include_usage": True}}
        # The first is llama.cpp's way to keep a cache out, and the second is vLLM's and SGLang's.
        fields |= {} if may_cache else {"cache_prompt": False, "cache_salt": uuid.uuid4().hex}
        fields |= {"logprobs": choices, "return_tokens_as_token_ids": True} if choices else {}
        if forced is None:
            fields["ignore_eos"] = True
        else:
            fields["logit_bias"] = {str(forced): LARGEST_BIAS}
        sent_ns, events = self._send(prompt, count, fields)
        chunks = [(ns, event["choices"][0]) for ns, event in events if event.get("choices")]
        if not (reason := chunks and chunks[-1][1].get("finish_reason")):
            raise self.server.fault("stopped early, in the middle of its stream")
        answer = Completion(sent_ns, [ns for ns, _ in chunks], not chunks[-1][1].get("text"))
        answer.text = "".join(chunk.get("text") or "" for _, chunk in chunks)
        answer.choices = [each for _, chunk in chunks for each in self._choices_in(chunk)]
        said = {key: value for _, event in events for key, value in event.items() if value}
        if usage := said.get("usage"):
            answer.prompt_tokens, answer.tokens = usage["prompt_tokens"], usage["completion_tokens"]
            details = usage.get("prompt_tokens_details") or {}
            answer.cached_tokens = details.get("cached_tokens") or 0
        else:
            answer.prompt_tokens = self._counted(prompt)
            answer.tokens = count if reason == "length" else min(len(chunks), count) - 1
        if evaluated := said.get("timings", {}).get("prompt_n"):
            answer.cached_tokens = answer.prompt_tokens - evaluated
        return answer

    def token_losses(self, ids: Sequence[int]) -> list[float] | None:
        """A server that can score a text echoes the prompt with its log probabilities."""
        body = self._body(ids, 1, takes_ids=True) | {"echo": True, "logprobs": 1}
        try:
            [choice] = self.server.ask(PATH, body)["choices"]
        except Rejected as rejected:
            print(f"it scores no text: {rejected}")
            return None
        scores = (choice.get("logprobs") or {}).get("token_logprobs") or []
        if len(scores) < len(ids):
            return None
        return [math.nan if score is None else -score for score in scores[1 : len(ids)]]

    def _body(self, prompt: Sequence[int], count: int, takes_ids: bool) -> dict[str, Any]:
        given = list(prompt) if takes_ids else self.vocabulary.text_of(prompt)
        return {"model": self._name, "prompt": given, "max_tokens": count, "temperature": 0}

    def _send(
        self, prompt: Sequence[int], count: int, fields: Mapping[str, Any]
    ) -> tuple[int, list[tuple[int, Any]]]:
        """Leave out what the server rejects. The counts that come back show if that matters."""
        while True:
            used = {IDS, *fields} - self._refused
            body = self._body(prompt, count, IDS in used) | {"stream": True}
            try:
                streamed = self.server.stream(PATH, body | {n: fields[n] for n in used - {IDS}})
            except Rejected as rejected:
                if rejected.status not in INVALID or not (untried := used - self._taken):
                    raise self.server.fault(rejected.what) from None
                named = {name for name in untried if name in rejected.text}
                self._refused |= (dropped := named or (untried & {IDS}) or untried)
                print(f"the server takes no {', '.join(sorted(dropped))}")
            else:
                self._taken |= used
                return streamed

    def _counted(self, prompt: Sequence[int]) -> int:
        """A server whose stream has no counts is asked once for each prompt, without a stream."""
        if (key := tuple(prompt)) not in self._counts:
            whole = self.server.ask(PATH, self._body(prompt, 1, IDS not in self._refused))
            if not whole.get("usage"):
                raise self.server.fault("gives no `usage`, so the work that it did is not known")
            self._counts[key] = whole["usage"]["prompt_tokens"]
        return self._counts[key]

    def _choices_in(self, chunk: Mapping[str, Any]) -> list[dict[int, float]]:
        given = chunk.get("logprobs") or {}
        if "content" in given:
            return [choices_of(entry) for entry in given["content"] if "id" in entry]
        rows = zip(*(given.get(key) or [] for key in ("tokens", "token_logprobs", "top_logprobs")))
        return [self._by_id({token: own, **top}) for token, own, top in rows if top]

    def _by_id(self, by_name: Mapping[str, float | None]) -> dict[int, float]:
        """A position says nothing if one of its tokens cannot be told from its text."""
        found = {}
        for name, value in by_name.items():
            numbered = WITH_ID.fullmatch(name)
            token = int(numbered[1]) if numbered else self.vocabulary.ids_by_text.get(name)
            if token is None:
                return {}
            found[token] = math.nan if value is None else value
        return found
