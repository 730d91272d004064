"""The precisions that a device or a graph can have, and the error that each may make."""

# From the finest. No built-in device has fp8, fp4 or int2, but a ready graph may.
TOLERANCES = {"fp32": 1e-4, "tf32": 2e-2, "fp16": 2e-2, "bf16": 2e-2}
TOLERANCES |= dict.fromkeys(["int8", "fp8", "int4", "fp4", "int2"], 5e-2)


def is_coarser(precision: str, other: str) -> bool:
    order = list(TOLERANCES)
    return order.index(precision) > order.index(other)
