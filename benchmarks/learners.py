# ruff: noqa: E501
"""A team's small language model with its loss, and the edits that are planted in it."""

from pathlib import Path

PROJECT = '[project]\nname = "learner"\nversion = "1"\n'
SOURCE = """\
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

WORDS, WIDTH, ROWS, LENGTH = 50, {width}, 8, {length}


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x.sigmoid()

    @staticmethod
    def backward(ctx, gradient):
        x, = ctx.saved_tensors
        gate = x.sigmoid()
        return gradient * gate * (1 + x * (1 - gate))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.attention = nn.MultiheadAttention(WIDTH, 2, dropout=0.1, batch_first=True)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.drop = nn.Dropout(0.1)

    def forward(self, x):
        ahead = torch.ones(LENGTH, LENGTH, dtype=torch.bool).triu(1)
        x = x + self.attention(x, x, x, attn_mask=ahead, need_weights=False)[0]
        hidden = Swish.apply(self.up(self.norm(x)))
        return x + self.drop(self.down(hidden))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(WORDS, WIDTH)
        self.blocks = nn.ModuleList([Block(), Block()])
        self.head = nn.Linear(WIDTH, WORDS)

    def forward(self, input_ids):
        x = self.embed(input_ids)
        for block in self.blocks:
            x = block(x)
        return self.head(x)


def build():
    torch.manual_seed(0)
    mask = (torch.arange(LENGTH) < torch.linspace(LENGTH, 3, ROWS)[:, None]).float()
    ids, labels = torch.randint(WORDS, (2, ROWS, LENGTH)) * mask.long()
    return Model(), dict(input_ids=ids, labels=labels, mask=mask, tokens=mask.sum())


def loss(logits, inputs):
    losses = F.cross_entropy(logits.transpose(1, 2), inputs["labels"], reduction="none")
    return (losses * inputs["mask"]).sum() / inputs["tokens"]
"""
# Each edit is a list of texts and their replacements.
FAULTS = {
    "detach": [("self.up(self.norm(x))", "self.up(self.norm(x.detach()))")],
    "detach of all": [("self.head(x)", "self.head(x.detach())")],
    "wrong backward": [("(1 + x * (1 - gate))", "(1 + x * (1 - gate) * 0.9)")],
    "mean of means": [('/ inputs["tokens"]', '/ inputs["mask"].sum()')],
    "padding scored": [('(losses * inputs["mask"]).sum()', "losses.sum()")],
    "padding in the divisor": [('/ inputs["tokens"]', "/ (ROWS * LENGTH)")],
    "other dropout": [("nn.Dropout(0.1)", "nn.Dropout(0.0)")],
    "other masks": [("block(x)", "checkpoint(block, x, use_reentrant=False, preserve_rng_state=False)")],
    "other weights": [("manual_seed(0)", "manual_seed(1)")],
    "frozen": [("        self.blocks =", "        self.embed.requires_grad_(False)\n        self.blocks =")],
}  # fmt: skip
# It renames a layer, adds up in another order, and has dropout draw its masks in another.
HARMLESS = [
    ("self.up, self.down", "self.expand, self.down"),
    ("self.up(self.norm(x))", "self.expand(self.norm(x))"),
    ("x + self.drop(self.down(hidden))", "self.drop(self.down(hidden.flatten(0, 1))).view_as(x) + x"),
    ('(losses * inputs["mask"]).sum() / inputs["tokens"]', '(losses * (inputs["mask"] / inputs["tokens"])).sum()'),
]  # fmt: skip


def slower_backward(repeats: int) -> list[tuple[str, str]]:
    line = "        gate = x.sigmoid()\n"
    return [(line, f"        for _ in range({repeats}):\n            gradient.tanh()\n{line}")]


def source(edits: list[tuple[str, str]], width: int = 16, length: int = 12) -> str:
    text = SOURCE.format(width=width, length=length)
    for old, new in edits:
        assert old in text, old
        text = text.replace(old, new)
    return text


def package(folder: Path, text: str) -> str:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "pyproject.toml").write_text(PROJECT)
    (folder / "learner.py").write_text(text)
    return str(folder.absolute())
