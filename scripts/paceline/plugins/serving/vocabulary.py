"""A model's tokens as text, for servers that take or give no ids."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from paceline.plugins.records import Refusal
from paceline.plugins.serving.gguf import read_header

CONTROL_TOKEN = 3
# A byte-level vocabulary writes these bytes as themselves, and the others from U+0100 on.
PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
BYTES = {chr(byte): byte for byte in PRINTABLE}
BYTES |= {chr(0x100 + i): byte for i, byte in enumerate(sorted({*range(256)} - {*PRINTABLE}))}
BYTE_LEVEL_SPACE, SENTENCEPIECE_SPACE = "\u0120", "\u2581"


class Vocabulary:
    def __init__(self, model: str) -> None:
        """`model` is a GGUF file or a checkpoint's folder. Nothing is read until it is needed."""
        self._model = Path(model)

    @cached_property
    def pieces(self) -> list[bytes]:
        """Give each token's text. That of a special token is empty."""
        names, special = self._stored
        return [b"" if i in special else self._bytes_of(name) for i, name in enumerate(names)]

    def text_of(self, ids: Sequence[int]) -> str:
        text = b"".join(self.pieces[token] for token in ids).decode(errors="replace")
        # SentencePiece puts a space before every text.
        return text if self._is_byte_level else text.removeprefix(" ")

    def is_text(self, token: int) -> bool:
        """Say whether the token can be seen in a text by itself, unlike a part of a character."""
        piece = self.pieces[token]
        return bool(piece) and piece.decode(errors="ignore").encode() == piece

    def starting(self, text: bytes) -> list[int]:
        """List the tokens that the text may start with. An empty one has met a special token."""
        return [i for i, p in enumerate(self.pieces) if text.startswith(p) and (p or not text)]

    @cached_property
    def ids_by_text(self) -> dict[str, int]:
        names, special = self._stored
        texts = {self.pieces[i].decode(): i for i in range(len(names)) if self.is_text(i)}
        return texts | {names[i]: i for i in special}

    @cached_property
    def _stored(self) -> tuple[list[str], set[int]]:
        if self._model.is_file():
            metadata = read_header(self._model).metadata
            types = enumerate(metadata.get("tokenizer.ggml.token_type", []))
            names = [t.decode(errors="replace") for t in metadata.get("tokenizer.ggml.tokens", [])]
            return names, {token for token, kind in types if kind == CONTROL_TOKEN}
        if not (file := self._model / "tokenizer.json").exists():
            raise Refusal("the checkpoint has no tokenizer.json, so its answers cannot be read")
        stored = json.loads(file.read_bytes())
        known, added = stored["model"]["vocab"], stored.get("added_tokens", [])
        by_id = dict(enumerate(entry[0] for entry in known))
        by_id = {i: name for name, i in known.items()} if isinstance(known, dict) else by_id
        by_id |= {token["id"]: token["content"] for token in added}
        size = json.loads((self._model / "config.json").read_bytes()).get("vocab_size", 0)
        names = [by_id.get(token, "") for token in range(max(size, max(by_id) + 1))]
        return names, {token["id"] for token in added if token["special"]}

    @cached_property
    def _is_byte_level(self) -> bool:
        firsts = [name[:1] for name in self._stored[0]]
        return firsts.count(BYTE_LEVEL_SPACE) > firsts.count(SENTENCEPIECE_SPACE)

    def _bytes_of(self, name: str) -> bytes:
        if self._is_byte_level and all(character in BYTES for character in name):
            return bytes(map(BYTES.__getitem__, name))
        if byte := re.fullmatch("<0x([0-9A-F]{2})>", name):
            return bytes.fromhex(byte[1])
        return name.replace(SENTENCEPIECE_SPACE, " ").encode()
