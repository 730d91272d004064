"""Convolution, pooling and resampling."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional

from paceline.diagnose.faults.pytorch.layout import padded
from paceline.diagnose.faults.pytorch.table import Function, Table, Tensor, listed, require

LINEAR_MODES = {1: "linear", 2: "bilinear", 3: "trilinear"}
GRID_MODES = {"linear": "bilinear", "cubic": "bicubic"}
# PyTorch's cubic kernel has this coefficient, which is also ONNX's default.
CUBIC_COEFFICIENT = -0.75


@dataclass(frozen=True)
class Window:
    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    starts: list[int]
    ends: list[int]

    @property
    def is_native(self) -> bool:
        """PyTorch's pooling pads both ends alike, by at most half of the kernel."""
        pairs = zip(self.starts, self.kernel, strict=True)
        return self.starts == self.ends and all(2 * pad <= size for pad, size in pairs)

    def padded(self, x: Tensor, value: float = 0) -> Tensor:
        return padded(x, self.starts + self.ends, value=value)


def window_of(
    x: Tensor,
    *,
    kernel_shape: list[int],
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    auto_pad: str = "NOTSET",
) -> Window:
    rank = len(kernel_shape)
    require(x.ndim == rank + 2)
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    if auto_pad.startswith("SAME"):
        axes = zip(x.shape[2:], kernel_shape, strides, dilations, strict=True)
        totals = [(math.ceil(n / s) - 1) * s + (k - 1) * d + 1 - n for n, k, s, d in axes]
        require(min(totals) >= 0)
        starts = [(total + (auto_pad == "SAME_LOWER")) // 2 for total in totals]
        pads = starts + [total - start for total, start in zip(totals, starts, strict=True)]
    pads = pads or [0] * 2 * rank
    return Window(kernel_shape, strides, dilations, pads[:rank], pads[rank:])


def of_rank(name: str, x: Tensor) -> Function:
    return getattr(functional, f"{name}{x.ndim - 2}d")


def convolve(
    x: Tensor, w: Tensor, b: Tensor | None = None, *, group: int = 1, **how: Any
) -> Tensor:
    how.setdefault("kernel_shape", list(w.shape[2:]))
    window = window_of(x, **how)
    return of_rank("conv", x)(window.padded(x), w, b, window.strides, 0, window.dilations, group)


def convolve_transposed(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    *,
    group: int = 1,
    output_padding: Any = 0,
    **how: Any,
) -> Tensor:
    require(how.get("auto_pad", "NOTSET") == "NOTSET")
    how.setdefault("kernel_shape", list(w.shape[2:]))
    window = window_of(x, **how)
    whole = of_rank("conv_transpose", x)(
        x, w, b, window.strides, 0, output_padding, group, window.dilations
    )
    return padded(whole, [-size for size in window.starts + window.ends])


def pool_window(x: Tensor, ceil_mode: int, how: dict[str, Any]) -> Window:
    window = window_of(x, **how)
    require(not ceil_mode or (window.is_native and how.get("auto_pad", "NOTSET") == "NOTSET"))
    return window


def average_pool(
    x: Tensor, *, ceil_mode: int = 0, count_include_pad: int = 0, **how: Any
) -> Tensor:
    window = pool_window(x, ceil_mode, how)
    require(set(window.dilations) == {1})
    pool = functools.partial(
        of_rank("avg_pool", x), kernel_size=window.kernel, stride=window.strides
    )
    if window.is_native:
        counting = {"ceil_mode": bool(ceil_mode), "count_include_pad": bool(count_include_pad)}
        return pool(x, padding=window.starts, **counting)
    means = pool(window.padded(x))
    return means if count_include_pad else means / pool(window.padded(torch.ones_like(x)))


def max_pool(x: Tensor, *, ceil_mode: int = 0, storage_order: int = 0, **how: Any) -> Tensor:
    """`storage_order` applies only to the indices, which are refused."""
    window = pool_window(x, ceil_mode, how)
    require(not x.isnan().any())
    x, pads = (x, window.starts) if window.is_native else (window.padded(x, -math.inf), 0)
    pool = of_rank("max_pool", x)
    return pool(x, window.kernel, window.strides, pads, window.dilations, bool(ceil_mode))


def keeping_last_window(pool: Function) -> Function:
    """PyTorch drops a last window that starts in the padding. ONNX does so only from opset 22."""

    def checked(x: Tensor, **how: Any) -> Tensor:
        pooled = pool(x, **how)
        if how.get("ceil_mode"):
            known = ("kernel_shape", "strides", "dilations", "pads")
            w = window_of(x, **{key: how[key] for key in known if key in how})
            axes = zip(x.shape[2:], w.starts, w.kernel, w.dilations, w.strides, strict=True)
            sizes = [math.ceil((n + 2 * p - (k - 1) * d - 1) / s) + 1 for n, p, k, d, s in axes]
            require(list(pooled.shape[2:]) == sizes)
        return pooled

    return checked


def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = CUBIC_COEFFICIENT,
    exclude_outside: int = 0,
    antialias: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    require(not (exclude_outside or antialias) and keep_aspect_ratio_policy == "stretch")
    wanted = listed(sizes) or [n * scale for n, scale in zip(x.shape, listed(scales), strict=True)]
    # Where a scale gives no whole size, the two place the samples in different ways.
    require(wanted[:2] == list(x.shape[:2]) and all(size == int(size) for size in wanted))
    size, placing = [int(size) for size in wanted[2:]], coordinate_transformation_mode
    if mode == "nearest":
        require((placing, nearest_mode) == ("asymmetric", "floor"))
        return functional.interpolate(x, size, mode="nearest")
    require(placing in ("half_pixel", "pytorch_half_pixel", "align_corners"))
    require(min(size) > 1 and x.is_floating_point())
    require(mode == "linear" or cubic_coeff_a == CUBIC_COEFFICIENT)
    kind = {"linear": LINEAR_MODES[len(size)], "cubic": "bicubic"}[mode]
    return functional.interpolate(x, size, mode=kind, align_corners=placing == "align_corners")


def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Tensor:
    kind = GRID_MODES.get(mode, mode)
    # ONNX does not say whether a cubic kernel's centre or each of its taps is brought inside.
    require(kind != "bicubic" or padding_mode == "zeros")
    return functional.grid_sample(x, grid, kind, padding_mode, bool(align_corners))


TABLE: Table = {
    "AveragePool": keeping_last_window(average_pool),
    "AveragePool@22": average_pool,
    "Conv": convolve,
    "ConvTranspose": convolve_transposed,
    "GlobalAveragePool": lambda x: of_rank("adaptive_avg_pool", x)(x, 1),
    "GlobalMaxPool": lambda x: max_pool(x, kernel_shape=list(x.shape[2:])),
    "GridSample": grid_sample,
    "MaxPool": keeping_last_window(max_pool),
    "MaxPool@22": max_pool,
    "Resize@11": resize,
}
