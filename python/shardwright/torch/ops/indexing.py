"""Ops that read or write at positions that a tensor gives."""

import math
from collections.abc import Sequence

import torch

from shardwright.torch import formulas as f
from shardwright.torch import layout
from shardwright.torch.formulas import Operand
from shardwright.torch.graph import Unsupported, Value, arrangement, is_plain, mask_of, outer_of
from shardwright.torch.ops import across
from shardwright.torch.ops.lookups import look_up
from shardwright.torch.ops.masks import (
    Indices,
    as_mask,
    chosen_rows,
    leading_mask,
    put_by_mask,
    same_for_all,
    without_unchosen,
)
from shardwright.torch.ops.table import Call, converts, decomposes

_PICKS_SAMPLES = "it picks samples of the batch by their numbers; index the batch with : or torch.arange(len(x))"
_REDUCTIONS = {
    "sum": ("reduce_sum", "add"),
    "mean": ("reduce_sum", "add"),
    "prod": ("reduce_prod", "mul"),
    "amax": ("reduce_max", "maximum"),
    "amin": ("reduce_min", "minimum"),
}


def _repeats_samples(index: Value) -> bool:
    """Whether it is `arange(batch)`, however it was reshaped or broadcast."""
    node = index.node
    while node.op in ("cast", "reshape", "broadcast"):
        node = node.inputs[0].node
    return node.op == "sample_numbers"


def _numbers_samples(index: Value) -> bool:
    return _repeats_samples(index) and [index.shape[axis] for axis in index.batch_axes] == [index.graph.batch]


