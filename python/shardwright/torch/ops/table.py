"""Which function carries over which of PyTorch's ATen ops.

A function takes a `Call` and the op's own arguments, with `Value`s for tensors. It returns the op's results, which the
tracer brings into their dtype. It raises `Unsupported`, or returns None to leave the op to PyTorch's decomposition.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from shardwright.torch.graph import Graph, Shape, Value

Results: TypeAlias = Value | Sequence[Value | None] | None
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Call:
    graph: Graph
    shape: Shape
    """Of the op's first result, as is `dtype`."""
    dtype: str
    arguments: Sequence[Any]
    """With PyTorch's own tensors."""


CONVERTERS: dict[str, Callable[..., Results]] = {}
_COMPUTING: dict[str, Callable[..., Results]] = {}

REHEARSALS: dict[str, Callable[..., Sequence[Any]]] = {}
"""For ops whose result has a shape that depends on data: the arguments with which it has the largest."""

DECOMPOSITIONS: dict[str, Callable[..., Any]] = {}
"""In PyTorch's own ops, where it has no decomposition, or one with the wrong ops. For an op that writes in place, what
it would write."""


def _entering(table: dict[str, Any], names: Sequence[str]) -> Callable[[Function], Function]:
    def enter(function: Function) -> Function:
        table.update(dict.fromkeys(names, function))
        return function

    return enter


def converts(*names: str) -> Callable[[Function], Function]:
    """A name is that of an op with all its overloads, as in "sum", or of one of them, as in "max.dim"."""
    return _entering(CONVERTERS, names)


def computes(*names: str) -> Callable[[Function], Function]:
    """As `converts`, for a function that takes a `Value` for any number, since that may follow the batch."""
    return lambda function: _entering(_COMPUTING, names)(converts(*names)(function))


def rehearses(*names: str) -> Callable[[Function], Function]:
    return _entering(REHEARSALS, names)


def decomposes(*names: str) -> Callable[[Function], Function]:
    return _entering(DECOMPOSITIONS, names)


def takes_operands(op: Any) -> bool:
    return bool(entry_for(_COMPUTING, op))


def entry_for(table: dict[str, Function], op: Any) -> Function | None:
    return table.get(op.__name__) or table.get(op.overloadpacket.__name__)
