"""Ops that PyTorch cannot decompose, written in its own simpler ones."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from shardwright.torch.ops.table import DECOMPOSITIONS, decomposes

DECOMPOSITIONS.update(
    tan=lambda x: x.sin() / x.cos(),
    sinh=lambda x: (x.expm1() - (-x).expm1()) / 2,
    cosh=lambda x: (x.exp() + (-x).exp()) / 2,
    atan=lambda x: torch.atan2(x.clamp(-1e18, 1e18), x.new_ones(())),
    asin=lambda x: torch.atan2(x, ((1 - x) * (1 + x)).sqrt()),
    acos=lambda x: torch.atan2(((1 - x) * (1 + x)).sqrt(), x),
    atanh=lambda x: (x.log1p() - (-x).log1p()) / 2,
    acosh=lambda x: (x + ((x - 1) * (x + 1)).sqrt()).log(),
    exp2=lambda x: 2.0**x,
    hypot=lambda a, b: (a * a + b * b).sqrt(),
    fmax=lambda a, b: torch.where(b.isnan() | (a >= b), a, b),
    fmin=lambda a, b: torch.where(b.isnan() | (a <= b), a, b),
    _sparse_mm=torch.mm,
)


@decomposes("asinh")
def asinh(x: Tensor) -> Tensor:
    sign = torch.where(x < 0, -1.0, 1.0)
    return sign * (sign * x + x * x / (1 + (1 + x * x).sqrt())).log1p()


@decomposes("atan2")
def atan2(y: Tensor, x: Tensor) -> Tensor:
    """Each step adds the tangent of the error, and so cubes it. The first guess is within 0.072."""
    x = torch.where((x == 0) & (y == 0), 1.0, x)
    angle = torch.where(y < 0, -math.pi / 2, math.pi / 2) * (1 - x / (x.abs() + y.abs()))
    for _ in range(2):
        angle = angle.detach()
        cos, sin = angle.cos(), angle.sin()
        angle = angle + (y * cos - x * sin) / (x * cos + y * sin)
    return angle


def _prefixes(x: Tensor, dim: int, fill: float) -> Tensor:
    """Along a new last axis, each position has the elements up to its own, the latest first."""
    size = x.shape[dim]
    sources = torch.arange(size)[:, None] - torch.arange(size)
    return torch.where(sources >= 0, x.movedim(dim, -1)[..., sources.clamp(min=0)], fill).movedim(-2, dim % x.dim())


@decomposes("logcumsumexp")
def logcumsumexp(x: Tensor, dim: int) -> Tensor:
    return _prefixes(x, dim, -math.inf).logsumexp(-1)


def _running_extreme(largest: bool, x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    limit = math.inf if x.is_floating_point() else torch.iinfo(x.dtype).max
    values, ago = _prefixes(x, dim, -limit).max(-1) if largest else _prefixes(x, dim, limit).min(-1)
    return values, torch.arange(x.shape[dim]).view(-1, *[1] * (x.dim() - 1 - dim % x.dim())) - ago


decomposes("cummax")(partial(_running_extreme, True))
decomposes("cummin")(partial(_running_extreme, False))


@decomposes("kthvalue")
def kthvalue(x: Tensor, k: int, dim: int = -1, keep: bool = False) -> tuple[Tensor, ...]:
    return tuple(own.narrow(dim, k - 1, 1) if keep else own.select(dim, k - 1) for own in x.sort(dim))


@decomposes("median.dim")
def median(x: Tensor, dim: int, keep: bool = False) -> tuple[Tensor, ...]:
    return kthvalue(x, (x.shape[dim] + 1) // 2, dim, keep)


def _adaptive_windows(x: Tensor, dim: int, count: int) -> list[Tensor]:
    bounds = [(i * x.shape[dim] // count, -(-(i + 1) * x.shape[dim] // count)) for i in range(count)]
    return [x.narrow(dim, start, stop - start) for start, stop in bounds]


@decomposes("adaptive_max_pool1d", "adaptive_max_pool2d")
def adaptive_max_pool(x: Tensor, counts: Sequence[int]) -> tuple[Tensor, Tensor]:
    places = torch.arange(math.prod(x.shape[-len(counts) :])).view(x.shape[-len(counts) :]).expand(x.shape)
    for dim in range(-1, -len(counts) - 1, -1):
        best = [window.max(dim, keepdim=True) for window in _adaptive_windows(x, dim, counts[dim])]
        windows = _adaptive_windows(places, dim, counts[dim])
        x = torch.cat([own.values for own in best], dim)
        places = torch.cat([window.gather(dim, own.indices) for window, own in zip(windows, best, strict=True)], dim)
    return x, places


@decomposes("fill_diagonal_")
def fill_diagonal(x: Tensor, value: float, wraps: bool = False) -> Any:
    return None if wraps or x.dim() != 2 else x.masked_fill(torch.eye(*x.shape, dtype=torch.bool), value)
