"""Ops that make a tensor from nothing. Those whose result is a constant without a batch never come here."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from shardwright.torch import formulas as f
from shardwright.torch import layout
from shardwright.torch.formulas import Operand
from shardwright.torch.graph import Graph, Shape, Unsupported, Value
from shardwright.torch.ops.table import Call, computes, converts


def _shape(call: Call, arguments: Sequence[object]) -> Shape:
    like = arguments[0] if arguments else None
    return like.shape if isinstance(like, Value) and like.shape == call.shape else call.shape


def _filled(value: Operand, call: Call, *arguments: object) -> Value:
    own = value if isinstance(value, Value) else f.number(call.graph, value, call.dtype)
    return layout.broadcast(own, _shape(call, arguments))


for _name, _value in {"zeros": 0, "ones": 1, "empty": 0}.items():
    converts(_name, f"new_{_name}", f"{_name}_like")(partial(_filled, _value))
converts("zero", "empty_strided", "new_empty_strided", "empty_permuted")(partial(_filled, 0))


@computes("full", "new_full", "full_like", "scalar_tensor")
def full(call: Call, *arguments: Any) -> Value:
    return _filled(arguments[-1], call, *arguments[:-1])


@converts("arange")
def arange(call: Call, *bounds: float) -> Value:
    start, _, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if not call.graph.is_batch(call.shape[0]):
        raise Unsupported("it counts some of the batch's samples; count all of them, as torch.arange(len(x)) does")
    first = f.cast(f.count_of(call.graph, int(start)), call.dtype) if call.graph.is_batch(start) else start
    return f.add(f.mul(f.positions(call.graph, call.shape[0]), step), first)


@converts("eye")
def eye(call: Call, *_sizes: int) -> Value:
    rows, columns = (f.positions(call.graph, size) for size in call.shape)
    return f.equal(layout.unsqueeze(rows, 1), layout.unsqueeze(columns, 0))


def noise(graph: Graph, shape: Shape, distribution: str) -> Value:
    graph.note(f"The random numbers {graph.place} are drawn by Shardwright, and are others than PyTorch's.")
    split = [
        part for size in shape for part in ([graph.batch, size // graph.batch] if graph.is_batch(size) else [size])
    ]
    drawn = [int(size) for size in split if size != 1]
    written = layout.written_shape(graph, tuple(drawn))
    values = graph.add("random", [], drawn, "float32", shape=written, distribution=distribution)
    return layout.reshape(values, shape).seen_as(shape)


@converts("rand", "rand_like")
def rand(call: Call, *arguments: object, generator: object = None) -> Value:
    return noise(call.graph, _shape(call, arguments), "uniform")


@converts("randn", "randn_like")
def randn(call: Call, *arguments: object, generator: object = None) -> Value:
    return noise(call.graph, _shape(call, arguments), "normal")


@converts("bernoulli")
def bernoulli(call: Call, x: Value, chance: Operand | None = None, generator: object = None) -> Value:
    return f.binary("less", noise(call.graph, x.shape, "uniform"), x if chance is None else chance)
