"""Talk to llama-server by its own API, in which every build takes and gives token ids."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from paceline.plugins import DeviceSettings, Identity, Refusal
from paceline.plugins.cards import card_of
from paceline.plugins.serving.engine import Completion, Engine, choices_of
from paceline.plugins.serving.gguf import read_header
from paceline.plugins.serving.server import Server

FORCING_BIAS = 1e4


class LlamaServer(Engine):
    # The whole vocabulary would take far longer, for a few percent of the probability.
    most_choices = 1024

    def __init__(self, device: DeviceSettings, model: str, flags: list[str]) -> None:
        index, self._model, self._target = device["options"]["device_id"], model, device["target"]
        self._card = card_of("cuda", index) if self._target == "cuda" else None
        # A build for cards would else take one unasked.
        place = [f"CUDA{index}", "--n-gpu-layers", "999"] if self._card else ["none"]
        own = ["--model", model, "--threads", str(device["threads"]), "--device", *place]
        server = Server(
            lambda host, port: ["llama-server", "--host", host, "--port", str(port), *own, *flags]
        )
        super().__init__(server, model)

    def identity(self) -> Identity:
        if not (threads := re.search(r"\bn_threads = (\d+)", self.server.log)):
            raise Refusal("llama-server did not log its threads: remove any flag that quiets it")
        program = Path(self.server.program).resolve()
        # What a conda-forge build says of its own version is wrong.
        conda = [
            path.name.split("-")[1] for path in program.parents[1].glob("conda-meta/llama.cpp-*")
        ]
        return Identity(
            runtime_version=conda[0] if conda else self.server.ask("/props").get("build_info", ""),
            runtime_path=str(program),
            provider=self._target,
            threads=int(threads[1]),
            precision=read_header(self._model).precision,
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
        body: dict[str, Any] = {"prompt": list(prompt), "n_predict": count, "stream": True}
        body |= {"temperature": 0, "n_probs": choices, "cache_prompt": may_cache}
        body |= {"ignore_eos": True} if forced is None else {"logit_bias": [[forced, FORCING_BIAS]]}
        sent_ns, events = self.server.stream("/completion", body)
        if not (events and (last := events[-1][1]).get("stop")):
            raise self.server.fault("stopped early, in the middle of its stream")
        if last.get("truncated"):
            raise Refusal("the request is longer than the server's context: raise its `ctx-size`")
        entries = (e for _, event in events[:-1] for e in event.get("completion_probabilities", []))
        return Completion(
            sent_ns,
            chunks_ns=[ns for ns, _ in events],
            has_empty_end=True,
            text="".join(event["content"] for _, event in events),
            choices=list(map(choices_of, entries)),
            prompt_tokens=last["tokens_evaluated"],
            cached_tokens=last["tokens_evaluated"] - last["timings"]["prompt_n"],
            tokens=last["tokens_predicted"],
        )

    def tokenise(self, text: str, is_start: bool) -> list[int]:
        return self.server.ask("/tokenize", {"content": text, "add_special": is_start})["tokens"]

    def token_losses(self, ids: Sequence[int]) -> list[float]:
        """It scores only what it generates, so it is made to generate each token in turn."""
        losses = []
        for length, token in enumerate(ids[1:], 1):
            known, may_cache = ids[:length], length > 1
            [choices] = self.complete(known, 1, 1, may_cache, token).choices or [{}]
            if token not in choices:
                choices = self.choices_after(known, len(self.vocabulary.pieces), may_cache)
            losses.append(-choices[token])
        return losses
