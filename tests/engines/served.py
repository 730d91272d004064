"""A tiny language model, and the command of a server that gives its very answers."""

import json
import shlex
import string
import sys
from pathlib import Path

import tokenizers
import torch
import transformers as hf

from tests import tiny_models

PIECES = [*string.ascii_letters, " ", ".", ","]
SHAPE = {"batch": 1, "sequence": 24, "new_tokens": 6}


def save(folder):
    """Its layers add nothing, so a table of one row for each token holds the whole model."""
    torch.manual_seed(0)
    sizes = tiny_models.TEXT | {"vocab_size": len(PIECES), "initializer_range": 0.5}
    model = hf.LlamaForCausalLM(hf.LlamaConfig(**sizes, bos_token_id=None, eos_token_id=None))
    with torch.no_grad():
        for layer in model.model.layers:
            layer.self_attn.o_proj.weight.zero_()
            layer.mlp.down_proj.weight.zero_()
        rows = model(torch.arange(len(PIECES))[None]).logits[0].log_softmax(-1).tolist()
    model.save_pretrained(folder / "bigram")
    names = {piece.replace(" ", "\u0120"): token for token, piece in enumerate(PIECES)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(names, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    hf.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder / "bigram")
    (folder / "table.json").write_text(json.dumps([PIECES, rows]))


class Served:
    def __init__(self, folder):
        save(folder)
        self._folder = folder

    def model(self, *scenarios):
        chosen = {"scenarios": list(scenarios)} if scenarios else {}
        return {"id": str(self._folder / "bigram"), "shapes": [SHAPE], **chosen}

    def command(self, **flags):
        server = Path(__file__).with_name("fake_server.py")
        words = [sys.executable, "-S", server, self._folder / "table.json"]
        more = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
        return f"{shlex.join(map(str, words))} {{host}} {{port}} {{model}} {shlex.join(more)}"

    def device(self, name="served", **flags):
        return {"name": name, "runtime": "openai", "options": {"command": self.command(**flags)}}

    def branch(self, name, **flags):
        settings = {"served": {"options": {"command": self.command(**flags)}}}
        return {"name": name, "device_settings": settings}
