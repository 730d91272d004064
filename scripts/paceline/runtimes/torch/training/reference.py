"""What a module learns in fp64, and how far from that the rounding of its precision takes it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import torch

from paceline.plugins import training
from paceline.plugins.records import EXPECTED
from paceline.runtimes.torch.training.dropout import WithoutDropout
from paceline.runtimes.torch.training.float64 import InFloat64
from paceline.runtimes.torch.training.probe import probe
from paceline.runtimes.torch.training.steps import Batch, Trainer, copied
from paceline.support.arrays import save_arrays

CPU = torch.device("cpu")
# Rounding may flip a ReLU whose input is nearly 0, which moves gradients far more than it does
# otherwise. Weights that are moved by this much, once each way, are sure to flip that one too.
NUDGE = 1e-6
UNCHECKED = "it draws random numbers, so its micro-batches could not be held to its whole batch"


def save_reference(description: Path, batch: Batch, precision: str, folder: Path) -> dict[str, Any]:
    expected, facts = _in_fp64(Trainer(description, CPU, "fp32"), batch, folder)
    rounding: dict[str, float] = {}
    for sign in (1, -1):
        # A CPU has no TF32, and bf16 is the next coarser.
        trainer = Trainer(description, CPU, "fp32" if precision == "fp32" else "bf16")
        generator = torch.Generator().manual_seed(0)
        for weight in (w for w in trainer.module.parameters() if w.is_floating_point()):
            weight.data.mul_(1 + sign * NUDGE * torch.randn(weight.shape, generator=generator))
        for key, found in trainer.learned(batch).items():
            if found is not None and expected.get(key) is not None:
                error = float(np.linalg.norm(_finite(found) - _finite(expected[key])))
                rounding[key] = max(error, rounding.get(key, 0.0))
    return facts | {"rounding": rounding}


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, 0.0)


def _in_fp64(trainer: Trainer, batch: Batch, folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    trainer.module.double()
    batch = {name: t.double() if t.dtype == torch.float32 else t for name, t in batch.items()}
    buffers = trainer.state(trainer.module.named_buffers())
    with InFloat64():
        expected = trainer.learned(batch)
        facts, positions = probe(trainer, copied(batch))
        trainer.restore(buffers)
        if facts["dropout"]:
            save_arrays(folder / training.DROPPED, trainer.first_step(batch, parts=1))
            trainer.restore(buffers)
        if trainer.options["accumulate"] > 1:
            facts["warnings"] = _split_and_whole(trainer, batch, facts["is_random"], folder)
    save_arrays(folder / EXPECTED, expected | {training.POSITIONS: positions})
    return expected, facts


def _split_and_whole(trainer: Trainer, batch: Batch, is_random: bool, folder: Path) -> list[str]:
    """Batch statistics and random numbers rightly differ between the two, so they are held."""
    for layer in trainer.module.modules():
        if is_random or isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
            layer.eval()
    fresh = torch.Generator().manual_seed(0).get_state()
    with WithoutDropout():
        whole = trainer.first_step(batch, parts=1)
        if not torch.equal(fresh, torch.get_rng_state()):
            return [UNCHECKED]
        save_arrays(folder / training.WHOLE, whole)
        save_arrays(folder / training.ACCUMULATED, trainer.first_step(batch))
    return []
