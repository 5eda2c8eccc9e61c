"""Ops that rearrange, repeat, cut and join tensors."""

import itertools
from collections.abc import Sequence

import torch

from shardwright.torch import formulas as f
from shardwright.torch import layout
from shardwright.torch.graph import Unsupported, Value
from shardwright.torch.ops import across
from shardwright.torch.ops.table import Call, converts, decomposes
from shardwright.torch.places import Refusal

RESHAPES = (
    *("view.default", "reshape", "_unsafe_view", "view_as", "reshape_as"),
    *("flatten", "unflatten", "squeeze", "unsqueeze", "ravel"),
)


@converts(*RESHAPES)
def reshape(call: Call, x: Value, *_how: object) -> Value:
    return layout.reshape(x, call.shape)


@converts("permute")
def permute(_: Call, x: Value, order: Sequence[int]) -> Value:
    return layout.transpose(x, order)


@converts("transpose")
def transpose(_: Call | None, x: Value, a: int, b: int) -> Value:
    order = list(range(x.rank))
    if order:
        order[a], order[b] = order[b], order[a]
    return layout.transpose(x, order)


@converts("expand", "broadcast_to")
def expand(call: Call, x: Value, _sizes: object, implicit: bool = False) -> Value:
    return layout.broadcast(x, call.shape)


@converts("expand_as")
def expand_as(_: Call, x: Value, like: Value) -> Value:
    return layout.broadcast(x, like.shape)


@converts("broadcast_tensors")
def broadcast_tensors(_: Call, values: Sequence[Value]) -> list[Value]:
    shape = layout.common_shape(values)
    return [layout.broadcast(x, shape) for x in values]


def _repeated(x: Value, axis: int, times: int, each: bool) -> Value:
    """The whole axis so many times, or each of its positions."""
    size = x.shape[axis]
    if size == 1 or times == 1:
        return layout.broadcast(x, layout.resized(x.shape, axis, size * times))
    wide = layout.unsqueeze(x, axis + each)
    wide = layout.broadcast(wide, layout.resized(wide.shape, axis + each, times))
    return layout.reshape(wide, layout.resized(x.shape, axis, size * times))


@converts("repeat")
def repeat(_: Call, x: Value, times: Sequence[int]) -> Value:
    x = layout.with_rank(x, len(times))
    for axis, count in enumerate(times):
        x = _repeated(x, axis, count, each=False)
    return x


