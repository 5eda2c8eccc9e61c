"""Nodes that compute, with PyTorch's rules for types and broadcasting."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import torch

from shardwright.torch.graph import Graph, Unsupported, Value, mask_of
from shardwright.torch.layout import (
    broadcast,
    common_shape,
    common_size,
    concat,
    reshape,
    resized,
    unsqueeze,
    with_rank,
    without,
)

Operand: TypeAlias = Value | float

_DTYPES = ["bool", "int32", "int64", "float32"]
_COMPARISONS = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1}


def number(graph: Graph, value: float, dtype: str = "float32") -> Value:
    return graph.constant(torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None).to(_of(dtype)))


def _of(dtype: str) -> torch.dtype:
    return getattr(torch, dtype)


def filled(graph: Graph, value: float, shape: Iterable[int], dtype: str = "float32") -> Value:
    return broadcast(number(graph, value, dtype), shape)


def sample_count(graph: Graph) -> Value:
    return graph.add("sample_count", [], (), "float32")


def positions(graph: Graph, size: int) -> Value:
    """0, 1, 2, ... along an axis of that size."""
    if not graph.is_batch(size):
        return graph.constant(torch.arange(size))
    samples = cast(graph.add("sample_numbers", [], (graph.batch,), "int32"), "int64")
    each = size // graph.batch
    if each == 1:
        return samples
    return reshape(add(mul(reshape(samples, (graph.batch, 1)), each), positions(graph, each)), (size,))


def cast(x: Value, dtype: str) -> Value:
    if x.dtype == dtype:
        return x
    if x.constant is not None:
        return x.graph.constant(x.constant.to(_of(dtype)))
    if x.stretched is not None:
        return broadcast(cast(x.stretched, dtype), x.shape)
    if offsets_of := x.parts("offsets"):
        assert x.node.refusal
        return x.graph.refused(x.node.refusal, offsets_of, x.shape, dtype, "offsets")
    if x.node.op == "cast" and x.node.inputs[0].dtype == "bool":
        return cast(x.node.inputs[0].seen_as(x.shape), dtype)
    return x.graph.add("cast", [x], x.shape, dtype, dtype=dtype)


def common_dtype(operands: Sequence[Operand]) -> str:
    """A number counts only for its kind."""
    kinds = [
        x.dtype
        if isinstance(x, Value)
        else "bool"
        if isinstance(x, bool)
        else ("int32" if abs(x) < 2**31 else "int64")
        if isinstance(x, int)
        else "float32"
        for x in operands
    ]
    return max(kinds, key=_DTYPES.index)


def _typed(graph: Graph, operands: Sequence[Operand], dtype: str) -> list[Value]:
    return [cast(x, dtype) if isinstance(x, Value) else number(graph, x, dtype) for x in operands]


def _by_element(op: str, values: Sequence[Value], dtype: str, **attributes: Any) -> Value:
    """It is computed before any broadcast that its operands have in common."""
    shape = common_shape(values)
    sources = [value.stretched or value for value in values]
    least = common_shape(sources)
    # A model file refuses [batch] with [batch, 1], which is mostly a slip. Here it is what the module does.
    if sum(bool(source.batch_axes) for source in sources) > 1:
        sources = [with_rank(source, len(least)) if source.batch_axes else source for source in sources]
    return broadcast(values[0].graph.add(op, sources, least, dtype, **attributes), shape)


def unary(op: str, x: Value, **attributes: Any) -> Value:
    """Of floats."""
    return _by_element(op, [cast(x, "float32")], "float32", **attributes)


def same_type(op: str, x: Value, **attributes: Any) -> Value:
    return _by_element(op, [x], x.dtype, **attributes)


def is_all(x: Value, value: float) -> bool:
    constant = (x.stretched or x).constant
    return constant is not None and bool((constant == value).all())


def binary(op: str, a: Operand, b: Operand) -> Value:
    graph = next(x.graph for x in (a, b) if isinstance(x, Value))
    dtype = "float32" if op in ("div", "pow") else "bool" if op.startswith("logical") else common_dtype([a, b])
    dtype = "int32" if dtype == "bool" and not op.startswith("logical") else dtype
    left, right = _typed(graph, [a, b], dtype)
    if op in _NEUTRAL and is_all(right, _NEUTRAL[op]):
        return broadcast(left, common_shape([left, right]))
    if op in ("add", "mul") and is_all(left, _NEUTRAL[op]):
        return broadcast(right, common_shape([left, right]))
    return _by_element(op, [left, right], "bool" if op in _COMPARISONS else dtype)


def add(a: Operand, b: Operand) -> Value:
    return binary("add", a, b)


def sub(a: Operand, b: Operand) -> Value:
    return binary("sub", a, b)


def mul(a: Operand, b: Operand) -> Value:
    return binary("mul", a, b)


def div(a: Operand, b: Operand) -> Value:
    return binary("div", a, b)


def equal(a: Operand, b: Operand) -> Value:
    return binary("equal", a, b)


def logical_not(x: Value) -> Value:
    return same_type("logical_not", cast(x, "bool"))


def select(condition: Value, yes: Operand, no: Operand) -> Value:
    dtype = common_dtype([yes, no])
    return _by_element("select", [cast(condition, "bool"), *_typed(condition.graph, [yes, no], dtype)], dtype)


def stop_gradient(x: Value) -> Value:
    return same_type("stop_gradient", x) if x.dtype == "float32" and x.node.learns else x


def with_gradient_of(x: Value, other: Value) -> Value:
    """x, whose gradient all goes to the other, as after a write that autograd did not see."""
    if other.dtype != "float32" or not other.node.learns:
        return stop_gradient(x)
    finite = select(binary("less", same_type("abs", other), math.inf), other, 0.0)
    return add(stop_gradient(x), sub(finite, stop_gradient(finite)))


def joined(values: Sequence[Value], axis: int) -> Value:
    dtype = common_dtype(values)
    return concat([cast(value, dtype) for value in values], axis)


def padded(x: Value, axis: int, before: int, after: int, value: float = 0) -> Value:
    ends = [filled(x.graph, value, resized(x.shape, axis, size), x.dtype) if size else None for size in (before, after)]
    return concat([part for part in (ends[0], x, ends[1]) if part is not None], axis)


def chosen_along(x: Value, axis: int) -> Value | None:
    """Which positions of that axis PyTorch has, in a shape that broadcasts to x's. None if it has all."""
    mask = mask_of(x.shape[axis])
    shape = (x.shape[axis],) + (1,) * (x.rank - axis - 1)
    return mask and reshape(mask, shape).seen_as(shape)


