"""The precisions that a device or a graph can have, and the error that each may make."""

from typing import NamedTuple

# From the finest. No built-in device has fp8, fp4 or int2, but a ready graph may.
TOLERANCES = {"fp32": 1e-4, **dict.fromkeys(["tf32", "fp16", "f16", "bf16"], 2e-2)}
# These are GGUF's types, by the bits of most of their weights.
OF_6_BITS, OF_5_BITS = ["q8_0", "q6_k"], ["q5_k_m", "q5_k_s", "q5_1", "q5_0"]
OF_4_BITS = ["q4_k_m", "q4_k_s", "q4_1", "iq4_nl", "iq4_xs", "q4_0", "mxfp4_moe"]
OF_3_BITS = ["q3_k_l", "q3_k_m", "iq3_m", "iq3_s", "q3_k_s", "iq3_xs", "iq3_xxs"]
OF_FEWER_BITS = ["q2_k", "q2_k_s", "iq2_m", "iq2_s", "iq2_xs", "iq2_xxs", "tq2_0", "iq1_m"]
OF_FEWER_BITS += ["iq1_s", "tq1_0", "q1_0"]
QUANTISED = [*OF_6_BITS, "int8", "fp8", *OF_5_BITS, *OF_4_BITS, "int4", "fp4", "int2"]
TOLERANCES |= dict.fromkeys([*QUANTISED, *OF_3_BITS, *OF_FEWER_BITS], 5e-2)


class LanguageLimits(NamedTuple):
    kl_divergence: float
    # This is the least share of the reference's top tokens.
    token_agreement: float
    loss_drift: float


LANGUAGE_LIMITS = {
    "fp32": LanguageLimits(1e-4, 0.99, 0.01),
    **dict.fromkeys(["tf32", "fp16", "f16"], LanguageLimits(0.005, 0.95, 0.01)),
    "bf16": LanguageLimits(0.05, 0.85, 0.01),
    **dict.fromkeys(["int8", "fp8"], LanguageLimits(0.2, 0.6, 0.02)),
    **dict.fromkeys(OF_6_BITS, LanguageLimits(0.05, 0.85, 0.02)),
    **dict.fromkeys(OF_5_BITS, LanguageLimits(0.2, 0.6, 0.05)),
    **dict.fromkeys(["int4", "fp4", "int2", *OF_4_BITS], LanguageLimits(0.4, 0.6, 0.10)),
    **dict.fromkeys([*OF_3_BITS, *OF_FEWER_BITS], LanguageLimits(0.8, 0.5, 0.20)),
}


def is_coarser(precision: str, other: str) -> bool:
    order = list(TOLERANCES)
    return order.index(precision) > order.index(other)
