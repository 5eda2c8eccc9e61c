"""The value of each tensor of a traced module, also after a write to a view of it, or to what it is a view of."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from shardwright.torch import formulas as f
from shardwright.torch import layout
from shardwright.torch.graph import Unsupported, Value
from shardwright.torch.ops import shapes


@dataclass
class View:
    parent: "Slot"
    op: str
    arguments: Sequence[Any]
    """The op's, after the parent."""
    replay: Callable[[torch.Tensor], Value | None]
    """From the parent's tensor, with the value that this has now."""


@dataclass
class Slot:
    tensor: torch.Tensor
    value: Value | None
    """None for a constant, whose value is the tensor's."""
    view: View | None = None
    writes: int = 0
    """Those to its root that the value takes in."""

    @property
    def root(self) -> "Slot":
        return self if self.view is None else self.view.parent.root

    def current(self) -> Value | None:
        if self.view is not None and self.writes != self.root.writes:
            self.value, self.writes = self.view.replay(self.view.parent.tensor), self.root.writes
        return self.value

    def write(self, value: Value, read: Callable[["Slot"], Value]) -> None:
        if self.view is None:
            self.value = value
            self.writes += 1
        else:
            self.view.parent.write(_written_into(read(self.view.parent), self.view, value), read)
            self.value, self.writes = value, self.root.writes


def _written_into(parent: Value, view: View, value: Value) -> Value:
    if view.op == "detach":
        return f.with_gradient_of(value, parent)
    if view.op == "slice":
        return shapes.slice_scatter(None, parent, value, *view.arguments)
    if view.op == "select":
        return shapes.select_scatter(None, parent, value, *view.arguments)
    if view.op == "permute":
        return layout.transpose(value, layout.inverse([axis % value.rank for axis in view.arguments[0]]))
    if view.op == "transpose":
        return shapes.transpose(None, value, *view.arguments)
    if view.op == "diagonal" and parent.rank == 2 and not any(view.arguments[:1]) and len(set(parent.shape)) == 1:
        return f.select(f.equal(shapes.above_diagonal(parent), 0), layout.unsqueeze(value, 1), parent)
    if view.op not in ("diagonal", "unfold", "as_strided") and math.prod(value.shape) == math.prod(parent.shape):
        return layout.reshape(value, parent.shape)
    raise Unsupported(f"it writes to a view made by {view.op}; build a new tensor instead")