def only_chosen(x: Value, axes: Iterable[int], otherwise: float) -> Value:
    """With that number at the positions of these axes that PyTorch does not have, so that they can be reduced."""
    for axis in axes:
        if mask := chosen_along(x, axis):
            x = select(mask, x, otherwise)
    return x.seen_as(int(size) if axis in axes else size for axis, size in enumerate(x.shape))


def neutral(op: str, dtype: str) -> float:
    largest = math.inf if dtype == "float32" else torch.iinfo(_of(dtype)).max
    return {"reduce_sum": 0, "reduce_prod": 1, "reduce_max": -largest, "reduce_min": largest}[op]


def count_of(graph: Graph, size: int) -> Value:
    """The real positions of an axis that has the batch."""
    if mask := mask_of(size):
        return reduce("reduce_sum", cast(mask, "float32"), [0])
    return mul(sample_count(graph), size // graph.batch)


def count_over(x: Value, axes: Sequence[int]) -> Operand:
    """The elements that a reduction over these axes sees."""
    sizes = [x.shape[axis] for axis in axes]
    total: Operand = float(math.prod(size for size in sizes if not x.graph.is_batch(size)))
    for size in filter(x.graph.is_batch, sizes):
        total = mul(count_of(x.graph, size), total)
    return total


def reduce(op: str, x: Value, over: Iterable[int], keep: bool = False) -> Value:
    axes = sorted({axis % x.rank for axis in over}) if x.rank else []
    x = cast(x, "float32" if op == "reduce_mean" else "int64" if x.dtype == "bool" else x.dtype)
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape)) if keep else without(x.shape, axes)
    if all(x.shape[axis] == 1 for axis in axes):
        return reshape(x, shape)
    if op == "reduce_mean" and any(mask_of(x.shape[axis]) for axis in axes):
        return div(reduce("reduce_sum", x, axes, keep), count_over(x, axes))
    x = only_chosen(x, axes, 0 if op == "reduce_mean" else neutral(op, x.dtype))
    return x.graph.add(op, [x], shape, x.dtype, None, axes=axes, **({"keepdims": True} if keep else {}))


