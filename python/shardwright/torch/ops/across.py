"""Choosing and ordering along the batch. The work grows with the square of the batch, as that of its negatives does."""

from shardwright.torch import formulas as f
from shardwright.torch import layout
from shardwright.torch.graph import Unsupported, Value, is_plain

_MOST_BEST = 64


def is_samples(x: Value, axis: int) -> bool:
    """Whether that axis has exactly one position for each sample."""
    return bool(x.rank) and x.shape[axis] == x.graph.batch and is_plain(x.shape[axis])


def _numbers(x: Value, axis: int) -> Value:
    """Those of the samples, along that axis."""
    return layout.reshape(f.positions(x.graph, x.graph.batch), layout.resized((1,) * x.rank, axis, x.graph.batch))


def samples_at(x: Value, numbers: Value) -> Value:
    """x[numbers]."""
    wide = layout.with_rank(numbers, max(numbers.rank, 1))
    rows = layout.reshape(x, (x.shape[0], *[1] * (wide.rank - 1), *x.shape[1:]))
    picked = f.take_along(rows, layout.reshape(wide, (*wide.shape, *[1] * (x.rank - 1))), 0)
    return layout.reshape(picked, (*numbers.shape, *x.shape[1:]))


def cycled(x: Value, axis: int, step: int, start: int) -> Value:
    """Sample i gets what sample `start + step * i` has, counted round the batch."""
    axis %= x.rank
    count = f.cast(f.sample_count(x.graph), "int64")
    return f.take_along(x, f.binary("mod", f.add(f.mul(_numbers(x, axis), step), start), count), axis)


def best(x: Value, axis: int, largest: bool, count: int) -> Value:
    """The numbers of so many samples, the best first. Of equal ones, the earlier wins."""
    if count > _MOST_BEST:
        raise Unsupported(f"it takes the best {count} samples of the batch; take at most {_MOST_BEST}")
    axis %= x.rank
    op, numbers = "reduce_max" if largest else "reduce_min", _numbers(x, axis)
    x = f.cast(x, "int32") if x.dtype == "bool" else f.stop_gradient(x)
    winners: list[Value] = []
    is_free = None
    for _ in range(count):
        rest = x if is_free is None else f.select(is_free, x, f.neutral(op, x.dtype))
        is_best = f.equal(rest, f.reduce(op, rest, [axis], keep=True))
        is_best = is_best if is_free is None else f.binary("logical_and", is_best, is_free)
        winners.append(f.reduce("reduce_min", f.select(is_best, numbers, 2**31 - 1), [axis], keep=True))
        is_other = f.binary("not_equal", numbers, winners[-1])
        is_free = is_other if is_free is None else f.binary("logical_and", is_free, is_other)
    return layout.concat(winners, axis)


def order(x: Value, axis: int, descending: bool) -> Value:
    """The numbers of all samples, sorted. Equal ones keep their order."""
    if len(x.batch_axes) > 1:
        raise Unsupported("it sorts the whole batch for each sample; use topk")
    rows = layout.move_axis(x, axis, 0)
    own, other = layout.unsqueeze(rows, 1), layout.unsqueeze(rows, 0)
    mine, theirs = _numbers(own, 0), _numbers(own, 1)
    is_earlier = f.binary("less", theirs, mine)
    is_before = f.select(f.equal(other, own), is_earlier, f.binary("greater" if descending else "less", other, own))
    places = f.reduce("reduce_sum", is_before, [1], keep=True)
    return layout.move_axis(f.reduce("reduce_sum", f.select(f.equal(places, theirs), mine, 0), [0]), 0, axis)
