"""Matrix products, normalisations and softmax."""

import math

import torch
from torch.nn import functional

from paceline.diagnose.faults.pytorch.table import Function, Table, Tensor, require


def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    require(a.is_floating_point() and a.ndim == b.ndim == 2)
    c = a.new_zeros(()) if c is None else c
    return torch.addmm(c, a.T if transA else a, b.T if transB else b, alpha=alpha, beta=beta)


def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Tensor:
    require(not training_mode)
    return functional.batch_norm(x, mean, variance, scale, bias, eps=epsilon)


def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Tensor, ...]:
    require(stash_type == 1 and x.dtype != torch.float64)
    normal, mean, inverse = torch.native_layer_norm(x.float(), x.shape[axis:], None, None, epsilon)
    scaled = normal.to(x.dtype) * scale
    return scaled if bias is None else scaled + bias, mean, inverse


def rms_norm(x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5) -> Tensor:
    return functional.rms_norm(x.float(), x.shape[axis:], eps=epsilon).to(x.dtype) * scale


def local_response_norm(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    # The two put the extra channel of an even window on opposite sides.
    require(size % 2)
    return functional.local_response_norm(x, size, alpha, beta, bias)


def over_flattened(function: Function) -> Function:
    """Before opset 13, softmax takes all the axes from `axis` on as one."""
    return lambda x, *, axis=1: function(x.reshape(math.prod(x.shape[:axis]), -1), 1).view(x.shape)


TABLE: Table = {
    "BatchNormalization": batch_norm,
    "Einsum": lambda *inputs, equation: torch.einsum(equation, *inputs),
    "Gemm": gemm,
    # In earlier opsets, the scale and the bias are for each group and not each channel.
    "GroupNormalization@21": lambda x, scale, bias, *, num_groups, epsilon=1e-5: (
        functional.group_norm(x, num_groups, scale, bias, epsilon)
    ),
    "InstanceNormalization": lambda x, scale, bias, *, epsilon=1e-5: functional.instance_norm(
        x, weight=scale, bias=bias, eps=epsilon
    ),
    "LayerNormalization": layer_norm,
    "LogSoftmax": over_flattened(torch.log_softmax),
    "LogSoftmax@13": lambda x, *, axis=-1: torch.log_softmax(x, axis),
    "LRN": local_response_norm,
    "MatMul": torch.matmul,
    "RMSNormalization": rms_norm,
    "Softmax": over_flattened(torch.softmax),
    "Softmax@13": lambda x, *, axis=-1: torch.softmax(x, axis),
}
