"""The precisions that a device or a graph can have, and the error that each may make."""

from typing import NamedTuple

# From the finest. No built-in device has fp8, fp4 or int2, but a ready graph may.
TOLERANCES = {"fp32": 1e-4, "tf32": 2e-2, "fp16": 2e-2, "bf16": 2e-2}
TOLERANCES |= dict.fromkeys(["int8", "fp8", "int4", "fp4", "int2"], 5e-2)


class LanguageLimits(NamedTuple):
    kl_divergence: float
    # This is the least share of the reference's top tokens.
    token_agreement: float
    loss_drift: float


LANGUAGE_LIMITS = {
    "fp32": LanguageLimits(1e-4, 0.99, 0.01),
    **dict.fromkeys(["tf32", "fp16"], LanguageLimits(0.005, 0.95, 0.01)),
    "bf16": LanguageLimits(0.05, 0.85, 0.01),
    **dict.fromkeys(["int8", "fp8"], LanguageLimits(0.2, 0.6, 0.02)),
    **dict.fromkeys(["int4", "fp4", "int2"], LanguageLimits(0.4, 0.6, 0.10)),
}


def is_coarser(precision: str, other: str) -> bool:
    order = list(TOLERANCES)
    return order.index(precision) > order.index(other)
