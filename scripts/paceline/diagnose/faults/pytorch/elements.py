"""Operators that work on each value by itself."""

import functools
from typing import Any

import torch
from onnx import TensorProto
from torch.nn import functional

from paceline.diagnose.faults.pytorch.table import Function, Table, Tensor, require

TYPES = {
    TensorProto.BOOL: torch.bool,
    TensorProto.UINT8: torch.uint8,
    TensorProto.INT8: torch.int8,
    TensorProto.INT16: torch.int16,
    TensorProto.INT32: torch.int32,
    TensorProto.INT64: torch.int64,
    TensorProto.FLOAT16: torch.float16,
    TensorProto.FLOAT: torch.float32,
    TensorProto.DOUBLE: torch.float64,
}
# PyTorch has these under the same name, in lower case.
SAME_NAME = (
    "Abs", "Acos", "Acosh", "Add", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh", "Erf",
    "Exp", "Floor", "Greater", "IsNaN", "Less", "Log", "Mul", "Neg", "Reciprocal", "Relu", "Round",
    "Sigmoid", "Sin", "Sinh", "Sqrt", "Sub", "Tan", "Tanh", "Where",
)  # fmt: skip


def converted(x: Tensor, dtype: torch.dtype) -> Tensor:
    if x.is_floating_point() and not dtype.is_floating_point and dtype != torch.bool:
        limits = torch.iinfo(dtype)
        require(((x.double() > limits.min - 1.0) & (x.double() < limits.max + 1.0)).all())
    return x.to(dtype)


def divide(a: Tensor, b: Tensor) -> Tensor:
    return torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc")


def power(a: Tensor, b: Tensor) -> Tensor:
    require(a.is_floating_point() or (not b.is_floating_point() and (b >= 0).all()))
    return torch.pow(a, b).to(a.dtype)


def without_nan(function: Function) -> Function:
    """ONNX does not say what such an operator makes of NaN."""

    def checked(*inputs: Tensor, **attributes: object) -> object:
        require(not any(x is not None and x.isnan().any() for x in inputs))
        return function(*inputs, **attributes)

    return checked


def folded(function: Function) -> Function:
    return lambda *inputs: functools.reduce(function, inputs)


def clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    return x if min is None and max is None else torch.clamp(x, min, max)


def along(values: Tensor, x: Tensor, axis: int) -> Tensor:
    """Shape a scale or a zero point, which has one value or one for each place on an axis."""
    require(values.ndim <= 1)
    if values.numel() == 1:
        return values.reshape(())
    return values.reshape([-1 if each == axis % x.ndim else 1 for each in range(x.ndim)])


def quantise(
    x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1, saturate: int = 1
) -> Tensor:
    zero = torch.zeros((), dtype=torch.uint8) if zero is None else zero
    limits = torch.iinfo(zero.dtype)
    steps = torch.round(x / along(scale, x, axis)).float() + along(zero, x, axis)
    return steps.clamp(limits.min, limits.max).to(zero.dtype)


def dequantise(x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1) -> Tensor:
    steps = x.long() if zero is None else x.long() - along(zero, x, axis).long()
    return (steps.float() * along(scale, x, axis)).to(scale.dtype)


TABLE: Table = {name: getattr(torch, name.lower()) for name in SAME_NAME} | {
    "And": torch.logical_and,
    # `saturate` applies only to 8-bit floats, which are refused.
    "Cast": lambda x, *, to, saturate=1: converted(x, TYPES[to]),
    "CastLike": lambda x, like, *, saturate=1: converted(x, like.dtype),
    "Celu": lambda x, *, alpha=1.0: functional.celu(x, alpha),
    "Clip": without_nan(clip),
    "DequantizeLinear": dequantise,
    "Div": divide,
    "Elu": lambda x, *, alpha=1.0: functional.elu(x, alpha),
    "Equal": torch.eq,
    "Gelu": lambda x, *, approximate="none": functional.gelu(x, approximate=approximate),
    "GreaterOrEqual": torch.ge,
    "HardSigmoid": lambda x, *, alpha=0.2, beta=0.5: torch.clamp(alpha * x + beta, 0, 1),
    "HardSwish": functional.hardswish,
    "LeakyRelu": lambda x, *, alpha=0.01: functional.leaky_relu(x, alpha),
    "LessOrEqual": torch.le,
    "Max": without_nan(folded(torch.maximum)),
    "Mean": lambda *inputs: folded(torch.add)(*inputs) / len(inputs),
    "Min": without_nan(folded(torch.minimum)),
    "Mish": functional.mish,
    "Mod": lambda a, b, *, fmod=0: torch.fmod(a, b) if fmod else torch.remainder(a, b),
    "Not": torch.logical_not,
    "Or": torch.logical_or,
    "Pow": power,
    "PRelu": lambda x, slope: torch.where(x < 0, x * slope, x),
    "QuantizeLinear": without_nan(quantise),
    "Selu": lambda x: functional.selu(x),
    "Sign": without_nan(torch.sign),
    "Softplus": lambda x: functional.softplus(x),
    "Softsign": functional.softsign,
    "Sum": folded(torch.add),
    "Xor": torch.logical_xor,
}
