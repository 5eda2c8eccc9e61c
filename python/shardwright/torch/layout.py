"""Nodes that move elements about. Each function adds as few as it can, since people read the result."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from shardwright.torch.graph import Graph, Samples, Shape, Unsupported, Value, arrangement, is_plain, mask_of, outer_of
from shardwright.torch.places import Refusal

_MIXES_SAMPLES = "it mixes the samples of the batch, whose number and order are not fixed; keep each sample's own"


def written_shape(graph: Graph, shape: Shape) -> list[int | str]:
    sizes: list[int | str] = [
        "batch" if size == graph.batch else -1 if graph.is_batch(size) else int(size) for size in shape
    ]
    if sizes.count(-1) > 1 or any(size and size % graph.batch**2 == 0 for size in shape):
        raise Unsupported("it flattens pairs of samples; keep an axis for each of the two")
    return sizes


def _regroup(x: Value, shape: Shape) -> Value:
    """A reshape of the tensor as the model has it."""
    while x.node.op == "reshape":
        x = x.node.inputs[0]
    if x.shape == shape:
        return x.seen_as(shape)
    if x.constant is not None:
        return x.graph.constant(x.constant.reshape(shape))
    plain = x.graph.add("reshape", [x.bare()], map(int, shape), x.dtype, shape=written_shape(x.graph, shape))
    return plain.seen_as(shape)


def _opened(graph: Graph, shape: Shape) -> tuple[Shape, list[int]]:
    """With each axis of several blocks as [batch, blocks, rest], and the order in which PyTorch has these axes."""
    sizes: list[int] = []
    order: list[int] = []
    for size in shape:
        first, outer = len(sizes), outer_of(size)
        rest = [size // (outer * graph.batch)] if size > outer * graph.batch else []
        sizes += [int(size)] if outer == 1 else [graph.batch, outer, *rest]
        order += [first] if outer == 1 else [first + 1, first, *range(first + 2, len(sizes))]
    return tuple(sizes), order


def reshape(x: Value, sizes: Iterable[int]) -> Value:
    graph, shape = x.graph, list(map(int, sizes))
    if x.stretched is not None and math.prod(x.stretched.shape) == 1 and all(map(is_plain, x.shape)):
        return broadcast(reshape(x.stretched, ()), shape)
    heirs = [axis for axis, size in enumerate(shape) if graph.is_batch(size)]
    if len(heirs) != len(x.batch_axes):
        raise Unsupported("it flattens pairs of samples; keep an axis for each of the two")
    keeps_blocks = True
    for axis, heir in zip(x.batch_axes, heirs, strict=True):
        size = x.shape[axis]
        outer, odd = divmod(math.prod(x.shape[:axis]) * outer_of(size), math.prod(shape[:heir]))
        if odd or shape[heir] % (outer * graph.batch):
            raise Unsupported(_MIXES_SAMPLES)
        if (shape[heir], outer) == (size, outer_of(size)):
            shape[heir] = size
        elif mask_of(size) is not None:
            raise Unsupported("it regroups the rows that a mask chose; reshape before choosing them")
        else:
            shape[heir] = Samples(shape[heir], outer)
            keeps_blocks = keeps_blocks and outer == outer_of(size) == 1
    if keeps_blocks:
        return _regroup(x, tuple(shape))
    opened, order = _opened(graph, x.shape)
    x = transpose(_regroup(x, opened), order)
    opened, order = _opened(graph, tuple(shape))
    x = _regroup(x, tuple(opened[axis] for axis in order))
    return _regroup(transpose(x, inverse(order)), tuple(shape))


def with_rank(x: Value, rank: int) -> Value:
    return reshape(x, (1,) * (rank - x.rank) + x.shape)


def unsqueeze(x: Value, axis: int) -> Value:
    axis %= x.rank + 1
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def squeeze(x: Value, axis: int) -> Value:
    return reshape(x, without(x.shape, [axis % x.rank]))


def without(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def transpose(x: Value, axes: Iterable[int]) -> Value:
    order = [axis % x.rank for axis in axes]
    shape = tuple(x.shape[axis] for axis in order)
    if x.node.op == "transpose":
        x, order = x.node.inputs[0], [x.node.attributes["axes"][axis] for axis in order]
    moved = [axis for axis in order if x.shape[axis] != 1]
    if moved == sorted(moved):
        return _regroup(x, shape)
    return x.graph.add("transpose", [x.bare()], map(int, shape), x.dtype, axes=order).seen_as(shape)


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = [axis for axis in range(x.rank) if axis != source % x.rank]
    order.insert(destination % x.rank, source)
    return transpose(x, order)


def broadcast(x: Value, sizes: Iterable[int]) -> Value:
    graph, wanted = x.graph, tuple(sizes)
    own = (1,) * (len(wanted) - x.rank) + x.shape
    shape = tuple(new if old == 1 else old for old, new in zip(own, wanted, strict=True))
    source = x.stretched or x
    if shape == x.shape:
        return x
    if math.prod(shape) == math.prod(source.shape):
        return reshape(source, shape)
    own = (1,) * (len(shape) - source.rank) + source.shape
    if all(size == graph.batch or not graph.is_batch(size) for size in shape):
        result = graph.add("broadcast", [source.bare()], map(int, shape), x.dtype, shape=written_shape(graph, shape))
    else:
        # The op knows the batch, and no multiple of it.
        before: list[int] = []
        after: list[int] = []
        for old, new in zip(own, shape, strict=True):
            parts = [graph.batch, new // graph.batch] if graph.is_batch(new) else [int(new)]
            before += [1] * len(parts) if old == 1 else parts
            after += parts
        written = written_shape(graph, tuple(after))
        result = _regroup(
            graph.add("broadcast", [_regroup(source, tuple(before))], after, x.dtype, shape=written), shape
        )
    return replace(result, shape=shape, stretched=source)


def common_size(sizes: Iterable[int]) -> int:
    """Of axes that meet position by position."""
    long = [size for size in sizes if size != 1]
    if len(set(map(arrangement, long))) > 1:
        raise Unsupported("it pairs the positions of different samples, or of different masks; arrange both alike")
    return long[0] if long else 1


def common_shape(values: Sequence[Value]) -> Shape:
    """To which all of them broadcast. An axis along which one of them only repeats itself suits any other."""
    rank = max(value.rank for value in values)
    own = [(1,) * (rank - value.rank) + value.shape for value in values]
    least = [(1,) * (rank - (source := value.stretched or value).rank) + source.shape for value in values]
    shape = []
    for axis in range(rank):
        size = common_size(sizes[axis] for sizes in least)
        stretched = [sizes[axis] for sizes in own if sizes[axis] != 1]
        shape.append(size if size != 1 else min(stretched, key=is_plain, default=1))
    return tuple(shape)


def _blocks(x: Value, axis: int, block: int) -> Value:
    """With a batch axis as [blocks, block]."""
    return reshape(x, (*x.shape[:axis], x.shape[axis] // block, block, *x.shape[axis + 1 :]))


def _parts_at(parts: Sequence[Value], axis: int, positions: range) -> Sequence[Value]:
    """Of those that were joined, the ones that have just these positions."""
    starts = list(itertools.accumulate((part.shape[axis] for part in parts), initial=0))
    fits = positions.start in starts and positions.stop in starts
    return parts[starts.index(positions.start) : starts.index(positions.stop)] if fits else []


def cut(x: Value, axis: int, start: int | None, stop: int | None, step: int = 1) -> Value:
    axis %= x.rank
    size = x.shape[axis]
    positions = range(size)[start:stop:step]
    if positions == range(size):
        return x
    shape = resized(x.shape, axis, len(positions))
    if axis == 0 and step == 1 and len(parts := _parts_at(x.parts("joined"), axis, positions)) == 1:
        return parts[0]
    if x.graph.is_batch(size):
        block = size // outer_of(size)
        if step != 1 or not positions or positions.start % block or positions.stop % block:
            raise Unsupported("it cuts the batch, whose samples have no fixed places; cut another axis")
        return reshape(cut(_blocks(x, axis, block), axis, positions.start // block, positions.stop // block), shape)
    is_concat = x.node.op == "concat" and x.node.attributes["axis"] == axis
    if is_concat and step == 1 and (parts := _parts_at(x.node.inputs, axis, positions)):
        return concat(parts, axis).seen_as(shape)
    end = "" if positions.stop < 0 else positions.stop
    index = ", ".join([":"] * axis + [f"{positions.start}:{end}" + (f":{step}" if step != 1 else "")])
    return x.graph.add("slice", [x], shape, x.dtype, index=index)


def at(x: Value, axis: int, position: int) -> Value:
    position %= x.shape[axis]
    return squeeze(cut(x, axis, position, position + 1), axis)


def concat(values: Sequence[Value], axis: int) -> Value:
    """They have one dtype."""
    parts = [part for part in values if 0 not in part.shape] or values[:1]
    first, graph = parts[0], parts[0].graph
    axis %= first.rank
    if len(parts) == 1:
        return first
    total = sum(part.shape[axis] for part in parts)
    if any(graph.is_batch(part.shape[axis]) for part in parts):
        block = max(part.shape[axis] // outer_of(part.shape[axis]) for part in parts)
        if any(part.shape[axis] != block * outer_of(part.shape[axis]) for part in parts):
            raise Unsupported("it extends the batch, whose samples have no fixed places; join another axis")
        return reshape(concat([_blocks(part, axis, block) for part in parts], axis), resized(first.shape, axis, total))
    thin = [
        replace(part, shape=resized(part.shape, axis, 1), stretched=part.stretched and _thin(part, axis))
        for part in parts
    ]
    shape = resized(common_shape(thin), axis, total)
    flat = [
        inner
        for part in parts
        for inner in (part.node.inputs if part.node.op == "concat" and part.node.attributes["axis"] == axis else [part])
    ]
    return graph.add("concat", [part.bare() for part in flat], map(int, shape), first.dtype, axis=axis).seen_as(shape)


def laid_end_to_end(parts: Sequence[Value], refusal: Refusal) -> Value:
    """Along a first axis that cannot be joined. All that can be done with it is to cut it into these parts again."""
    if len(parts) == 1:
        return parts[0]
    shape = resized(parts[0].bare().shape, 0, sum(part.shape[0] for part in parts))
    return parts[0].graph.refused(refusal, parts, shape, parts[0].dtype, "joined")


def _thin(x: Value, axis: int) -> Value:
    """What x is a broadcast of, described as if that had the size 1 along the axis."""
    assert x.stretched is not None
    return x.stretched.seen_as(resized((1,) * (x.rank - x.stretched.rank) + x.stretched.shape, axis, 1))


def stack(values: Sequence[Value], axis: int) -> Value:
    return concat([unsqueeze(value, axis) for value in values], axis)