@converts("repeat_interleave.self_int")
def repeat_interleave(call: Call, x: Value, times: int, dim: int | None = None, output_size: object = None) -> Value:
    if dim is None:
        x, dim = layout.reshape(x, (call.shape[0] // times,)), 0
    return _repeated(x, dim % x.rank, times, each=True)


@converts("cat", "concat", "concatenate")
def cat(call: Call, values: Sequence[Value], dim: int = 0) -> Value:
    try:
        return f.joined(values, dim)
    except Unsupported as error:
        if dim % len(call.shape) or any(x.dtype != call.dtype for x in values):
            raise
        return layout.laid_end_to_end(values, Refusal("aten.cat", str(error), call.graph.place))


@converts("stack")
def stack(_: Call, values: Sequence[Value], dim: int = 0) -> Value:
    return f.joined([layout.unsqueeze(x, dim) for x in values], dim)


@converts("slice")
def cut(_: Call, x: Value, dim: int = 0, start: int | None = None, stop: int | None = None, step: int = 1) -> Value:
    return layout.cut(x, dim, start, stop, step)


@converts("select")
def select(_: Call, x: Value, dim: int, position: int) -> Value:
    return layout.at(x, dim, position)


@decomposes("split_with_sizes", "unsafe_split_with_sizes")
def split_with_sizes(x: torch.Tensor, sizes: Sequence[int], dim: int = 0) -> list[torch.Tensor]:
    starts = itertools.accumulate(sizes, initial=0)
    return [x.narrow(dim, start, size) for start, size in zip(starts, sizes, strict=False)]


@converts("flip")
def flip(_: Call, x: Value, dims: Sequence[int]) -> Value:
    for axis in dims:
        x = across.cycled(x, axis, -1, -1) if across.is_samples(x, axis) else layout.cut(x, axis, None, None, -1)
    return x


@converts("roll")
def roll(_: Call, x: Value, shifts: Sequence[int], dims: Sequence[int] = ()) -> Value | None:
    if not dims:
        return None
    for shift, axis in zip(shifts, dims, strict=True):
        if across.is_samples(x, axis):
            x = across.cycled(x, axis, 1, -shift)
            continue
        start = -shift % x.shape[f.along_fixed_axis(x, axis)]
        x = layout.concat([layout.cut(x, axis, start, None), layout.cut(x, axis, 0, start)], axis)
    return x


@converts("constant_pad_nd")
def pad(_: Call, x: Value, amounts: Sequence[int], value: float = 0) -> Value:
    for from_end, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        axis = x.rank - 1 - from_end
        x = layout.cut(x, axis, max(-before, 0), x.shape[axis] + min(after, 0))
        x = f.padded(x, axis, max(before, 0), max(after, 0), value)
    return x


@converts("slice_scatter")
def slice_scatter(
    _: Call | None,
    x: Value,
    part: Value,
    dim: int = 0,
    start: int | None = None,
    stop: int | None = None,
    step: int = 1,
) -> Value:
    axis = dim % x.rank
    pieces, done = [], 0
    places = range(x.shape[axis])[start:stop:step]
    for number, run in enumerate([places] if step == 1 else (range(place, place + 1) for place in places)):
        if run.start > done:
            pieces.append(layout.cut(x, axis, done, run.start))
        pieces.append(f.cast(part if step == 1 else layout.cut(part, axis, number, number + 1), x.dtype))
        done = max(run.start, run.stop)
    if done < x.shape[axis]:
        pieces.append(layout.cut(x, axis, done, None))
    return layout.concat(pieces, axis)


@converts("select_scatter")
def select_scatter(call: Call | None, x: Value, part: Value, dim: int, position: int) -> Value:
    position %= x.shape[dim]
    return slice_scatter(call, x, layout.unsqueeze(part, dim % x.rank), dim, position, position + 1)


def above_diagonal(x: Value) -> Value:
    """For each element of the last two axes, how far its column lies beyond its row."""
    rows, columns = (f.positions(x.graph, size) for size in x.shape[-2:])
    return f.sub(layout.unsqueeze(columns, 0), layout.unsqueeze(rows, 1))


@converts("tril")
def tril(_: Call, x: Value, diagonal: int = 0) -> Value:
    return f.select(f.binary("less_equal", above_diagonal(x), diagonal), x, False)


@converts("triu")
def triu(_: Call, x: Value, diagonal: int = 0) -> Value:
    return f.select(f.binary("greater_equal", above_diagonal(x), diagonal), x, False)


@converts("diagonal", "diagonal_copy")
def diagonal(call: Call, x: Value, offset: int = 0, first: int = 0, second: int = 1) -> Value:
    axes = [first % x.rank, second % x.rank]
    x = layout.transpose(x, [*layout.without(tuple(range(x.rank)), axes), *axes])
    by_row = f.reduce("reduce_sum", f.select(f.equal(above_diagonal(x), offset), x, False), [-1])
    return layout.cut(by_row, -1, max(-offset, 0), max(-offset, 0) + call.shape[-1])


@converts("unfold")
def unfold(_: Call | None, x: Value, dim: int, size: int, step: int, dilation: int = 1) -> Value:
    axis = f.along_fixed_axis(x, dim)
    last = x.shape[axis] - (size - 1) * dilation
    return layout.stack([layout.cut(x, axis, k * dilation, k * dilation + last, step) for k in range(size)], -1)


@converts("as_strided", "view.dtype")
def reinterpret(*_: object) -> None:
    raise Unsupported("it depends on how a tensor lies in memory; use reshape, permute, slices or unfold")
