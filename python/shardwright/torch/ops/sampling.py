"""Random draws of all kinds, from those of `torch.rand` and `torch.randn`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from shardwright.torch.ops.table import Function, decomposes

SAMPLERS: dict[str, Callable[..., Any]] = {}
"""The check has PyTorch use them too. Those of ops that write in place return what is written."""

_STEPS = 2**22
"""So many values of a uniform float32 are equally likely."""


def _samples(*names: str) -> Callable[[Function], Function]:
    def enter(function: Function) -> Function:
        SAMPLERS.update(dict.fromkeys(names, function))
        return decomposes(*names)(function)

    return enter


def _integers(shape: Sequence[int], bounds: Sequence[int], dtype: torch.dtype) -> Tensor:
    low, high = (0, *bounds)[-2:]
    coarse, fine = ((torch.rand(shape) * _STEPS).long() for _ in range(2))
    return ((coarse * _STEPS + fine) % (high - low) + low).to(dtype)


@_samples("randint")
def randint(*given: Any, dtype: torch.dtype | None = None, **_how: object) -> Tensor:
    return _integers(given[-1], given[:-1], dtype or torch.int64)


@_samples("randint_like", "random_.from", "random_.to")
def randint_like(x: Tensor, *bounds: int, dtype: torch.dtype | None = None, **_how: object) -> Tensor:
    return _integers(x.shape, bounds, dtype or x.dtype)


@_samples("randperm")
def randperm(count: int, dtype: torch.dtype | None = None, **_how: object) -> Tensor:
    return torch.rand(count).argsort(stable=True).to(dtype or torch.int64)


@_samples("uniform_")
def uniform(x: Tensor, low: float = 0, high: float = 1, **_how: object) -> Tensor:
    return torch.rand_like(x) * (high - low) + low


@_samples("normal_")
def normal_like(x: Tensor, mean: float = 0, deviation: float = 1, **_how: object) -> Tensor:
    return torch.randn_like(x) * deviation + mean


@_samples("normal")
def normal(mean: Any, deviation: Any = 1, shape: Sequence[int] | None = None, **_how: object) -> Tensor:
    noise = torch.randn(shape) if shape is not None else torch.randn_like(mean + deviation)
    return (noise * deviation + mean).detach()


@_samples("exponential_")
def exponential(x: Tensor, rate: float = 1, **_how: object) -> Tensor:
    return -torch.rand_like(x).log() / rate


def _bisect(bounds: Tensor, x: Tensor) -> Tensor:
    """How many of the ascending bounds are at most x. It reads only a few of them, since a catalogue has many."""
    found = torch.zeros(x.shape, dtype=torch.int64)
    for bit in reversed(range(len(bounds).bit_length())):
        further = (found + (1 << bit)).clamp(max=len(bounds))
        found = torch.where(bounds.gather(0, further - 1) <= x, further, found)
    return found


@_samples("multinomial")
def multinomial(weights: Tensor, count: int, replacement: bool = False, **_how: object) -> Tensor:
    weights = weights.detach().float()
    if not replacement:
        return (weights / exponential(weights)).topk(count).indices
    ends = weights.cumsum(-1)
    draws = torch.rand(*weights.shape[:-1], count) * ends[..., -1:]
    found = _bisect(ends, draws) if weights.dim() == 1 else torch.searchsorted(ends, draws, right=True)
    return found.clamp(max=weights.shape[-1] - 1)