def _by_sample(x: Value, indices: Indices) -> list[Value] | None:
    """As [batch, positions], if they are flat, and the first has each sample's number several times or under a mask."""
    used = [own for own in indices if own is not None]
    size = used[0].shape[0] if len(used) == len(indices) and all(own.rank == 1 for own in used) else None
    if size is None or not across.is_samples(x, 0) or not _repeats_samples(used[0]) or outer_of(size) != 1:
        return None
    if across.is_samples(used[0], 0) or any(arrangement(own.shape[0]) != arrangement(size) for own in used):
        return None
    samples = layout.unsqueeze(f.positions(x.graph, x.graph.batch), 1)
    shape = (x.graph.batch, size // x.graph.batch)
    return [layout.broadcast(samples, shape), *(layout.reshape(own.bare(), shape) for own in used[1:])]


def _wrapped(index: Value, size: int) -> Value:
    if index.constant is not None:
        return index.graph.constant(index.constant % size)
    return f.select(f.binary("less", index, 0), f.add(index, size), index)


def _flat_index(indices: Sequence[Value], sizes: Sequence[int]) -> Value:
    """Into those axes taken as one."""
    if len(indices) == 1:
        return indices[0]
    flat = _wrapped(indices[0], sizes[0])
    for index, size in zip(indices[1:], sizes[1:], strict=True):
        own = _wrapped(index, size)
        if flat.constant is not None and own.constant is not None:
            flat = flat.graph.constant(flat.constant * size + own.constant)
        else:
            flat = f.add(f.mul(flat, size), own)
    return flat


def _integer_indices(indices: Indices) -> list[Value | None]:
    """A fixed mask stands for the positions where it holds."""
    result: list[Value | None] = []
    for index in indices:
        if index is None or index.dtype != "bool":
            result.append(index)
        elif index.constant is not None:
            result += map(index.graph.constant, index.constant.nonzero().unbind(1))
        else:
            raise Unsupported("its mask leaves a number of elements that depends on the data; use torch.where")
    return result


@converts("index")
def index(call: Call, x: Value, given: Indices) -> Value:
    given = as_mask(x, given)
    if mask := leading_mask(given):
        if (fixed := same_for_all(mask)) is None:
            return chosen_rows(x, mask)
        rows = layout.reshape(x, (x.shape[0], fixed.numel(), *x.shape[mask.rank :]))
        return layout.reshape(f.take(rows, x.graph.constant(fixed.flatten().nonzero()[:, 0]), 1), call.shape)
    if given[0] and (wide := _by_sample(x, given)):
        rest = x.shape[len(wide) :]
        rows = layout.reshape(layout.broadcast(_read(x, wide, 0), (*wide[0].shape, *rest)), call.shape)
        return without_unchosen(rows.seen_as((given[0].shape[0], *rest)))
    indices = _integer_indices(given)
    axes = [axis for axis, own in enumerate(indices) if own is not None]
    used = [own for own in indices if own is not None]
    if axes == [0] and x.rank == 2 and x.graph.can_hold(x) and used[0].batch_axes:
        return look_up(x, _wrapped(used[0], x.shape[0]))
    place = axes[0] if axes == list(range(axes[0], axes[-1] + 1)) else 0
    shape = layout.common_shape(used)
    picked = _read(layout.transpose(x, [*axes, *layout.without(tuple(range(x.rank)), axes)]), used, place)
    return layout.broadcast(picked, (*call.shape[:place], *shape, *call.shape[place + len(shape) :]))


def _read(x: Value, indices: Sequence[Value], place: int) -> Value:
    """The indices are for the first axes. Their shape goes to `place` among the others."""
    graph, count = x.graph, len(indices)
    sizes, rest = x.shape[:count], x.shape[count:]
    shape = layout.common_shape(indices)
    if not any(map(graph.is_batch, sizes)):
        order = [*range(count, count + place), *range(count), *range(count + place, x.rank)]
        flat = layout.reshape(layout.transpose(x, order), (*rest[:place], math.prod(sizes), *rest[place:]))
        return f.take(flat, _flat_index(indices, sizes), place)
    own = next((i for i in range(count) if graph.is_batch(sizes[i]) and _numbers_samples(indices[i])), None)
    if own is None and count == 1 and across.is_samples(x, 0) and indices[0].constant is None:
        picked, rank = across.samples_at(x, indices[0]), indices[0].rank
        return layout.transpose(picked, [*range(rank, rank + place), *range(rank), *range(rank + place, picked.rank)])
    if own is None or not is_plain(sizes[own]) or shape[0] != graph.batch:
        raise Unsupported(_PICKS_SAMPLES)
    others = [i for i in range(count) if i != own]
    if len(others) > 1 and any(graph.is_batch(sizes[i]) for i in others):
        raise Unsupported(_PICKS_SAMPLES)
    if others:
        flat = layout.broadcast(_flat_index([indices[i] for i in others], [sizes[i] for i in others]), shape)
        flat = layout.reshape(flat, (graph.batch, math.prod(shape[1:]), *(1 for _ in rest)))
        x = layout.reshape(layout.move_axis(x, own, 0), (graph.batch, math.prod(sizes) // graph.batch, *rest))
        x = f.take_along(x, flat, 1)
    x = layout.reshape(x, (*shape, *rest) if others else (graph.batch, *(1 for _ in shape[1:]), *rest))
    rank = len(shape)
    return layout.transpose(x, [*range(rank, rank + place), *range(rank), *range(rank + place, x.rank)])


@decomposes("masked_select")
def masked_select(x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return x[mask]


@converts("index_select")
def index_select(call: Call, x: Value, dim: int, positions: Value) -> Value:
    axis = dim % x.rank
    return index(call, x, [*[None] * axis, layout.with_rank(positions, 1)])


@converts("gather")
def gather(_: Call, x: Value, dim: int, positions: Value, sparse_grad: bool = False) -> Value:
    for axis in range(x.rank):
        if axis != dim % x.rank:
            x = layout.cut(x, axis, 0, positions.shape[axis])
    if x.rank == 1 and not x.batch_axes:
        return f.take(x, positions, 0)
    return layout.broadcast(f.take_along(x, positions, dim), positions.shape)


def _hits(positions: Value, size: int) -> Value:
    """Along a new last axis of that size, whether it is the position."""
    every = layout.with_rank(f.positions(positions.graph, size), positions.rank + 1)
    return f.equal(layout.unsqueeze(positions, -1), every)


@converts("one_hot")
def one_hot(_: Call, x: Value, classes: int = -1) -> Value:
    if classes < 0:
        raise Unsupported("its number of classes depends on the data; give num_classes")
    return _hits(x, classes)


def _scatter_hits(x: Value, axis: int, positions: Value) -> Value:
    if layout.without(positions.shape, [axis]) != layout.without(x.shape, [axis]):
        raise Unsupported("its index covers only a part of the other axes; give it their full sizes")
    return _hits(positions, x.shape[axis])


def _folded(op: str, hits: Value, values: Operand, axis: int, otherwise: float) -> Value:
    """For each position of the axis, the reduction of the values that hit it."""
    wide = layout.unsqueeze(values, -1) if isinstance(values, Value) else values
    return layout.move_axis(f.reduce(op, f.select(hits, wide, otherwise), [axis]), -1, axis)


def _cut_like(source: Value, positions: Value) -> Value:
    for axis in range(source.rank):
        source = layout.cut(source, axis, 0, positions.shape[axis])
    return source


def _scattered(x: Value, dim: int, positions: Value, source: Operand, adds: bool) -> Value:
    axis = dim % x.rank
    if isinstance(source, Value) and x.rank == 1 and _numbers_samples(positions) and not adds:
        return source
    hits = _scatter_hits(x, axis, positions)
    if not isinstance(source, Value):
        return f.select(_folded("reduce_sum", hits, 1, axis, 0), f.number(x.graph, source, x.dtype), x)
    source = _cut_like(source, positions)
    if adds:
        return f.add(x, _folded("reduce_sum", hits, source, axis, False))
    size = positions.shape[f.along_fixed_axis(positions, axis)]
    numbers = layout.reshape(f.positions(x.graph, size), (size, *[1] * (x.rank - axis - 1)))
    last = _folded("reduce_max", hits, numbers, axis, -1)
    return f.select(f.binary("less", last, 0), x, f.take_along(source, last, axis))


@converts("scatter.src", "scatter.value")
def scatter(_: Call, x: Value, dim: int, positions: Value, source: Operand) -> Value:
    return _scattered(x, dim, positions, source, adds=False)


@converts("scatter_add")
def scatter_add(_: Call, x: Value, dim: int, positions: Value, source: Value) -> Value:
    return _scattered(x, dim, positions, source, adds=True)


@converts("scatter_reduce")
def scatter_reduce(
    _: Call, x: Value, dim: int, positions: Value, source: Value, how: str, include_self: bool = True
) -> Value | None:
    if how == "mean" and x.dtype != "float32":
        return None
    axis, (op, join) = dim % x.rank, _REDUCTIONS[how]
    hits = _scatter_hits(x, axis, positions)
    count = _folded("reduce_sum", hits, 1, axis, 0)
    result = _folded(op, hits, _cut_like(source, positions), axis, f.neutral(op, x.dtype))
    result = f.binary(join, x, result) if include_self else f.select(count, result, x)
    return f.div(result, f.binary("maximum", f.add(count, int(include_self)), 1)) if how == "mean" else result


@converts("index_put")
def index_put(_: Call, x: Value, given: Indices, source: Value, accumulate: bool = False) -> Value:
    given = as_mask(x, given)
    used = [(axis, own) for axis, own in enumerate(given) if own is not None]
    if len(used) == 1 and used[0][1].dtype == "bool" and used[0][1].constant is None:
        return put_by_mask(x, used[0][1], used[0][0], source, accumulate)
    if given[0] and (accumulate or mask_of(given[0].shape[0]) is None) and (wide := _by_sample(x, given)):
        rest = x.shape[len(wide) :]
        rows = f.only_chosen(layout.broadcast(source, (given[0].shape[0], *rest)), [0], False)
        source, given = layout.reshape(rows, (*wide[0].shape, *rest)), wide
        if len(wide) == 1 and accumulate:
            return f.add(x, f.reduce("reduce_sum", source, [1]))
    indices = _integer_indices(given)
    axes = [axis for axis, own in enumerate(indices) if own is not None]
    if axes != list(range(axes[0], axes[-1] + 1)):
        raise Unsupported("it writes through indices on axes that are not neighbours; permute those together first")
    own = [index for index in indices if index is not None]
    shape = layout.common_shape(own)
    before, sizes, after = x.shape[: axes[0]], x.shape[axes[0] : axes[-1] + 1], x.shape[axes[-1] + 1 :]
    source = layout.broadcast(f.cast(source, x.dtype), (*before, *shape, *after))
    by_sample: tuple[int, ...] = ()
    if len(own) > 1 and _numbers_samples(own[0]) and sizes[0] == shape[0]:
        by_sample, own, sizes = sizes[:1], own[1:], sizes[1:]
    elif any(map(x.graph.is_batch, shape)) and (not accumulate or any(map(x.graph.is_batch, sizes))):
        raise Unsupported(_PICKS_SAMPLES)
    flat = _wrapped(own[0], sizes[0]) if len(own) == 1 and not x.graph.is_batch(sizes[0]) else _flat_index(own, sizes)
    count = math.prod(shape[len(by_sample) :])
    spread = (*before, *by_sample, count, *after)
    flat = layout.reshape(layout.broadcast(flat, shape), (*by_sample, count, *(1 for _ in after)))
    whole = layout.reshape(x, (*before, *by_sample, math.prod(sizes), *after))
    axis = len(before) + len(by_sample)
    result = _scattered(whole, axis, layout.broadcast(flat, spread), layout.reshape(source, spread), accumulate)
    return layout.reshape(result, x.shape)


@converts("bucketize.Tensor")
def bucketize(_: Call, x: Value, boundaries: Value, out_int32: bool = False, right: bool = False) -> Value:
    is_past = f.binary("less" if right else "less_equal", layout.unsqueeze(x, -1), boundaries)
    return f.reduce("reduce_sum", f.logical_not(is_past), [-1])


@converts("searchsorted.Tensor")
def searchsorted(
    call: Call, boundaries: Value, x: Value, out_int32: bool = False, right: bool = False, side: str | None = None
) -> Value:
    each = layout.unsqueeze(boundaries, -2) if boundaries.rank > 1 else boundaries
    return bucketize(call, x, each, right=right or side == "right")
