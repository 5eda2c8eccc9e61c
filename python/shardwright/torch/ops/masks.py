"""Rows that a mask chose, as in `x[mask]`. The model keeps all rows, and the mask goes with their axis."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from shardwright.torch import formulas as f
from shardwright.torch import layout
from shardwright.torch.graph import Samples, Unsupported, Value, arrangement, mask_of, outer_of
from shardwright.torch.ops.table import Call, converts, rehearses

Indices = Sequence[Value | None]


def same_for_all(mask: Value) -> torch.Tensor | None:
    """Each sample's part of a mask that is a constant."""
    constant = (mask.stretched or mask).constant
    is_by_sample = mask.batch_axes == [0] and mask.rank > 1 and mask_of(mask.shape[0]) is None
    return constant.expand(mask.shape)[0] if constant is not None and is_by_sample else None


def leading_mask(indices: Indices) -> Value | None:
    """The one index, if it is a mask over the batch and maybe the axes after it."""
    mask = indices[0]
    is_alone = all(index is None for index in indices[1:])
    return mask if mask is not None and is_alone and mask.dtype == "bool" and len(mask.batch_axes) == 1 else None


def _as_chosen(mask: Value) -> Samples:
    flat = layout.reshape(mask, (math.prod(mask.shape),))
    return Samples(flat.shape[0], outer_of(flat.shape[0]), f.only_chosen(flat, [0], False))


@rehearses("index", "index_put")
def _choosing_all(values: Sequence[Any], x: torch.Tensor, indices: Any, *others: Any) -> Sequence[Any]:
    mask = leading_mask(values[1])
    if mask is None or same_for_all(mask) is not None:
        return x, indices, *others
    mask.graph.traced_masks[arrangement(_as_chosen(mask))] = indices[0].flatten().clone()
    return x, [torch.ones_like(indices[0]), *indices[1:]], *others


def without_unchosen(rows: Value) -> Value:
    """What is left out may be NaN, which would reach the gradients."""
    chosen = f.chosen_along(rows, 0)
    return f.select(chosen, rows, False) if chosen and rows.dtype == "float32" else rows


def chosen_rows(x: Value, mask: Value) -> Value:
    shape = (_as_chosen(mask), *x.shape[mask.rank :])
    return without_unchosen(layout.reshape(x, shape).seen_as(shape))


def _coordinates(mask: Value) -> list[Value]:
    """For each axis, the position of every element along it."""
    flat = (math.prod(mask.shape),)
    along = [
        layout.reshape(f.positions(mask.graph, size), layout.resized((1,) * mask.rank, axis, size))
        for axis, size in enumerate(map(int, mask.shape))
    ]
    return [layout.reshape(layout.broadcast(own, map(int, mask.shape)), flat) for own in along]


@rehearses("nonzero")
def _finding_all(_values: Any, x: torch.Tensor) -> Sequence[Any]:
    return [torch.ones_like(x)]


@converts("nonzero")
def nonzero(_: Call, x: Value) -> Value:
    if x.batch_axes != [0] or outer_of(x.shape[0]) != 1 or mask_of(x.shape[0]):
        raise Unsupported("it leaves a number of elements that depends on the data; use a mask, and torch.where")
    size = _as_chosen(f.cast(x, "bool"))
    return layout.stack([own.seen_as([size]) for own in _coordinates(x)], 1)


def as_mask(x: Value, indices: Indices) -> Indices:
    """The mask whose `nonzero` the indices are, or else themselves."""
    used = [own for own in indices if own is not None]
    flat = mask_of(used[0].shape[0]) if len(used) == len(indices) and used[0].rank == 1 else None
    shape = x.shape[: len(used)]
    if flat is None or math.prod(shape) != flat.shape[0] or not x.graph.is_batch(shape[0]):
        return indices
    mask = layout.reshape(flat, shape)
    found = [(own.key, arrangement(own.shape[0])) for own in used]
    return [mask] if found == [(own.key, arrangement(used[0].shape[0])) for own in _coordinates(mask)] else indices


def put_by_mask(x: Value, mask: Value, first_axis: int, source: Value, adds: bool) -> Value:
    after = x.rank - first_axis - mask.rank
    source = source.stretched or source
    if source.rank > after and source.shape[-after - 1] != 1:
        size = source.shape[0]
        if first_axis or mask_of(size) is None or arrangement(size) != arrangement(_as_chosen(mask)):
            raise Unsupported("it writes values that the same mask did not choose; use torch.where")
        rows = source.seen_as((Samples(size, outer_of(size)), *source.shape[1:]))
        source = layout.reshape(rows, (*mask.shape, *source.shape[1:]))
    elif source.rank > after:
        source = layout.reshape(
            source, (*source.shape[: -after - 1], *[1] * mask.rank, *source.shape[source.rank - after :])
        )
    wide = layout.reshape(mask, (*mask.shape, *[1] * after))
    return f.select(wide, f.add(x, source) if adds else f.cast(source, x.dtype), x)


@converts("masked_scatter")
def masked_scatter(_: Call, x: Value, mask: Value, source: Value) -> Value:
    """The mask may stand for whole rows."""
    own = layout.with_rank(mask.stretched or mask, x.rank)
    rank = x.rank - source.rank + 1
    if rank < 1 or source.shape[1:] != x.shape[rank:] or any(size != 1 for size in own.shape[rank:]):
        raise Unsupported("it writes values that the same mask did not choose; use torch.where")
    return put_by_mask(x, layout.broadcast(layout.reshape(own, own.shape[:rank]), x.shape[:rank]), 0, source, False)
