"""The precisions that a device or a graph can have, and the error that each may make."""

# From the finest. No built-in device has fp8, fp4 or int2, but a ready graph may.
TOLERANCES = {"fp32": 1e-4, "tf32": 2e-2, "fp16": 2e-2, "bf16": 2e-2}
TOLERANCES |= dict.fromkeys(["int8", "fp8", "int4", "fp4", "int2"], 5e-2)
# A language model's largest KL divergence, and its least share of the reference's top tokens.
DISTRIBUTION_LIMITS = {"fp32": (1e-4, 0.99), "tf32": (0.005, 0.95), "fp16": (0.005, 0.95)}
DISTRIBUTION_LIMITS |= {"bf16": (0.05, 0.85), "int8": (0.2, 0.6), "fp8": (0.2, 0.6)}
DISTRIBUTION_LIMITS |= dict.fromkeys(["int4", "fp4", "int2"], (0.4, 0.6))


def is_coarser(precision: str, other: str) -> bool:
    order = list(TOLERANCES)
    return order.index(precision) > order.index(other)
