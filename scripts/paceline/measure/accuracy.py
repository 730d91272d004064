"""How far a runtime's outputs are from the reference."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

# These have a value for each token, though no axis past it.
FLAT_TOKEN_OUTPUTS = ("start_logits", "end_logits")


@dataclass(frozen=True)
class Accuracy:
    rel_error: float
    worst_output: str
    mismatch: str = ""


def accuracy(
    outputs: Mapping[str, np.ndarray], expected: Mapping[str, np.ndarray], mask: np.ndarray | None
) -> Accuracy:
    """The worst output's ‖out − ref‖ / ‖ref‖, over the positions that the mask keeps."""
    if len(outputs) == len(expected) and outputs.keys() != expected.keys():
        # Exporters name outputs as they like; the order is what stays.
        outputs = dict(zip(expected, outputs.values(), strict=True))
    results = [_compare(name, outputs.get(name), ref, mask) for name, ref in expected.items()]
    return max(results, key=lambda result: (bool(result.mismatch), result.rel_error))


def token_agreement(logits: Mapping[str, np.ndarray], expected: Mapping[str, np.ndarray]) -> float:
    """The share of steps and rows at which greedy decoding picks the reference's token."""
    return float(np.mean([logits[n].argmax(-1) == expected[n].argmax(-1) for n in expected]))


def _compare(
    name: str, output: np.ndarray | None, reference: np.ndarray, mask: np.ndarray | None
) -> Accuracy:
    if output is None:
        return Accuracy(math.inf, name, f"output `{name}` is missing")
    if output.shape != reference.shape:
        shapes = f"{list(output.shape)}, not {list(reference.shape)}"
        return Accuracy(math.inf, name, f"output `{name}` has shape {shapes}")
    if reference.dtype.kind == "U":
        return Accuracy(float(np.mean(output != reference)), name)
    is_by_token = reference.ndim > 2 or name in FLAT_TOKEN_OUTPUTS
    if mask is not None and is_by_token and reference.shape[:2] == mask.shape:
        output, reference = output[mask != 0], reference[mask != 0]
    output, reference = output.astype(np.float64), reference.astype(np.float64)
    for values, whose in ((output, "output"), (reference, "the reference for")):
        if np.isnan(values).any():
            return Accuracy(math.nan, name, f"{whose} `{name}` holds NaN")
    # The same infinity on both sides, as in masked logits, is agreement.
    rest = ~(np.isinf(reference) & (output == reference))
    output, reference = output[rest], reference[rest]
    if np.isinf(output).any() or np.isinf(reference).any():
        return Accuracy(math.inf, name, f"output `{name}` differs from the reference by infinity")
    error, size = float(np.linalg.norm(output - reference)), float(np.linalg.norm(reference))
    return Accuracy(error / size if size else math.inf if error else 0.0, name)