def any_along(x: Value, axes: Iterable[int], keep: bool = False) -> Value:
    return cast(reduce("reduce_sum", cast(cast(x, "bool"), "int32"), axes, keep), "bool")


def along_fixed_axis(x: Value, axis: int) -> int:
    axis %= max(x.rank, 1)
    if x.rank and x.graph.is_batch(x.shape[axis]):
        raise Unsupported("it runs along the batch, whose samples have no fixed order; choose another axis")
    return axis


def softmax(x: Value, axis: int, op: str = "softmax") -> Value:
    if not x.rank:
        return reshape(softmax(with_rank(x, 1), 0, op), ())
    axis %= x.rank
    every = only_chosen(cast(x, "float32"), [axis], -math.inf)
    return x.graph.add(op, [every], every.shape, "float32", axis=axis).seen_as(x.shape)


def einsum(equation: str, *operands: Value) -> Value:
    """Of one or two operands, with an arrow and no ellipsis."""
    given, result = equation.split("->")
    terms = given.split(",")
    sizes = {
        letter: common_size(
            x.shape[term.index(letter)] for term, x in zip(terms, operands, strict=True) if letter in term
        )
        for letter in set(given) - {","}
    }
    values = [
        only_chosen(cast(x, "float32"), [axis for axis, letter in enumerate(term) if letter not in result], 0)
        for term, x in zip(terms, operands, strict=True)
    ]
    return values[0].graph.add("einsum", values, (sizes[letter] for letter in result), "float32", equation=equation)


def matmul(a: Value, b: Value) -> Value:
    if a.dtype != "float32":
        rows = unsqueeze(a, -1) if b.rank > 1 else a
        columns = unsqueeze(b, -3) if a.rank > 1 and b.rank > 1 else b
        return reduce("reduce_sum", mul(rows, columns), [-min(b.rank, 2)])
    stacked = "abcdefgh"[: max(a.rank, b.rank, 2) - 2]
    left = stacked[len(stacked) + 2 - a.rank :] + "ik" if a.rank > 1 else "k"
    right = stacked[len(stacked) + 2 - b.rank :] + "kj" if b.rank > 1 else "k"
    result = stacked + "i" * (a.rank > 1) + "j" * (b.rank > 1)
    product = einsum(f"{left},{right}->{result}", a, b)
    if a.batch_axes and b.batch_axes and a.rank != b.rank:
        return product
    return a.graph.add("matmul", product.node.inputs[:2], product.shape, "float32")


def take(x: Value, indices: Value, axis: int) -> Value:
    """The same positions for every sample, or each sample's own from a tensor that has no batch."""
    axis = along_fixed_axis(x, axis)
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if indices.constant is not None and indices.rank == 1:
        return x.graph.add("take", [x], shape, x.dtype, axis=axis, indices=indices.constant.tolist())
    if x.batch_axes and indices.batch_axes:
        raise Unsupported("each sample reads every other at its own positions; use torch.gather to read its own")
    return x.graph.add("take", [x, indices], shape, x.dtype, axis=axis)


def take_along(x: Value, indices: Value, axis: int) -> Value:
    """They have one rank, and their other axes broadcast."""
    axis %= x.rank
    size = indices.shape[axis]
    if indices.stretched is not None:
        indices = with_rank(indices.stretched, x.rank)
    others = [common_size(pair) for pair in zip(*(resized(v.shape, axis, 1) for v in (x, indices)), strict=True)]
    shape = resized(tuple(others), axis, indices.shape[axis])
    return broadcast(
        x.graph.add("take_along_axis", [x, indices], shape, x.dtype, axis=axis), resized(shape, axis, size)
    )
